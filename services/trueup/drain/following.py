"""Keeps the store's copy of a cluster's nodes current."""

from collections.abc import Mapping
from contextlib import aclosing
from functools import partial

import anyio

from trueup.core.domain.failure import Failure
from trueup.core.runtime import backoff
from trueup.core.runtime.runtime import Runtime
from trueup.drain.draining import Cluster
from trueup.drain.rules import mirror
from trueup_schemas.drains import ClusterNode

CHECK_SECONDS = 10


async def follow(cluster: Cluster, runtime: Runtime) -> None:
    failures = 0
    while True:
        try:
            await _list_and_watch(cluster, runtime)
            failures = 0
        except* Failure as errors:
            failures += 1
            runtime.log.failure("cannot mirror the cluster's nodes; will retry", errors)
            await anyio.sleep(backoff.delay(failures))


async def _list_and_watch(cluster: Cluster, runtime: Runtime) -> None:
    recorded: dict[str, ClusterNode | None] = {}
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_end_if_overwritten, runtime, recorded, tasks.cancel_scope)
        async with aclosing(cluster.watch_nodes()) as watch:
            async for changes in watch:
                await runtime.update(partial(mirror.record, changes=changes))
                recorded.update(changes.nodes)
        tasks.cancel_scope.cancel()


async def _end_if_overwritten(
    runtime: Runtime, recorded: Mapping[str, ClusterNode | None], watch: anyio.CancelScope
) -> None:
    """End the watch, and so list the nodes again, if the store goes on disagreeing with it.

    A write that timed out may land late, over a newer one. Another copy of this service may also
    be ahead for a moment, so one disagreement is not enough.
    """
    cache, before = runtime.cache, set[tuple[str, int]]()
    while True:
        await anyio.sleep(CHECK_SECONDS)
        differing = (name for name, it in recorded.items() if cache.get(ClusterNode, name) != it)
        if before & (now := {(name, cache.revision(ClusterNode, name)) for name in differing}):
            watch.cancel()
        before = now
