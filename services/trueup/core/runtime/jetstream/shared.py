"""One watch for all the services in a process, so that each write is received only once."""

from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from trueup.core.runtime.client import Client
from trueup.core.runtime.errors import Expired
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.runtime.store import Entry, Load
from trueup.core.runtime.wakeup import Wakeup


class SharedStore(JetStreamStore):
    """A store whose watches share one consumer. They wait until `relay` is running."""

    def __init__(self, client: Client, *, replicas: int = 1, sets_up: bool = True) -> None:
        super().__init__(client, replicas=replicas, sets_up=sets_up)
        self._watchers: dict[object, deque[Sequence[Entry]]] = {}
        """The batches that each watcher has yet to take."""
        self._changed = Wakeup()
        self._wanted = False
        self._live = False

    async def relay(self) -> None:
        while True:
            # A watcher has prepared the store before it asks, so by then the store exists.
            await self._changed.until(lambda: self._wanted)
            try:
                # Each watcher reads a snapshot of its own, so the relay skips that.
                async with aclosing(super().watch(lambda _: None)) as batches:
                    async for batch in batches:
                        self._live = True
                        for waiting in self._watchers.values():
                            waiting.append(batch)
                        self._changed.notify()
            except Expired:
                self._wanted = self._live = False
                self._watchers.clear()
                self._changed.notify()

    async def watch(self, load: Load | None = None) -> AsyncGenerator[Sequence[Entry], None]:
        """Yield a snapshot and then the relayed batches. Subscribing comes first, to miss none."""
        if not self._live:
            self._wanted = True
            self._changed.notify()
            await self._changed.until(lambda: self._live or not self._wanted)
        if self._live:
            me = object()
            waiting = self._watchers[me] = deque()
            try:
                async with aclosing(super().watch(load)) as own:
                    batch = await anext(own)
                taken = batch[-1].revision
                yield batch
                while waiting or me in self._watchers:
                    if not waiting:
                        await self._changed.wait()
                    elif (batch := waiting.popleft())[-1].revision > taken:
                        yield [entry for entry in batch if entry.revision > taken]
            finally:
                self._watchers.pop(me, None)
        raise Expired("the store was replaced or compacted while out of reach")
