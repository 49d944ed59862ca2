"""Keeps the cluster's objects in memory, with one list and one watch for each collection."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

import anyio

from trueup.cluster.client import Client
from trueup.cluster.rules import sources
from trueup.cluster.rules.objects import (
    NOT_INSTALLED,
    ClusterObject,
    Collection,
    Container,
    Fault,
    Listing,
)
from trueup.core.runtime import backoff
from trueup.core.runtime.errors import leaves
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.wakeup import Dirty

RELIST_SECONDS = 300
"""This limits how long the mirror stays stale if a watch dies without an error."""
PROBE_SECONDS = 20
"""How often to test access. A watch stays open if its role is removed or the server freezes."""
GATHER_SECONDS = 0.2
"""Each kind has its own watch. This pause lets changes that were applied together arrive."""
RETRY_SECONDS = 5
VERSIONS_KEPT = 1000


@dataclass
class Session:
    """What the tasks of one copy of the service share."""

    client: Client
    observe: bool
    seen: dict[Collection, Listing | Fault | None] = field(default_factory=dict)
    versions: deque[ClusterObject] = field(default_factory=lambda: deque(maxlen=VERSIONS_KEPT))
    """Every version of a set that is not stored yet, as a race may involve a short-lived one."""
    refusals: dict[str, str] = field(default_factory=dict)
    """Why each refused object is refused, by its digest."""
    faults: dict[str, list[Fault]] = field(default_factory=dict)
    """What went wrong in each task's last pass."""
    waiting: list[Dirty] = field(default_factory=list)

    def changed(self) -> None:
        for dirty in self.waiting:
            dirty.mark()

    def note_faults(self, task: str, faults: list[Fault]) -> None:
        before, self.faults[task] = self.faults.get(task, []), faults
        if [*map(str, before)] != [*map(str, faults)]:
            self.changed()


async def repeat(
    session: Session,
    runtime: Runtime,
    one_pass: Callable[[], Awaitable[None]],
    kinds: frozenset[type] | None = None,
) -> None:
    """Run a pass after each change in the cluster or to these kinds, and every few seconds."""
    dirty = Dirty()
    session.waiting.append(dirty)
    try:
        with runtime.cache.listening(
            lambda changes: (
                dirty.mark() if kinds is None or any(c.kind in kinds for c in changes) else None
            )
        ):
            while True:
                with anyio.move_on_after(RETRY_SECONDS):
                    await dirty.take()
                await anyio.sleep(GATHER_SECONDS)
                dirty.clear()
                try:
                    await one_pass()
                except Exception as error:
                    runtime.log.failure("will retry", error)
    finally:
        session.waiting.remove(dirty)


async def follow(session: Session, runtime: Runtime, _name: str, collection: Collection) -> None:
    session.seen[collection] = None
    failures = itertools.count(1)
    try:
        while True:
            began = anyio.current_time()
            try:
                with anyio.move_on_after(RELIST_SECONDS):
                    await _list_and_watch(session, collection)
            except* Fault as errors:
                fault = next(each for each in leaves(errors) if isinstance(each, Fault))
                if anyio.current_time() - began > backoff.LONGEST_SECONDS:
                    failures = itertools.count(1)
                session.seen[collection] = fault
                session.changed()
                await anyio.sleep(backoff.delay(next(failures)))
    finally:
        del session.seen[collection]
        session.changed()


async def _list_and_watch(session: Session, collection: Collection) -> None:
    client = session.client
    # The Machine Config Operator's Deployments are never stored, so they need no container.
    container = await client.container(collection) if collection.stored_as else Container("")
    if container is None:
        what = f"CRD for {collection}" if collection.group else f"namespace {collection.namespace}"
        raise Fault(NOT_INSTALLED, f"the cluster has no {what}")
    found, version = await client.read(collection, container)
    objects = {each.key: each for each in found}
    session.seen[collection] = objects
    session.changed()

    async def probe() -> None:
        while True:
            await anyio.sleep(PROBE_SECONDS)
            await client.read(collection, container, collection.name or "none")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(probe)
        async with aclosing(client.watch(collection, container, version)) as changes:
            async for changed, deleted in changes:
                if deleted:
                    objects.pop(changed.key, None)
                else:
                    objects[changed.key] = changed
                    if collection in sources.SETS:
                        session.versions.append(changed)
                session.changed()
