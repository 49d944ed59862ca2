"""Every object as it is served, encoded once, and the recent changes that watches send.

A change in the store only marks the objects that were projected from it. They are projected again
when someone looks, so a pool that nobody watches costs nothing while its nodes report.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

import msgspec

from trueup.api import projections
from trueup.api.limits import Limits
from trueup.api.rejections import Rejection
from trueup.domain.steps import Address
from trueup.runtime.cache import Cache, Change, Reading
from trueup.runtime.wakeup import Wakeup
from trueup_schemas.base import Json, Record
from trueup_schemas.resource import Resource

STALE_ALLOWANCE = 1024
"""Marks beyond one an object. Without a bound, those of short-lived objects would pile up."""


class Served(msgspec.Struct, frozen=True):
    key: str
    uid: str
    labels: Mapping[str, str]
    version: int
    data: bytes
    blob: str = ""
    """Holds the spec, if `data` has only an outline of it."""

    @classmethod
    def of(cls, key: str, manifest: Json, version: int, blob: str = "") -> "Served":
        metadata = manifest["metadata"] | {"resourceVersion": str(version)}
        data = msgspec.json.encode(manifest | {"metadata": metadata})
        return cls(key, metadata.get("uid", ""), metadata.get("labels", {}), version, data, blob)

    def manifest(self) -> Json:
        manifest: Json = msgspec.json.decode(self.data)
        return manifest

    def at(self, version: int) -> "Served":
        return Served.of(self.key, self.manifest(), version, self.blob)


class Transition(msgspec.Struct, frozen=True):
    revision: int
    before: Served | None
    after: Served | None

    @property
    def size(self) -> int:
        return max(len(each.data) for each in (self.before, self.after) if each)


class Shelf:
    """The objects of one kind."""

    def __init__(self, kind: type[Resource], cache: Cache, limits: Limits) -> None:
        self.changed = Wakeup()
        self._kind, self._cache, self._limits = kind, cache, limits
        self._objects: dict[str, Served] = {}
        self._namesakes = set(projections.sources(kind))
        """The records that matter to the object with the same key. Most dependencies are such."""
        self.sources = set(self._namesakes)
        """Every kind that an object here has been projected from."""
        self._readers: defaultdict[Address | type[Record], set[str]] = defaultdict(set)
        self._stale = {key: 0 for source in self._namesakes for key in cache.all(source)}
        self._recent: deque[Transition] = deque()
        self._recent_bytes = 0
        self._forgotten = cache.seen
        self._watched = -1
        """The newest revision whose changes a watch has been given."""
        self._whole: set[int] = set()
        """Revisions that a client can only have had with all their changes, as from a list."""
        self._refresh()

    def objects(self) -> Mapping[str, Served]:
        self._refresh()
        return self._objects

    def list_version(self) -> int:
        """The revision to state to a client that is being sent every object."""
        self._refresh()
        newest = self._recent[-1].revision if self._recent else self._forgotten
        if self._watched < newest == self._cache.seen:
            self._whole.add(newest)
        return self._cache.seen

    def resume(self, revision: int) -> int:
        """Where a watch goes on for a client that has got as far as this revision.

        One write can change several objects, and a watch can be cut between them. So unless the
        client can only have had the revision from a list, it is sent all of them again.
        """
        self._refresh()
        if revision in self._whole:
            return revision
        tied = sum(each.revision == revision for each in self._recent)
        return revision - (tied > 1 or revision == self._forgotten)

    def since(self, revision: int) -> list[Transition]:
        self._refresh()
        if revision < self._forgotten:
            raise Rejection(410, f"too old resource version: {revision} ({self._forgotten})")
        newer = [*itertools.takewhile(lambda e: e.revision > revision, reversed(self._recent))]
        if newer:
            self._watched = newer[0].revision
            self._whole.difference_update(each.revision for each in newer)
        return newer[::-1]

    def notice(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.kind in self._namesakes:
                self._stale[change.key] = change.revision
            if self._readers:
                # They sign up again when they are next projected.
                for source in (change.kind, (change.kind, change.key)):
                    self._stale |= dict.fromkeys(self._readers.pop(source, ()), change.revision)
        if self._stale:
            self.changed.notify()
        if len(self._stale) > len(self._objects) + STALE_ALLOWANCE:
            self._refresh()

    def _refresh(self) -> None:
        if not self._stale:
            return
        made = [each for key, at in self._stale.items() for each in self._project(key, at)]
        self._stale = {}
        for each in sorted(made, key=lambda each: each.revision):
            if each.after:
                self._objects[each.after.key] = each.after
            elif each.before:
                del self._objects[each.before.key]
            if each.revision > self._forgotten:
                self._recent.append(each)
                self._recent_bytes += each.size
        limits = self._limits
        while len(self._recent) > limits.watch_events or self._recent_bytes > limits.watch_bytes:
            oldest = self._recent.popleft()
            self._recent_bytes -= oldest.size
            if oldest.revision > self._forgotten:
                self._whole.discard(self._forgotten)
                self._forgotten = oldest.revision

    def _project(self, key: str, revision: int) -> list[Transition]:
        reading = Reading(self._cache)
        found = projections.project(reading, self._kind, key)
        self._namesakes.update(kind for kind, name in reading.records if name == key)
        self.sources.update(reading.kinds, (kind for kind, _ in reading.records))
        others: list[Address | type[Record]] = [*reading.kinds]
        others += (address for address in reading.records if address[1] != key)
        for source in others:
            self._readers[source].add(key)
        revision = self._cache.seen if others else max(revision, *reading.records.values())

        before = self._objects.get(key)
        if found is None:
            return [Transition(revision, before, None)] if before else []
        if before and before == Served.of(key, found.manifest, before.version, found.blob):
            # A record that changed and changed back must still get a version that writes accept.
            own = self._cache.revision(projections.sources(self._kind)[0], key)
            if own <= before.version:
                return []
        after = Served.of(key, found.manifest, revision, found.blob)
        if before and before.uid != after.uid:
            return [Transition(revision, before, None), Transition(revision, None, after)]
        return [Transition(revision, before, after)]


class Index:
    def __init__(self, kinds: Sequence[type[Resource]], cache: Cache, limits: Limits) -> None:
        self._shelves = {kind: Shelf(kind, cache, limits) for kind in kinds}

    def __getitem__(self, kind: type[Resource]) -> Shelf:
        return self._shelves[kind]

    def notice(self, changes: Sequence[Change]) -> None:
        kinds = {change.kind for change in changes}
        for shelf in self._shelves.values():
            if not kinds.isdisjoint(shelf.sources):
                shelf.notice(changes)
