"""A store in memory. It passes the same contract suite as JetStream; `processes` adds faults."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from datetime import datetime

import anyio
import msgspec

from trueup.core.domain import digests
from trueup.core.domain.shards import Shard
from trueup.core.runtime.errors import Conflict, TooLarge
from trueup.core.runtime.runtime import Clock
from trueup.core.runtime.store import Entry, Line, Load
from trueup.core.runtime.wakeup import Wakeup
from trueup_schemas.history import Attempt, Provenance, StoreInfo

EPOCH = "simulated"
RECORD_BYTES = 8 * 2**20 - 2**16


class MemoryBlobs:
    def __init__(self, now: Clock) -> None:
        self.data: dict[str, bytes] = {}
        self._now = now
        self._put: dict[str, datetime] = {}

    async def put(self, data: bytes) -> str:
        digest = digests.of_bytes(data)
        self.data[digest], self._put[digest] = data, self._now()
        return digest

    async def get(self, digest: str) -> bytes | None:
        return self.data.get(digest)

    async def stored(self) -> Mapping[str, datetime]:
        return dict(self._put)

    async def drop(self, digest: str, *, put_before: datetime) -> None:
        if self._put.get(digest, put_before) < put_before:
            del self.data[digest], self._put[digest]


class MemoryHistory:
    def __init__(self) -> None:
        self.attempts: list[Attempt] = []
        self._added = Wakeup()

    async def add(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self._added.notify()

    async def recent(
        self, kind: str = "", key: str = "", *, since: datetime | None = None
    ) -> Sequence[Attempt]:
        return [
            attempt
            for attempt in self.attempts
            if kind in ("", attempt.kind) and key in ("", attempt.key)
            if since is None or attempt.provenance.time >= since
        ]

    async def follow(self) -> AsyncGenerator[Sequence[Attempt], None]:
        seen = 0
        while True:
            while len(self.attempts) == seen:
                await self._added.wait()
            fresh, seen = self.attempts[seen:], len(self.attempts)
            yield fresh


class MemoryLines:
    def __init__(self) -> None:
        self.lines: list[Line] = []

    async def add(self, key: str, data: bytes, *, once: bool = False) -> int:
        if once and (earlier := await self.read(key)):
            return earlier[0].number
        self.lines.append(Line(len(self.lines) + 1, key, data))
        return len(self.lines)

    async def read(self, key: str = "", *, newest: int = 0) -> Sequence[Line]:
        return [line for line in self.lines[-newest:] if key in ("", line.key)]


class MemoryStore:
    def __init__(self, now: Clock, on_write: Callable[[Entry], None] = lambda entry: None) -> None:
        self.blobs, self.history = MemoryBlobs(now), MemoryHistory()
        self.changes, self.arrivals = MemoryLines(), MemoryLines()
        self.change_contents = MemoryBlobs(now)
        self.log: list[Entry] = []
        """Every write. An entry's revision is its place here, from 1."""
        self._last: dict[tuple[str, str], Entry] = {}
        self._now, self._on_write = now, on_write
        self._written, self._copies_changed = Wakeup(), Wakeup()
        self._copies = defaultdict[str, list[object]](list)

    async def prepare(self) -> str:
        if not self.log:
            info = StoreInfo(name=StoreInfo.NAME, format=StoreInfo.FORMAT, epoch=EPOCH)
            by = Provenance(writer="store", time=self._now())
            self.land(StoreInfo.__name__, info.key, msgspec.json.encode(info), 0, by)
        return EPOCH

    async def write(
        self, kind: str, key: str, data: bytes, *, replaces: int, provenance: Provenance
    ) -> int:
        await anyio.lowlevel.checkpoint()
        return self.land(kind, key, data, replaces, provenance)

    def land(self, kind: str, key: str, data: bytes, replaces: int, provenance: Provenance) -> int:
        """Apply a write immediately, without yielding to other tasks."""
        if len(data) > RECORD_BYTES:
            raise TooLarge(f"{kind} {key} does not fit in one message")
        last = self._last.get((kind, key))
        if replaces != (last.revision if last and last.data else 0):
            raise Conflict(f"{kind} {key} was changed by another writer")
        if not replaces and 0 < provenance.as_of < self._absent_since(kind, key):
            raise Conflict(f"{kind} {key} may have been deleted since its writer looked")
        origin = msgspec.json.encode(provenance)
        entry = self._last[kind, key] = Entry(kind, key, len(self.log) + 1, data, origin)
        self.log.append(entry)
        self._on_write(entry)
        self._written.notify()
        return entry.revision

    def _absent_since(self, kind: str, key: str) -> int:
        """The revision from which an absent record is known to have been absent."""
        if deletion := self._last.get((kind, key)):
            return deletion.revision
        info = self._last[StoreInfo.__name__, StoreInfo.NAME]
        return msgspec.json.decode(info.data, type=StoreInfo).compacted

    async def read(self, kind: str, key: str) -> Entry | None:
        last = self._last.get((kind, key))
        return last if last and last.data else None

    async def last_write(self, kind: str, key: str) -> Entry | None:
        return self._last.get((kind, key))

    async def revision(self) -> int:
        return len(self.log)

    async def watch(self, load: Load | None = None) -> AsyncGenerator[Sequence[Entry], None]:
        seen = 0
        while True:
            while len(self.log) == seen:
                await self._written.wait()
            fresh, seen = self.log[seen:], len(self.log)
            if current := [e for e in fresh if self._last.get((e.kind, e.key)) is e]:
                if load:
                    load(current[:-1])
                    current, load = current[-1:], None
                yield current

    async def shards(self, service: str) -> AsyncGenerator[Shard, None]:
        copies, me, shard = self._copies[service], object(), None
        copies.append(me)
        self._copies_changed.notify()
        try:
            while True:
                if shard == (present := Shard(copies.index(me), len(copies))):
                    await self._copies_changed.wait()
                else:
                    yield (shard := present)
        finally:
            copies.remove(me)
            self._copies_changed.notify()

    async def trim_changes(self) -> None:
        """A run makes too few changes to reach a limit."""

    async def forget(self, deletion: Entry) -> None:
        if self._last.get((deletion.kind, deletion.key)) == deletion:
            del self._last[deletion.kind, deletion.key]
