"""Making up for a command that ended after another copy of this service had gone on.

A cluster shows its cordons, so `rules` can see one that came late. An operator's command leaves no
trace, and only the copy that ran it knows when it ended.
"""

import contextlib
import itertools
from collections.abc import Iterator

import anyio

from trueup.drain import rules
from trueup.drain.drainer import Drainer
from trueup.runtime import backoff
from trueup.runtime.errors import Failure
from trueup.runtime.runtime import Runtime
from trueup.runtime.wakeup import Wakeup


class Stragglers:
    """A Drainer around another. `run` compares each node's last command with the store."""

    def __init__(self, drainer: Drainer) -> None:
        self._drainer = drainer
        self._unchecked: dict[str, bool] = {}
        """By node, whether the command that has ended was a drain."""
        self._checking: dict[str, anyio.CancelScope] = {}
        self._ended = Wakeup()

    async def drain(self, node: str) -> str:
        with self._noted(node, drains=True):
            return await self._drainer.drain(node)

    async def restore(self, node: str, boot_id: str) -> str:
        with self._noted(node, drains=False):
            return await self._drainer.restore(node, boot_id)

    async def run(self, runtime: Runtime) -> None:
        self._checking.clear()  # The service may be starting again.
        async with anyio.create_task_group() as tasks:
            while True:
                for node, drained in self._unchecked.items():
                    if node not in self._checking:
                        scope = self._checking[node] = anyio.CancelScope()
                        tasks.start_soon(self._persist, runtime, node, drained, scope)
                await self._ended.wait()

    @contextlib.contextmanager
    def _noted(self, node: str, *, drains: bool) -> Iterator[None]:
        self._unchecked.pop(node, None)
        if earlier := self._checking.pop(node, None):
            earlier.cancel()
        try:
            yield
        finally:  # One that failed or was killed may have had its effect too.
            self._unchecked[node] = drains
            self._ended.notify()

    async def _persist(
        self, runtime: Runtime, node: str, drained: bool, scope: anyio.CancelScope
    ) -> None:
        with scope:
            for failures in itertools.count(1):
                try:
                    await _check(runtime, node, drained)
                    break
                except Failure as error:
                    runtime.log.failure("cannot check a command's effect; will retry", error)
                await anyio.sleep(backoff.delay(failures))
        if self._checking.get(node) is scope:
            del self._checking[node], self._unchecked[node]


async def _check(runtime: Runtime, node: str, drained: bool) -> None:
    await runtime.sync()
    await runtime.cache.changed.until(lambda: rules.settled(runtime.cache, node))
    await runtime.update(lambda view: rules.make_up(view, node, drained, runtime.now()))
