"""A service is a declaration: what it reads, what it writes, and the tasks that do so."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime

import anyio
from anyio.abc import TaskStatus

from trueup.core.runtime import backoff, metrics, transactions
from trueup.core.runtime.bus import Connection
from trueup.core.runtime.cache import Cache
from trueup.core.runtime.errors import Expired, Unavailable
from trueup.core.runtime.keyring import Keyring
from trueup.core.runtime.logs import Log
from trueup.core.runtime.revisions import Revisions
from trueup.core.runtime.runtime import Clock, Runtime
from trueup.core.runtime.store import Store
from trueup.core.runtime.tracing import Tracer
from trueup_schemas.base import Record
from trueup_schemas.core import Secret
from trueup_schemas.history import Transaction

Task = Callable[[Runtime], Coroutine[object, object, None]]
"""A Controller, a Worker, or any coroutine function. It starts once the cache has caught up."""


def utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Service:
    name: str
    reads: tuple[type[Record], ...]
    writes: tuple[type[Record], ...]
    """NATS lets its credential write these kinds, and no others."""
    tasks: tuple[Task, ...]
    connections: tuple[Connection, ...] = ()
    """The service is ready only while these are up."""
    for_users: bool = False
    """Its writes are users' own, as the API's are, so `ownership` does not limit them."""
    opens_secrets: bool = False
    """It needs the values of the Secrets that it reads, and not just to know when they change."""
    sharded: bool = False
    """Its copies divide the work between them, by `Runtime.sharding`."""

    @property
    def needs_keyring(self) -> bool:
        return self.opens_secrets or Secret in self.writes

    def has_connections(self) -> bool:
        return all(connection.is_up() for connection in self.connections)

    async def run(
        self,
        store: Store,
        now: Clock = utc_now,
        *,
        tracer: Tracer | None = None,
        keyring: Keyring | None = None,
        connected: Callable[[], bool] = lambda: True,
        task_status: TaskStatus[Runtime] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Run until cancelled. If the store is replaced, the tasks start again from nothing.

        `connected` tells whether the store is in reach, for the metric of readiness.
        """
        log, tracer = Log(self.name), tracer or Tracer(self.name)
        writes = frozenset(self.writes)
        keyring = keyring if self.needs_keyring else None
        ready = metrics.READY.labels(self.name)
        async for _ in backoff.Attempts():
            try:
                cache = Cache(self.name, self.reads + self.writes, keyring)
                epoch = await store.prepare()
                runtime = Runtime(
                    self.name,
                    writes,
                    self.for_users,
                    store,
                    epoch,
                    cache,
                    tracer,
                    now,
                    log,
                    Revisions(store.revision),
                )
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(cache.follow, store)
                    if Transaction in writes:
                        tasks.start_soon(transactions.roll_back_abandoned, store, cache.gate)
                    await cache.changed.wait()
                    for task in self.tasks:
                        tasks.start_soon(task, runtime)
                    for connection in self.connections:
                        await connection.opened()
                    # Other copies give up a part of their work as soon as this one greets them.
                    if self.sharded:
                        tasks.start_soon(runtime.sharding.follow, store, self.name)
                    ready.set_function(lambda: connected() and self.has_connections())
                    task_status.started(runtime)
                    task_status = anyio.TASK_STATUS_IGNORED
            except* (Expired, Unavailable) as errors:
                log.warning("starting again", cause=str(errors.exceptions[0]))
            finally:
                ready.set_function(lambda: False)
