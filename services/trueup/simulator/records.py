"""Keeps every revision of every record, so that a check can see what a writer had seen."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from trueup.core.domain.view import Index, R, View, X
from trueup.core.runtime.store import Entry
from trueup_schemas import catalog
from trueup_schemas.base import Record


class Records(View):
    """The store as it is now, so it is never stale."""

    def __init__(self) -> None:
        self._tables: defaultdict[type[Record], dict[str, Any]] = defaultdict(dict)
        self._writes: defaultdict[type[Record], list[tuple[Entry, Any]]] = defaultdict(list)
        self._revisions: dict[tuple[type[Record], str], int] = {}
        self._indexes: dict[type[Index], Any] = {}

    def add(self, entry: Entry) -> tuple[Record | None, Record | None]:
        """Add a write, and return the record before and after it."""
        kind = catalog.records()[entry.kind]
        record = msgspec.json.decode(entry.data, type=kind) if entry.data else None
        before = self._tables[kind].pop(entry.key, None)
        if record:
            self._tables[kind][entry.key] = record
        self._writes[kind].append((entry, record))
        self._revisions[kind, entry.key] = entry.revision if record else 0
        for index in self._indexes.values():
            index.note(kind, entry.key)
        return before, record

    def all(self, kind: type[R]) -> Mapping[str, R]:
        return self._tables[kind]

    def revision(self, kind: type[Record], key: str) -> int:
        return self._revisions.get((kind, key), 0)

    def index(self, kind: type[X]) -> X:
        if kind not in self._indexes:
            self._indexes[kind] = kind()
        index: X = self._indexes[kind]
        return index

    def at(self, revision: int) -> "Past":
        return Past(self._writes, revision)


class Past(View):
    """The store as it was at one revision."""

    def __init__(self, writes: Mapping[type[Record], list[tuple[Entry, Any]]], at: int) -> None:
        self.at = at
        self._writes = writes
        self._tables: dict[type[Record], dict[str, Any]] = {}

    def all(self, kind: type[R]) -> Mapping[str, R]:
        if kind not in self._tables:
            last = {e.key: record for e, record in self._writes[kind] if e.revision <= self.at}
            self._tables[kind] = {key: record for key, record in last.items() if record}
        return self._tables[kind]

    def revision(self, kind: type[Record], key: str) -> int:
        seen = (e.revision for e, _ in self._writes[kind] if e.key == key and e.revision <= self.at)
        return max(seen) if self.get(kind, key) else 0
