"""Runs jobs that take time, such as a build or a drain.

A pure rule says which jobs should be running. A job that is no longer wanted, or whose
description changed, is cancelled, and that is not a failure. The worker first waits for the writes
that the job's `update` has in flight, so that a later one, such as an Event, is not lost. It starts
no other job meanwhile. A service that is stopping does not wait.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import anyio

from trueup.core.domain.view import View
from trueup.core.runtime import backoff, metrics
from trueup.core.runtime.cache import Change, Reading
from trueup.core.runtime.controller import Queue
from trueup.core.runtime.parallel import run_parallel
from trueup.core.runtime.runtime import Runtime
from trueup_schemas.base import Record

J = TypeVar("J")


@dataclass(frozen=True)
class _Running(Generic[J]):
    job: J
    task: anyio.TaskHandle[None]
    updating: anyio.Lock

    async def stop(self) -> None:
        async with self.updating:
            self.task.cancel()
        await self.task.wait()


@dataclass(frozen=True)
class Worker(Generic[J]):
    name: str
    wanted: Callable[[View], Mapping[str, J]]
    run: Callable[[Runtime, str, J], Awaitable[None]]
    """This is called once for as long as the job stays wanted, and is retried if it raises."""
    traced_from: type[Record] | None = None
    """A job belongs in the trace of the record of this kind that has its key."""

    async def __call__(self, runtime: Runtime) -> None:
        running: dict[str, _Running[J]] = {}
        queue, reading = Queue(), Reading(runtime.cache)

        def notice(changes: Sequence[Change]) -> None:
            if causes := [change for change in changes if reading.concerns(change)]:
                queue.add(self.name, causes)

        queue.add(self.name)
        with runtime.cache.listening(notice):
            async with anyio.create_task_group() as tasks:
                while True:
                    causes = (await queue.take())[self.name]
                    reading = Reading(runtime.cache)
                    wanted = self.wanted(reading)
                    await _stop_unwanted(running, wanted)
                    for key in [key for key in wanted if key not in running]:
                        job, parent = wanted[key], self._parent(runtime, key, causes)
                        updating = anyio.Lock(fast_acquire=True)
                        own = replace(runtime, updating=updating)
                        task = tasks.start_soon(self._run_with_retries, own, key, job, parent)
                        running[key] = _Running(job, task, updating)

    def _parent(self, runtime: Runtime, key: str, causes: Sequence[Change]) -> str:
        source = runtime.cache.last_change(self.traced_from, key) if self.traced_from else None
        cause = source or (causes[-1] if causes else None)
        return cause.provenance.traceparent if cause else ""

    async def _run_with_retries(self, runtime: Runtime, key: str, job: J, parent: str) -> None:
        async for _ in backoff.Attempts():
            try:
                with runtime.tracer.span(f"{self.name} {key}", parent=parent):
                    await self.run(runtime, key, job)
                    return
            except Exception as error:
                metrics.FAILURES.labels(runtime.name, self.name).inc()
                runtime.log.failure("will retry", error, job=self.name, key=key)


async def _stop_unwanted(running: dict[str, _Running[J]], wanted: Mapping[str, J]) -> None:
    stale = [key for key, it in running.items() if key not in wanted or wanted[key] != it.job]
    if stale:
        await run_parallel(_Running.stop, [running.pop(key) for key in stale], len(stale))
