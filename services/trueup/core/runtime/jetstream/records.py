"""Each record is a subject that holds its last write. The stream's sequence is the revision."""

import math
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import anyio
import msgspec
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.domain.shards import Shard
from trueup.core.runtime.client import Client, header
from trueup.core.runtime.errors import Conflict, Expired, Unavailable
from trueup.core.runtime.jetstream import copies
from trueup.core.runtime.jetstream.blobs import StreamBlobs
from trueup.core.runtime.jetstream.history import StreamHistory
from trueup.core.runtime.jetstream.lines import StreamLines
from trueup.core.runtime.jetstream.stream import (
    EXPECTED,
    NANOSECONDS,
    Message,
    Missing,
    Stream,
    token,
)
from trueup.core.runtime.logs import Log
from trueup.core.runtime.revisions import Revisions
from trueup.core.runtime.store import Entry, Load
from trueup_schemas.history import Provenance, StoreInfo

RETRY_SECONDS = 0.2
FIRST_SAFE_SERVER = (2, 10, 23)
CHANGES_KEPT_FOR = timedelta(days=400)
ARRIVALS_KEPT = 100
"""How many arrivals are kept for each node."""
MIB = 2**20

_PROVENANCE = "Trueup-Provenance"
_PROVENANCE_NAME = _PROVENANCE.encode()

log = Log("store")


