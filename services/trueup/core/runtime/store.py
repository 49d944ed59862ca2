"""The contract of the store. One test suite holds every implementation to it."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Protocol

import msgspec

from trueup.core.domain.shards import Shard
from trueup_schemas.history import Attempt, Provenance

read_provenance = msgspec.json.Decoder(Provenance).decode


class Entry(msgspec.Struct, frozen=True, gc=False):
    """The last write to a record."""

    kind: str
    key: str
    revision: int
    data: bytes
    """Empty if the write was a deletion."""
    origin: bytes
    """The provenance, kept encoded because every service receives it and few read it."""

    @property
    def provenance(self) -> Provenance:
        return read_provenance(self.origin)


Load = Callable[[Sequence[Entry]], None]
"""Takes the start of a watch's first batch, a piece at a time."""


class Blobs(Protocol):
    """Immutable data of any size, named by its SHA-256."""

    async def put(self, data: bytes) -> str: ...

    async def get(self, digest: str) -> bytes | None: ...

    async def stored(self) -> Mapping[str, datetime]:
        """When each blob was last put."""

    async def drop(self, digest: str, *, put_before: datetime) -> None:
        """Remove a blob, unless it has been put again since."""


class History(Protocol):
    """A bounded log of past writes, for people to read. Nothing is decided from it."""

    async def add(self, attempt: Attempt) -> None: ...

    async def recent(
        self, kind: str = "", key: str = "", *, since: datetime | None = None
    ) -> Sequence[Attempt]:
        """The attempts that are still kept, oldest first: all, or those of one kind or record."""

    def follow(self) -> AsyncGenerator[Sequence[Attempt], None]:
        """The attempts that are still kept, and then each new one."""


class Line(msgspec.Struct, frozen=True):
    number: int
    key: str
    data: bytes


class Lines(Protocol):
    """A bounded log that is kept for long. Its lines are numbered from 1, and the oldest go."""

    async def add(self, key: str, data: bytes, *, once: bool = False) -> int:
        """Return the line's number. With `once`, a key that has a line gets no other."""

    async def read(self, key: str = "", *, newest: int = 0) -> Sequence[Line]:
        """Oldest first: all, those with a key, or the newest few."""


class Store(Protocol):
    """Records in one order. Every write has a revision higher than all before it."""

    @property
    def blobs(self) -> Blobs: ...

    @property
    def history(self) -> History: ...

    @property
    def changes(self) -> Lines:
        """This and the next two are read and written through `change_log`."""

    @property
    def change_contents(self) -> Blobs:
        """Unlike `blobs`, the oldest go by themselves."""

    @property
    def arrivals(self) -> Lines: ...

    async def prepare(self) -> str:
        """Create the store if it is absent, and return its epoch. A newer format is refused."""

    async def write(
        self, kind: str, key: str, data: bytes, *, replaces: int, provenance: Provenance
    ) -> int:
        """Replace one revision (0 for an absent record), or raise Conflict. Empty data deletes.

        A creation also conflicts if the record was deleted after `provenance.as_of`, or may have
        been and the deletion is forgotten. Otherwise a writer with a stale view could bring it
        back. A writer that decided from no view gives 0 there, and is not held to this.
        """

    async def read(self, kind: str, key: str) -> Entry | None: ...

    async def last_write(self, kind: str, key: str) -> Entry | None:
        """Like `read`, but it also finds a deletion that is not forgotten yet."""

    async def revision(self) -> int:
        """The revision of the last write that has returned to anyone."""

    def watch(self, load: Load | None = None) -> AsyncGenerator[Sequence[Entry], None]:
        """Yield every record and then each change. It resumes after a reconnect or raises Expired.

        Writes that were soon replaced may be left out, but the batches up to any point add up
        to exactly what the store held at the last revision among them.

        The first batch is as large as the store. With `load`, only its end is yielded, and what
        comes before is passed to `load` as it arrives. Those pieces alone show no real state.
        """

    def shards(self, service: str) -> AsyncGenerator[Shard, None]:
        """Count as a copy of the service until closed. Yield its shard, and then each new one."""

    async def trim_changes(self) -> None:
        """Drop the oldest changes and arrivals, if they take more room than they may."""

    async def forget(self, deletion: Entry) -> None:
        """Reclaim the space of a deletion that `StoreInfo.compacted` covers."""


async def snapshot(store: Store) -> Sequence[Entry]:
    """The first batch of a watch: all that the store holds, deletions too, oldest first."""
    async with aclosing(store.watch()) as batches:
        return await anext(batches)
