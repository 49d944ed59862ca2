"""Serves the kinds that have an object for each node, without keeping the objects.

Their JSON would take more memory than the records that it is made from, so an object is projected
only when it is sent. `node_history` has the records, both as they are and as they lately were.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial

from trueup.api.http.errors import HttpError
from trueup.api.resources import projections
from trueup.api.resources.node_history import Edit, History, Records, Snapshot
from trueup.api.resources.served import CachedObject, Transition
from trueup_schemas.resource import Resource

ENCODINGS_KEPT = 256
"""Enough for all the watches of a kind to share the work on one batch of changes."""


class NodeCache:
    """The objects of one per-node kind. It has the same interface as `KindCache`."""

    def __init__(self, kind: type[Resource], history: History) -> None:
        self.changed = history.changed
        self._kind, self._history = kind, history
        self._encode = lru_cache(ENCODINGS_KEPT)(partial(_encode, kind))

    def objects(self) -> Mapping[str, CachedObject]:
        return _Objects(self, self._history, {})

    def objects_at(self, revision: int, *, after: str = "") -> Mapping[str, CachedObject]:
        snapshot = self._history.snapshot(revision)
        if snapshot.last_unknown > after:
            raise HttpError(410, f"the list at resource version {revision} is no longer known")
        return _PastObjects(self, self._history, snapshot)

    def since(self, revision: int, only: str = "") -> list[Transition]:
        edits = (edit for edit in self._history.since(revision) if only in ("", edit.after.key))
        return [change for edit in edits for change in self._transitions(edit)]

    def served(self, records: Records) -> CachedObject | None:
        if not (records.own and isinstance(resource := records.own.record, Resource)):
            return None
        labels = {} if self._kind in projections.DERIVED else resource.metadata.labels
        encode, written = partial(self._encode, records), records.own.revision
        uid = resource.metadata.uid
        return CachedObject(records.key, uid, labels, records.version, encode, "", written)

    def _transitions(self, edit: Edit) -> Iterator[Transition]:
        before, after = self.served(edit.before), self.served(edit.after)
        change = partial(Transition, edit.after.key, edit.since, edit.revision)
        rewritten = edit.writes > 1
        if before and after and before.uid != after.uid:
            yield change(before, None, rewritten)
            yield change(None, after, rewritten)
        elif before or after or rewritten:
            yield change(before, after, rewritten, known_unchanged=None)


def _encode(kind: type[Resource], records: Records) -> bytes:
    found = projections.project(records, kind, records.key)
    assert found, "an object is served only if its own record exists"
    return CachedObject.of(records.key, found.manifest, records.version).data


class _Objects(Mapping[str, CachedObject]):
    """The objects as they were before some edits. It iterates in the order of the keys."""

    def __init__(self, cache: NodeCache, history: History, edits: Mapping[str, Edit]) -> None:
        self._cache, self._history, self._edits = cache, history, edits

    def __getitem__(self, key: str) -> CachedObject:
        edit = self._edits.get(key)
        if served := self._cache.served(edit.before if edit else self._history.records(key)):
            return served
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.sorted_keys())

    def __len__(self) -> int:
        return len(self.sorted_keys())

    def sorted_keys(self) -> list[str]:
        keys = self._history.sorted_keys()
        own = [(key, it.before.own, it.after.own) for key, it in self._edits.items() if it.writes]
        came = {key for key, before, after in own if after and not before}
        went = [key for key, before, after in own if before and not after]
        return sorted([key for key in keys if key not in came] + went) if came or went else keys


class _PastObjects(_Objects):
    """The objects at a past revision. Listing them keeps the snapshot alive for the next page."""

    def __init__(self, cache: NodeCache, history: History, snapshot: Snapshot) -> None:
        super().__init__(cache, history, snapshot.edits)
        self._snapshot, self._listed = snapshot, False

    def __getitem__(self, key: str) -> CachedObject:
        if self._listed:
            self._history.keep(self._snapshot)
        return super().__getitem__(key)

    def sorted_keys(self) -> list[str]:
        self._listed = True
        return super().sorted_keys()


def sorted_keys(objects: Mapping[str, CachedObject]) -> list[str]:
    """A fleet's keys are kept in order, so that each page of a list need not sort them again."""
    return objects.sorted_keys() if isinstance(objects, _Objects) else sorted(objects)
