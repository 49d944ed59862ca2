"""One watch for all the services in a process, so that each write is received only once."""

import math
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from nats.aio.client import Client

from trueup.runtime.errors import Expired
from trueup.runtime.jetstream.records import JetStreamStore
from trueup.runtime.store import Entry
from trueup.runtime.wakeup import Wakeup


class SharedStore(JetStreamStore):
    """Its watches wait unless `relay` is running."""

    def __init__(self, client: Client, *, replicas: int = 1) -> None:
        super().__init__(client, replicas=replicas)
        self._watchers: dict[MemoryObjectSendStream[Sequence[Entry]], None] = {}
        self._changed = Wakeup()
        self._wanted = False
        self._live = False

    async def relay(self) -> None:
        while True:
            # Whoever wants it has prepared the store, so there is one to watch.
            await self._changed.until(lambda: self._wanted)
            try:
                async with aclosing(super().watch()) as batches:
                    async for batch in batches:
                        self._live = True
                        self._changed.notify()
                        for watcher in self._watchers:
                            watcher.send_nowait(batch)
            except Expired:
                self._wanted = self._live = False
                while self._watchers:
                    self._watchers.popitem()[0].close()
                self._changed.notify()

    async def watch(self) -> AsyncGenerator[Sequence[Entry], None]:
        """A snapshot of its own, and then the relay, which it joined first to miss nothing."""
        if not self._live:
            self._wanted = True
            self._changed.notify()
            await self._changed.until(lambda: self._live or not self._wanted)
        if self._live:
            with self._relayed() as relayed:
                async with aclosing(super().watch()) as own:
                    batch = await anext(own)
                taken = batch[-1].revision
                yield batch
                async for batch in relayed:
                    if batch[-1].revision > taken:
                        yield [entry for entry in batch if entry.revision > taken]
        raise Expired("the store was replaced or compacted while out of reach")

    @contextmanager
    def _relayed(self) -> Iterator[MemoryObjectReceiveStream[Sequence[Entry]]]:
        send, receive = anyio.create_memory_object_stream[Sequence[Entry]](math.inf)
        self._watchers[send] = None
        with send, receive:
            try:
                yield receive
            finally:
                self._watchers.pop(send, None)