class JetStreamStore:
    def __init__(self, client: Client, *, replicas: int = 1, sets_up: bool = True) -> None:
        """Without `sets_up`, it waits for another process to create or upgrade the store."""
        self._client = client
        self._sets_up = sets_up
        self._replicas = replicas
        self._stream = Stream(client, "TRUEUP_STATE")
        self._compacted = Revisions(self._read_compacted)
        self.blobs = StreamBlobs(client, "TRUEUP_BLOBS", "blob")
        self.changes = StreamLines(client, "TRUEUP_CHANGES", "change")
        self.change_contents = StreamBlobs(client, "TRUEUP_CHANGE_CONTENTS", "contents")
        self.arrivals = StreamLines(client, "TRUEUP_ARRIVALS", "arrival")
        self.history = StreamHistory(client)

    async def prepare(self) -> str:
        server = self._client.connected_server_version
        if (server.major, server.minor, server.patch) < FIRST_SAFE_SERVER:
            if self._replicas > 1:
                # Its replicas may number a write differently, which defeats compare-and-set.
                raise Failure(
                    "a cluster of this nats-server can corrupt the store when it changes leader; "
                    "use 2.10.23 or later, or a single server"
                )
            log.once(
                "this nats-server can lose acknowledged writes in a power failure",
                version=f"{server.major}.{server.minor}.{server.patch}",
                remedy="in production, use 2.10.23 or later",
            )
        if self._sets_up:
            await self._set_up()
        while (info := await self._first_info()) is None or info.format < StoreInfo.FORMAT:
            log.once("waiting for the api service to set up the store")
            await anyio.sleep(RETRY_SECONDS)
        if info.format > StoreInfo.FORMAT:
            raise Failure(
                f"the store has format {info.format} and this release reads up to "
                f"{StoreInfo.FORMAT}; upgrade trueup, or restore an older backup"
            )
        return info.epoch

    async def _first_info(self) -> StoreInfo | None:
        # NATS 2.9 crashes if it is asked for a message of a stream that it is still creating.
        try:
            return await self._info() if await self.revision() else None
        except Missing:
            return None

    async def _set_up(self) -> None:
        await self._stream.ensure(
            subjects=["state.>"], max_msgs_per_subject=1, num_replicas=self._replicas
        )
        await self.blobs.prepare(self._replicas)
        await self.history.prepare(self._replicas)
        age = _age(CHANGES_KEPT_FOR)
        await self.changes.prepare(self._replicas, max_age=age)
        await self.change_contents.prepare(self._replicas, max_age=age)
        await self.arrivals.prepare(self._replicas, max_age=age, max_msgs_per_subject=ARRIVALS_KEPT)
        while True:
            entry = await self.read(StoreInfo.__name__, StoreInfo.NAME)
            info = StoreInfo(name=StoreInfo.NAME, format=0, epoch=uuid.uuid4().hex)
            info = msgspec.json.decode(entry.data, type=StoreInfo) if entry else info
            if info.format >= StoreInfo.FORMAT:
                return
            with suppress(Conflict):
                await self.write(
                    StoreInfo.__name__,
                    info.key,
                    msgspec.json.encode(replace(info, format=StoreInfo.FORMAT)),
                    replaces=entry.revision if entry else 0,
                    provenance=Provenance(writer="store", time=datetime.now(UTC)),
                )

    async def trim_changes(self) -> None:
        # NATS would reserve a stream's `max_bytes`, and so refuse to start on a small disk.
        await self.changes.stream.trim(32 * MIB)
        await self.change_contents.stream.trim(256 * MIB)
        await self.arrivals.stream.trim(64 * MIB)

    async def keep_changes_for(self, age: timedelta) -> None:
        for each in (self.changes, self.change_contents, self.arrivals):
            await each.stream.configure(max_age=_age(age))

    async def write(
        self, kind: str, key: str, data: bytes, *, replaces: int, provenance: Provenance
    ) -> int:
        headers = {_PROVENANCE: msgspec.json.encode(provenance).decode()}
        if provenance.traceparent:
            headers["traceparent"] = provenance.traceparent
        subject = _subject(kind, key)
        try:
            expected = replaces or await self._sequence_before_creation(subject, provenance.as_of)
            return await self._stream.append(subject, data, headers | {EXPECTED: str(expected)})
        except Conflict:
            raise Conflict(f"{kind} {key} was changed by another writer") from None

    async def _sequence_before_creation(self, subject: str, as_of: int) -> int:
        """The sequence that a creation must expect. To JetStream, a deletion is a message too."""
        if last := await self._stream.last(subject):
            if last.data or 0 < as_of < last.sequence:
                raise Conflict
            return last.sequence
        # This is read second, because `compacted` rises before a deletion is forgotten.
        if as_of and as_of < await self._compacted.latest():
            raise Conflict
        return 0

    async def read(self, kind: str, key: str) -> Entry | None:
        last = await self.last_write(kind, key)
        return last if last and last.data else None

    async def last_write(self, kind: str, key: str) -> Entry | None:
        last = await self._stream.last(_subject(kind, key))
        return _entry(last) if last else None

    async def revision(self) -> int:
        return int((await self._stream.state())["last_seq"])

    async def forget(self, deletion: Entry) -> None:
        await self._stream.purge(_subject(deletion.kind, deletion.key), through=deletion.revision)

    def shards(self, service: str) -> AsyncGenerator[Shard, None]:
        return copies.shards(self._client, service)

    async def reset(self, *, after: int) -> None:
        """Drop every record and take a new epoch. The next revision is above `after`."""
        await self._stream.purge("", through=after)
        await self.prepare()

    async def watch(self, load: Load | None = None) -> AsyncGenerator[Sequence[Entry], None]:
        seen, began, epoch = 0, 0, ""
        while True:
            try:
                info = await self._info()
                # No record that was read can have been deleted before the reading began.
                floor = max(seen, began) if seen else math.inf
                if info is None or epoch not in ("", info.epoch) or floor < info.compacted:
                    raise Expired("the store was replaced or compacted while out of reach")
                if (latest := await self.revision()) < seen:
                    raise Expired("the store has lost writes that it once had")
                began = began if seen else latest
                epoch, held = info.epoch, list[Entry]()
                async with aclosing(self._pieces(after=seen)) as pieces:
                    async for entries, whole in pieces:
                        held += entries
                        if whole:
                            seen, load = held[-1].revision, None
                            yield held
                            held = []
                        elif load:
                            seen = held[-1].revision
                            load(held)
                            held = []
            except Unavailable as error:
                log.debug("resuming a watch", cause=str(error))
                await anyio.sleep(RETRY_SECONDS)

    async def _pieces(self, *, after: int) -> AsyncGenerator[tuple[list[Entry], bool], None]:
        """Yield entries, and whether all so far add up to a state that the store really had.

        A gap in the sequence is a write that was replaced before it could be sent. Its
        replacement is no later than the stream's end, so that is how far to read.
        """
        horizon = await self.revision()
        async with aclosing(self._stream.consume("state.>", after=after)) as batches:
            async for batch in batches:
                if not batch:
                    continue
                gap = batch[-1].sequence - after != len(batch)
                after = batch[-1].sequence
                if gap:
                    horizon = await self.revision()
                yield [*map(_entry, batch)], after >= horizon

    async def _read_compacted(self) -> int:
        info = await self._info()
        return info.compacted if info else 0

    async def _info(self) -> StoreInfo | None:
        entry = await self.read(StoreInfo.__name__, StoreInfo.NAME)
        return msgspec.json.decode(entry.data, type=StoreInfo) if entry else None


def _age(age: timedelta) -> int:
    return int(age.total_seconds()) * NANOSECONDS


def _subject(kind: str, key: str) -> str:
    return f"state.{kind}.{token(key)}"


def _entry(message: Message) -> Entry:
    _, kind, key = message.subject.split(".")
    if not (origin := header(message.headers, _PROVENANCE_NAME)):
        raise Failure(
            f"the store's {kind} {unquote(key)} was not written by trueup; restore a backup"
        )
    return Entry(kind, unquote(key), message.sequence, message.data, origin)
