"""Tells a node when it has a new delivery to ask for, if the node is in this copy's shard.

A notification may be lost without harm, as the node's next heartbeat shows that it is behind.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from trueup.core.runtime.cache import Change
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.wakeup import Dirty
from trueup.gateway.rules import deliveries
from trueup_schemas.nodes import Node


async def notify_nodes(runtime: Runtime, send: Callable[[Node], Awaitable[None]]) -> None:
    cache, due = runtime.cache, Dirty()

    def notify(names: Iterable[str]) -> None:
        for name in filter(runtime.sharding.shard.has, names):
            due.mark(name)

    def on_changes(changes: Sequence[Change]) -> None:
        for kind in dict.fromkeys(change.kind for change in changes):
            notify(deliveries.concerned(cache, kind, {it.key for it in changes if it.kind is kind}))

    def take_over() -> None:
        notify(deliveries.waiting(cache))

    with cache.listening(on_changes), runtime.sharding.listening(take_over):
        take_over()
        while True:
            for name in await due.take():
                if node := cache.get(Node, name):
                    await send(node)
