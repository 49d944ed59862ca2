"""A service's copy of the records that it reads: always a state that the store really had."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import msgspec

from trueup.domain.steps import Address
from trueup.domain.view import R
from trueup.runtime.errors import Failure, Undeclared
from trueup.runtime.store import Entry, Store
from trueup.runtime.wakeup import Wakeup
from trueup_schemas.base import Record
from trueup_schemas.history import Provenance, Version


@dataclass(frozen=True, slots=True)
class Change:
    kind: type[Record]
    key: str
    revision: int
    record: Record | None
    """None if it was deleted."""
    provenance: Provenance

    @property
    def version(self) -> Version:
        return Version(kind=self.kind.__name__, key=self.key, revision=self.revision)


Listener = Callable[[Sequence[Change]], None]


class Cache:
    """Also a `View`."""

    def __init__(self, service: str, kinds: Iterable[type[Record]]) -> None:
        self._service = service
        self._tables: dict[type[Record], dict[str, Record]] = {kind: {} for kind in kinds}
        self._kinds = {kind.__name__: kind for kind in self._tables}
        self._last: dict[Address, Change] = {}
        self._listeners: list[Listener] = []
        self.seen = 0
        """The store revision that the cache shows."""
        self.changed = Wakeup()

    def get(self, kind: type[R], key: str) -> R | None:
        return self.all(kind).get(key)

    def all(self, kind: type[R]) -> Mapping[str, R]:
        if kind not in self._tables:
            raise Undeclared(f"{self._service} did not declare that it reads {kind.__name__}")
        return cast("Mapping[str, R]", self._tables[kind])

    def revision(self, kind: type[Record], key: str) -> int:
        return self._last[kind, key].revision if key in self.all(kind) else 0

    def last_change(self, kind: type[Record], key: str) -> Change | None:
        return self._last.get((kind, key))

    @contextlib.contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Call the listener with each batch of changes, once the cache shows them all."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def follow(self, store: Store) -> None:
        async with contextlib.aclosing(store.watch()) as batches:
            async for entries in batches:
                changes = [self._apply(each) for each in entries if each.kind in self._kinds]
                self.seen = entries[-1].revision
                for listener in list(self._listeners) if changes else ():
                    listener(changes)
                self.changed.notify()

    def _apply(self, entry: Entry) -> Change:
        kind = self._kinds[entry.kind]
        try:
            record = msgspec.json.decode(entry.data, type=kind) if entry.data else None
        except msgspec.DecodeError as error:
            # Carrying on without it would look like a deletion, and undo it on every node.
            raise Failure(
                f"the store's {entry.kind} {entry.key} cannot be read ({error}); "
                "run the release that wrote it, or restore a backup"
            ) from None
        change = Change(kind, entry.key, entry.revision, record, entry.provenance)
        if record is None:
            self._tables[change.kind].pop(change.key, None)
            self._last.pop((change.kind, change.key), None)
        else:
            self._tables[change.kind][change.key] = record
            self._last[change.kind, change.key] = change
        return change


class Reading:
    """A view that notes what was asked of it: that is both provenance and subscription."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.kinds: set[type[Record]] = set()
        self.records: dict[Address, int] = {}

    def get(self, kind: type[R], key: str) -> R | None:
        self.revision(kind, key)
        return self._cache.get(kind, key)

    def all(self, kind: type[R]) -> Mapping[str, R]:
        self.kinds.add(kind)
        return self._cache.all(kind)

    def revision(self, kind: type[Record], key: str) -> int:
        self.records[kind, key] = self._cache.revision(kind, key)
        return self.records[kind, key]

    def concerns(self, change: Change) -> bool:
        return change.kind in self.kinds or (change.kind, change.key) in self.records
