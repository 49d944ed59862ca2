"""Which part of its service's work a running copy has."""

import contextlib
from collections.abc import Callable, Iterator

from trueup.core.domain.shards import WHOLE
from trueup.core.runtime import metrics
from trueup.core.runtime.store import Store


class Sharding:
    def __init__(self) -> None:
        self.shard = WHOLE
        self._listeners: list[Callable[[], None]] = []

    @contextlib.contextmanager
    def listening(self, listener: Callable[[], None]) -> Iterator[None]:
        """Call the listener whenever this copy has got another shard."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def follow(self, store: Store, service: str) -> None:
        async with contextlib.aclosing(store.shards(service)) as shards:
            async for self.shard in shards:
                metrics.COPIES.labels(service).set(self.shard.copies)
                for listener in self._listeners:
                    listener()
