"""Every object as it is served, encoded once, and the recent changes that watches send.

A change in the store only marks the objects that were projected from it. They are projected again
when someone looks, so a pool that nobody watches costs nothing while its nodes report. A change to
an object's own record is projected at once, so that a watch that comes from another copy of the API
can be told which objects came and went.

The kinds that have an object for each node are too large to keep, and `node_cache` serves them.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from trueup.api.cluster.definitions import definitions
from trueup.api.cluster.kinds import WORKLOADS, CustomResourceDefinition
from trueup.api.http.errors import HttpError
from trueup.api.http.limits import Limits
from trueup.api.resources import projections
from trueup.api.resources.node_cache import NodeCache
from trueup.api.resources.node_history import History
from trueup.api.resources.served import CachedObject, Transition
from trueup.core.domain.steps import Address
from trueup.core.runtime.cache import Cache, Change, Reading
from trueup.core.runtime.wakeup import Wakeup
from trueup_schemas import catalog
from trueup_schemas.base import Json, Record
from trueup_schemas.resource import Resource

MAX_EXTRA_MARKS = 1024
"""How many more stale marks than objects may wait. Those of deleted objects would pile up."""


@dataclass(slots=True)
class _Mark:
    """The first and last changes to what an object was projected from, as in `Transition`."""

    since: int
    revision: int = 0
    writes: int = 0
    """An upper bound on the number of writes to the object's own record."""


class KindCache:
    """The objects of one kind."""

    def __init__(self, kind: type[Resource], cache: Cache, limits: Limits) -> None:
        self.changed = Wakeup()
        self._kind, self._cache, self._limits = kind, cache, limits
        self._objects: dict[str, CachedObject] = {}
        self._own = projections.sources(kind)
        self._same_key_kinds = set(self._own)
        """The kinds of record that an object depends on under its own key, as most do."""
        self.sources = set(self._same_key_kinds)
        """Every kind that an object here has been projected from."""
        self._readers: defaultdict[Address | type[Record], set[str]] = defaultdict(set)
        self._stale = {key: _Mark(0) for source in self._own for key in cache.all(source)}
        self._recent: deque[Transition] = deque()
        self._recent_bytes = 0
        self._compacted = cache.seen
        self._refresh()

    def objects(self) -> Mapping[str, CachedObject]:
        self._refresh()
        return self._objects

    def objects_at(self, revision: int, *, after: str = "") -> Mapping[str, CachedObject]:
        """The objects as they were at a revision. Later changes do not show in the result.

        Only keys beyond `after` are sure to be as they were.
        """
        earliest = {change.key: change for change in reversed(self.since(revision))}
        objects = dict(self._objects)
        for key, change in earliest.items():
            if key > after and change.since < revision:
                raise HttpError(410, f"the list at resource version {revision} is no longer known")
            if change.before:
                objects[key] = change.before
            else:
                objects.pop(key, None)
        return objects

    def since(self, revision: int, only: str = "") -> list[Transition]:
        """The changes after a revision, of all objects or `only` the one with that key."""
        self._refresh()
        if revision < self._compacted:
            raise HttpError(410, f"too old resource version: {revision} ({self._compacted})")
        newer = [*itertools.takewhile(lambda e: e.revision > revision, reversed(self._recent))]
        return [change for change in reversed(newer) if only in ("", change.key)]

    def notice(self, changes: Sequence[Change]) -> None:
        written = False
        for change in changes:
            if change.kind in self._same_key_kinds:
                mark = self._mark(change.key, change)
                if change.kind in self._own:
                    mark.writes += 1 + (change.revision > self._cache.unbroken)
                    written = True
            if self._readers:
                # These objects subscribe again when they are next projected.
                for source in (change.kind, (change.kind, change.key)):
                    for key in self._readers.pop(source, ()):
                        self._mark(key, change)
        if self._stale:
            self.changed.notify()
        if written or len(self._stale) > len(self._objects) + MAX_EXTRA_MARKS:
            self._refresh()

    def _mark(self, key: str, change: Change) -> _Mark:
        mark = self._stale.setdefault(key, _Mark(min(change.revision - 1, self._cache.unbroken)))
        mark.revision = change.revision
        return mark

    def _refresh(self) -> None:
        if not self._stale:
            return
        transitions = [
            change for key, mark in self._stale.items() for change in self._project(key, mark)
        ]
        self._stale = {}
        for change in sorted(transitions, key=lambda change: change.revision):
            if change.after:
                self._objects[change.key] = change.after
            elif change.before:
                del self._objects[change.key]
            if change.revision > self._compacted:
                self._recent.append(change)
                self._recent_bytes += _size(change)
        limits = self._limits
        while len(self._recent) > limits.watch_events or self._recent_bytes > limits.watch_bytes:
            oldest = self._recent.popleft()
            self._recent_bytes -= _size(oldest)
            self._compacted = oldest.revision

    def _project(self, key: str, mark: _Mark) -> list[Transition]:
        reading = Reading(self._cache)
        found = projections.project(reading, self._kind, key)
        same_key_kinds = {kind for kind, name in reading.records if name == key}
        others: list[Address | type[Record]] = [*reading.kinds]
        others += (address for address in reading.records if address[1] != key)
        # The mark's revision is reliable only if this cache was listening for all that was read.
        marked = not others and same_key_kinds <= self._same_key_kinds
        revision = max(mark.revision, *reading.records.values()) if marked else self._cache.seen
        self._same_key_kinds |= same_key_kinds
        self.sources.update(reading.kinds, (kind for kind, _ in reading.records))
        for source in others:
            self._readers[source].add(key)

        before = self._objects.get(key)
        change = Transition(key, mark.since, revision, before, None, mark.writes > 1)
        if found is None:
            return [change] if before or change.rewritten else []
        written = next(filter(None, (self._cache.revision(source, key) for source in self._own)))
        after = CachedObject.of(key, found.manifest, revision, found.blob, written)
        if before and before == CachedObject.of(
            key, found.manifest, before.version, found.blob, written
        ):
            # It may have changed and changed back, unless there was no time for that.
            return [replace(change, after=after, known_unchanged=True)] if change.skips else []
        if before and before.uid != after.uid:
            return [change, replace(change, before=None, after=after)]
        return [replace(change, after=after)]


