"""Remembers the records that objects were recently made from, for kinds as large as the fleet.

Such an object is made only from records with its own key, such as a Node and its Report. The
service's cache has the present ones, so only those that were replaced need to be kept here.
"""

import itertools
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import cast
from weakref import WeakValueDictionary

import msgspec

from trueup.api.http.errors import HttpError
from trueup.api.http.limits import Limits
from trueup.core.domain.view import R, View
from trueup.core.runtime.cache import Cache, Change
from trueup.core.runtime.wakeup import Wakeup
from trueup_schemas.base import Record

SNAPSHOTS_KEPT = 8
SNAPSHOT_SECONDS = 60
"""How long a snapshot waits for its list's next page, or for the watch that follows the list."""


class Records(View):
    """A view of the records that have one key, as they were at one version of their object."""

    def __init__(
        self,
        key: str,
        version: int,
        kinds: Sequence[type[Record]],
        changes: Sequence[Change | None],
    ) -> None:
        self.key, self.version, self.own = key, version, changes[0]
        self._kinds, self._changes = kinds, changes

    def all(self, kind: type[R]) -> Mapping[str, R]:
        change = self._changes[self._kinds.index(kind)]
        return {self.key: cast(R, change.record)} if change else {}

    def revision(self, kind: type[Record], key: str) -> int:
        change = self._changes[self._kinds.index(kind)]
        return change.revision if change and key == self.key else 0


class Edit(msgspec.Struct, frozen=True):
    """The records with one key changed. `since` and `revision` are as in a `Transition`."""

    since: int
    revision: int
    before: Records
    after: Records
    writes: int
    """An upper bound on the number of writes to the object's own record."""

    def then(self, later: "Edit") -> "Edit":
        writes = self.writes + later.writes
        return Edit(self.since, later.revision, self.before, later.after, writes)


class Snapshot:
    """All the records at one revision. It holds only what has changed since."""

    def __init__(self, revision: int) -> None:
        self.revision = revision
        self.edits: dict[str, Edit] = {}
        self.last_unknown = ""
        """The last key whose state at the revision this copy of the API never saw."""
        self.used = time.monotonic()

    def add(self, edit: Edit) -> None:
        key = edit.after.key
        self.edits[key] = self.edits[key].then(edit) if key in self.edits else edit
        if edit.since < self.revision:
            self.last_unknown = max(self.last_unknown, key)


class History:
    def __init__(self, kinds: Sequence[type[Record]], cache: Cache, limits: Limits) -> None:
        """The first of the kinds is that of the object's own record."""
        self.changed = Wakeup()
        self._kinds, self._cache, self._limits = kinds, cache, limits
        self._present = cache.all(kinds[0])
        self._sorted: list[str] | None = None
        self._deletions: dict[str, int] = {}
        """The version of each object whose last change left no record to take a version from."""
        self._recent: deque[tuple[Edit, int]] = deque()
        self._recent_bytes = 0
        self._compacted = cache.seen
        self._snapshots: WeakValueDictionary[int, Snapshot] = WeakValueDictionary()
        self._kept: set[Snapshot] = set()

    def records(self, key: str) -> Records:
        return self._records(key, [self._cache.last_change(kind, key) for kind in self._kinds])

    def sorted_keys(self) -> list[str]:
        if self._sorted is None:
            self._sorted = sorted(self._present)
        return self._sorted

    def snapshot(self, revision: int) -> Snapshot:
        """The records at a revision. The snapshot is valid for as long as the caller holds it."""
        if (snapshot := self._snapshots.get(revision)) is None:
            snapshot = Snapshot(revision)
            for edit in self._after(revision):
                snapshot.add(edit)
            self._snapshots[revision] = snapshot
        return snapshot

    def keep(self, snapshot: Snapshot) -> None:
        """Keep a snapshot alive between a client's requests.

        While a client lists a busy fleet, more edits may happen than the recent history can hold.
        """
        snapshot.used = time.monotonic()
        self._kept.add(snapshot)
        if len(self._kept) > SNAPSHOTS_KEPT:
            self._kept.remove(min(self._kept, key=lambda kept: kept.used))

    def since(self, revision: int) -> list[Edit]:
        """The edits after a revision. Those that leave an object's own record alone are joined."""
        if revision < self._compacted and (snapshot := self._snapshots.get(revision)):
            self.keep(self.snapshot(self._cache.seen))  # Sending these will take long, too.
            return [*snapshot.edits.values()]
        edits: list[Edit] = []
        places: dict[str, int] = {}
        for edit in self._after(revision):
            if edit.writes or (place := places.get(edit.after.key)) is None:
                places[edit.after.key] = len(edits)
                edits.append(edit)
            else:
                edits[place] = edits[place].then(edit)
        return edits

    def notice(self, changes: Iterable[Change]) -> None:
        by_key: dict[str, list[Change]] = {}
        for change in changes:
            if change.kind in self._kinds:
                by_key.setdefault(change.key, []).append(change)
        if not by_key:
            return
        if self._kept:
            expired = time.monotonic() - SNAPSHOT_SECONDS
            self._kept = {kept for kept in self._kept if kept.used > expired}
        snapshots = [*self._snapshots.values()] if self._snapshots else []
        for same_key in sorted(by_key.values(), key=lambda same_key: same_key[-1].revision):
            edit = self._edit(same_key)
            if edit.before.own or edit.writes:
                self._remember(edit, sum(map(self._replaced_bytes, same_key)))
                for snapshot in snapshots:
                    snapshot.add(edit)
        self.changed.notify()

    def _edit(self, changes: Sequence[Change]) -> Edit:
        cache, key, last = self._cache, changes[0].key, changes[-1]
        present = [cache.last_change(kind, key) for kind in self._kinds]
        replaced = zip(self._kinds, present, strict=True)
        before = self._records(key, [cache.replaced.get((kind, key), it) for kind, it in replaced])
        self._deletions.pop(key, None)
        if present[0] and not last.record:
            self._deletions[key] = last.revision
        if (before.own is None) != (present[0] is None):
            self._sorted = None
        own = [change for change in changes if change.kind is self._kinds[0]]
        writes = sum(1 + (change.revision > cache.unbroken) for change in own)
        since = min(changes[0].revision - 1, cache.unbroken)
        return Edit(since, last.revision, before, self._records(key, present), writes)

    def _records(self, key: str, changes: Sequence[Change | None]) -> Records:
        revisions = [change.revision for change in changes if change]
        return Records(key, max([self._deletions.get(key, 0), *revisions]), self._kinds, changes)

    def _replaced_bytes(self, change: Change) -> int:
        replaced = self._cache.replaced[change.kind, change.key]
        return len(msgspec.json.encode(replaced.record)) if replaced else 0

    def _remember(self, edit: Edit, size: int) -> None:
        self._recent.append((edit, size))
        self._recent_bytes += size
        limits = self._limits
        while len(self._recent) > limits.watch_events or self._recent_bytes > limits.watch_bytes:
            oldest, size = self._recent.popleft()
            self._recent_bytes -= size
            self._compacted = oldest.revision

    def _after(self, revision: int) -> list[Edit]:
        if revision < self._compacted:
            raise HttpError(410, f"too old resource version: {revision} ({self._compacted})")
        newest_first = (edit for edit, _ in reversed(self._recent))
        return [*itertools.takewhile(lambda edit: edit.revision > revision, newest_first)][::-1]
