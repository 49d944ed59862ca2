"""Runs the drains that the rules ask for."""

import itertools
from collections.abc import AsyncGenerator
from functools import partial
from typing import Protocol

import anyio
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.runtime import backoff
from trueup.core.runtime.runtime import Runtime
from trueup.drain.rules import reconcile
from trueup.drain.rules.mirror import NodeChanges
from trueup_schemas.drains import DrainResult, DrainSetup

RETRY_SECONDS = 5.0
"""The longest wait between attempts: how often kubectl asks again for a refused eviction."""


class Drainer(Protocol):
    """`kubernetes` and `commands` implement this. Each call is one attempt, and safe to repeat.

    It returns what is still being waited for, or "" when done. A refusal is a Failure.
    """

    async def drain(self, node: str) -> str: ...

    async def restore(self, node: str, boot_id: str) -> str: ...


class Cluster(Drainer, Protocol):
    def watch_nodes(self) -> AsyncGenerator[NodeChanges, None]:
        """Yield all nodes and then each change, until it is time to list them again."""


async def configure(setup: DrainSetup | None, runtime: Runtime) -> None:
    # This runs only once, so that two copies do not fight while a change of settings is rolled out.
    await runtime.update(lambda view: reconcile.configure(view, setup))


async def run(drainer: Drainer, runtime: Runtime, node: str, job: DrainResult) -> None:
    for attempts in itertools.count(1):
        # Another copy may have finished, and then the node's pods must not be evicted again.
        await _catch_up(runtime, node)
        if reconcile.current(runtime.cache, job) is None:
            return
        if (progress := await _attempt(drainer, runtime, job)) != job:
            await runtime.update(
                partial(reconcile.record_progress, progress=progress, now=runtime.now())
            )
            await anyio.sleep(min(backoff.delay(attempts), RETRY_SECONDS))
            continue
        with anyio.move_on_after(RETRY_SECONDS):
            await runtime.cache.changed.until(lambda: reconcile.confirmed(runtime.cache, job))
        if reconcile.confirmed(runtime.cache, job):
            await runtime.update(lambda view: reconcile.finish(view, job, runtime.now()))
            return


async def _catch_up(runtime: Runtime, node: str) -> None:
    """Wait until the cache has the node's latest DrainResult.

    Another copy may drain the node while a slow sync runs, so the store is read again after it.
    """
    while True:
        await runtime.sync()
        stored = await runtime.store.read(DrainResult.__name__, node)
        if (stored.revision if stored else 0) == runtime.cache.revision(DrainResult, node):
            return


async def _attempt(drainer: Drainer, runtime: Runtime, job: DrainResult) -> DrainResult:
    """Try the job once. Return it with whatever blocks it, or unchanged if it is done."""
    try:
        if job.state == "Draining":
            return replace(job, waiting=await drainer.drain(job.key))
        boot_id = reconcile.boot_id(runtime.cache, job.key)
        return replace(job, waiting=await drainer.restore(job.key, boot_id))
    except Failure as refusal:
        return replace(job, blocker=str(refusal))