def _size(change: Transition) -> int:
    return max(len(served.data) if served else 0 for served in (change.before, change.after))


class FixedCache:
    """The objects of a kind that never changes. It answers as a `KindCache` does."""

    def __init__(self, manifests: Callable[[], Iterable[Json]]) -> None:
        self.changed = Wakeup()
        self._manifests = manifests

    @cached_property
    def _objects(self) -> Mapping[str, CachedObject]:
        named = {manifest["metadata"]["name"]: manifest for manifest in self._manifests()}
        return {name: CachedObject.of(name, named[name], 1, written=1) for name in named}

    def objects(self) -> Mapping[str, CachedObject]:
        return self._objects

    def objects_at(self, revision: int, *, after: str = "") -> Mapping[str, CachedObject]:
        return self._objects

    def since(self, revision: int, only: str = "") -> list[Transition]:
        return []


class WatchCache:
    def __init__(self, cache: Cache, limits: Limits) -> None:
        per_node = projections.PER_NODE
        self._histories = {kinds: History(kinds, cache, limits) for kinds in per_node.values()}
        self._per_node = {
            kind: NodeCache(kind, self._histories[per_node[kind]]) for kind in per_node
        }
        others = (kind for kind in catalog.kinds().values() if kind not in per_node)
        self._by_kind = {kind: KindCache(kind, cache, limits) for kind in others}
        self._fixed = {kind: FixedCache(list) for kind in WORKLOADS}
        self._fixed[CustomResourceDefinition] = FixedCache(definitions)

    def __getitem__(self, kind: type[Resource]) -> KindCache | NodeCache | FixedCache:
        return self._by_kind.get(kind) or self._per_node.get(kind) or self._fixed[kind]

    def notice(self, changes: Sequence[Change]) -> None:
        for history in self._histories.values():
            history.notice(changes)
        kinds = {change.kind for change in changes}
        for cached in self._by_kind.values():
            if not kinds.isdisjoint(cached.sources):
                cached.notice(changes)
