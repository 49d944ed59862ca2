"""A service as a process that can be killed, and its unreliable connection to the store."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import anyio

from trueup.core.domain.shards import WHOLE, Shard
from trueup.core.runtime.errors import Conflict, Expired, Unavailable
from trueup.core.runtime.service import Service
from trueup.core.runtime.store import Entry, Load
from trueup.simulator.world import Fault, World
from trueup_schemas.history import Provenance

LAGS = (0, 0.05, 0.1, 0.2)
"""Each connection picks one of these as the most that its watch lags when nothing is wrong."""
MISTAKEN_SHARE = 0.3


class Process:
    def __init__(self, world: World, name: str, service: Service) -> None:
        self.name = name
        self.cancel_scope = anyio.CancelScope()
        self.stalled_until = 0.0
        """Until then, nothing passes between it and the store."""
        self._world, self._service = world, service

    async def run(self) -> None:
        """As under systemd, it is started again whenever it dies."""
        world = self._world
        while True:
            with anyio.CancelScope() as self.cancel_scope:
                store = StoreConnection(world, self)
                await self._service.run(store, world.now, tracer=world.tracer)
            await anyio.sleep(world.delay())


class StoreConnection:
    """A `Store`. A write that was sent lands even if its sender has died or given up since."""

    def __init__(self, world: World, process: Process) -> None:
        self._world, self._process = world, process
        self._name, self._scope = process.name, process.cancel_scope
        self._lag = world.rng.choice(LAGS)
        self._store = store = world.store
        self.blobs, self.history = store.blobs, store.history
        self.changes, self.arrivals = store.changes, store.arrivals
        self.change_contents, self.trim_changes = store.change_contents, store.trim_changes
        self.prepare, self.read, self.forget = store.prepare, store.read, store.forget
        self.last_write = store.last_write

    async def write(
        self, kind: str, key: str, data: bytes, *, replaces: int, provenance: Provenance
    ) -> int:
        world, name = self._world, self._name
        no_answer = Unavailable("the store did not answer")
        if self._scope.cancel_called or world.injects(Fault.LOST_WRITE, name):
            await anyio.sleep(world.latency())
            raise no_answer
        answer: asyncio.Future[int | Exception] = world.loop.create_future()

        def land() -> None:
            try:
                revision = self._store.land(kind, key, data, replaces, provenance)
            except Conflict:
                world.tally["writes that lost a race"] += 1
                reply(Conflict("the record was changed by another writer"))
                return
            if world.injects(Fault.CRASH, name):
                self._scope.cancel()
            reply(no_answer if world.injects(Fault.LOST_ACK, name) else revision)

        def reply(outcome: int | Exception) -> None:
            if not answer.done():
                answer.set_result(outcome)

        late = world.injects(Fault.LATE_WRITE, name)
        world.loop.call_later(self._stall() + (world.delay() if late else world.latency()), land)
        if late and world.rng.random() < 0.5:
            world.loop.call_later(world.delay(), reply, no_answer)
        if isinstance(outcome := await answer, Exception):
            raise outcome
        return outcome

    async def revision(self) -> int:
        if stall := self._stall():
            await asyncio.sleep(stall)
        return len(self._store.log)

    async def watch(self, load: Load | None = None) -> AsyncGenerator[Sequence[Entry], None]:
        """While a batch is held up, later writes replace each other and arrive as one."""
        world, seen = self._world, 0
        async with aclosing(self._store.watch(load)) as batches:
            async for entries in batches:
                if wait := self._stall() + self._lag * world.rng.random():
                    await asyncio.sleep(wait)
                if world.rates:
                    if world.injects(Fault.STALE_VIEW, self._name):
                        await anyio.sleep(world.delay())
                    if world.injects(Fault.EXPIRED_WATCH, self._name):
                        raise Expired("the store was compacted while out of reach")
                if seen and entries[-1].revision - seen > len(entries):
                    world.tally["coalesced batches"] += 1
                seen = entries[-1].revision
                yield entries

    async def shards(self, service: str) -> AsyncGenerator[Shard, None]:
        """A copy learns late that another has come or gone, and may take a live one for dead."""
        world = self._world
        async with aclosing(self._store.shards(service)) as shards:
            async for shard in shards:
                if shard.copies > 1 and world.rates and world.rng.random() < MISTAKEN_SHARE:
                    world.tally["copies that thought they were alone"] += 1
                    await anyio.sleep(world.delay())
                    yield WHOLE
                await anyio.sleep(self._stall() + world.delay())
                yield shard

    def _stall(self) -> float:
        return max(0, self._process.stalled_until - self._world.loop.time())
