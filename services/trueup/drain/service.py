"""The drain service: `rules` says what is owed, and a Drainer does it."""

import itertools
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Protocol

import anyio
from msgspec.structs import replace

from trueup.drain import mirror, rules
from trueup.runtime import backoff
from trueup.runtime.controller import Controller
from trueup.runtime.errors import Failure
from trueup.runtime.runtime import Runtime
from trueup.runtime.service import Service, Task
from trueup.runtime.worker import Worker
from trueup_schemas.assignments import Report
from trueup_schemas.core import Event
from trueup_schemas.drains import ClusterNode, DrainResult, DrainSetup
from trueup_schemas.machines import Retirement
from trueup_schemas.nodes import Node

RETRY_SECONDS = 5.0
"""The longest wait between attempts: how often kubectl asks again for a refused eviction."""
FINISH_SECONDS = 2.0
"""A job's last write cancels the job, so it is shielded; but not so long as to delay a shutdown."""


class Drainer(Protocol):
    """Each call is one attempt, and safe to repeat.

    It returns what is still being waited for, or "" when done. A refusal is a Failure.
    """

    async def drain(self, node: str) -> str: ...

    async def restore(self, node: str, boot_id: str) -> str: ...


class Cluster(Drainer, Protocol):
    def sightings(self) -> AsyncGenerator[mirror.Sighting, None]:
        """All nodes and then each change, until it is time to list them again."""
        ...


def with_cluster(cluster: Cluster) -> Service:
    return _service(
        DrainSetup(name=DrainSetup.NAME, method="cluster"),
        *_draining(cluster),
        partial(_follow, cluster),
        Controller("labels", mirror.copy_labels, keyed_by=(ClusterNode,)),
    )


def with_commands(commands: Drainer) -> Service:
    return _service(DrainSetup(name=DrainSetup.NAME, method="commands"), *_draining(commands))


def with_nothing() -> Service:
    return _service(None)


def _service(setup: DrainSetup | None, *tasks: Task) -> Service:
    return Service(
        "drain",
        reads=(Report, Retirement),
        writes=(DrainSetup, DrainResult, ClusterNode, Node, Event),
        tasks=(partial(_configure, setup), *tasks),
    )


def _draining(drainer: Drainer) -> tuple[Task, ...]:
    return (
        Controller("direct", rules.direct, keyed_by=(Report, Retirement, DrainResult, ClusterNode)),
        Worker("drain", rules.jobs, partial(_work, drainer), traced_from=DrainResult),
    )


async def _configure(setup: DrainSetup | None, runtime: Runtime) -> None:
    # Once, so that two copies do not fight while a change of settings is rolled out.
    await runtime.update(lambda view: rules.configure(view, setup))


async def _work(drainer: Drainer, runtime: Runtime, node: str, job: DrainResult) -> None:
    for attempts in itertools.count(1):
        # Another copy may have finished, and then the node's pods must be left in peace.
        await runtime.sync()
        if rules.current(runtime.cache, job) is None:
            return
        if (progress := await _attempt(drainer, runtime, job)) != job:
            await runtime.update(partial(rules.note, progress=progress, now=runtime.now()))
            await anyio.sleep(min(backoff.delay(attempts), RETRY_SECONDS))
            continue
        with anyio.move_on_after(RETRY_SECONDS):
            await runtime.cache.changed.until(lambda: rules.confirmed(runtime.cache, job))
        if rules.confirmed(runtime.cache, job):
            with anyio.move_on_after(FINISH_SECONDS, shield=True):
                await runtime.update(lambda view: rules.finish(view, job, runtime.now()))
                return


async def _attempt(drainer: Drainer, runtime: Runtime, job: DrainResult) -> DrainResult:
    """The job with what holds it up, if anything does."""
    try:
        if job.state == "Draining":
            return replace(job, waiting=await drainer.drain(job.key))
        boot_id = rules.boot_id(runtime.cache, job.key)
        return replace(job, waiting=await drainer.restore(job.key, boot_id))
    except Failure as refusal:
        return replace(job, blocker=str(refusal))


async def _follow(cluster: Cluster, runtime: Runtime) -> None:
    failures = 0
    while True:
        try:
            async with aclosing(cluster.sightings()) as sightings:
                async for sighting in sightings:
                    await runtime.update(partial(mirror.record, sighting=sighting))
            failures = 0
        except Failure as error:
            failures += 1
            runtime.log.failure("cannot mirror the cluster's nodes; will retry", error)
            await anyio.sleep(backoff.delay(failures))
