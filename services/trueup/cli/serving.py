"""Runs services in this process, for `trueup run` and `trueup dev`."""

import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial
from typing import Any

import anyio

from trueup.cli import daemon, garbage, wiring
from trueup.cli.wiring import ServiceContext
from trueup.core.domain.failure import Failure
from trueup.core.runtime import bus
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.runtime.jetstream.shared import SharedStore
from trueup.core.runtime.store import Store
from trueup.core.trust.service_keys import ServiceKeys
from trueup.core.trust.state import StateFolder
from trueup_schemas.history import StoreInfo

API_PORT = 7443


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise Failure(f"cannot listen on {host}:{port}: {cause}; choose another port") from None


def run(main: daemon.Main, *, log_level: str = "info") -> None:
    garbage.collect_rarely()
    daemon.run_until_signalled(main, log_level=log_level, uvloop=True)


@contextlib.asynccontextmanager
async def service_context(
    state: StateFolder,
    keys: ServiceKeys,
    listener: Callable[[], socket.socket],
    values: Mapping[str, Any],
) -> AsyncIterator[tuple[ServiceContext, list[Callable[[], bool]]]]:
    """Serve health checks and connect to NATS. `values` holds the command's flags."""
    address = keys.bus(values.get("nats", ()))
    async with contextlib.AsyncExitStack() as stack:
        checks = stack.enter_context(daemon.health_checks(values["health_address"]))
        context = ServiceContext(
            state=state,
            keys=keys,
            client=await stack.enter_async_context(bus.connect(address, keys.name)),
            servers=address.servers,
            listener=lambda: stack.enter_context(listener()),
            insecure_registries=values["insecure_registries"],
            resources=stack,
            dev=keys.name == "dev",
        )
        yield context, checks


@contextlib.asynccontextmanager
async def services(
    names: Iterable[str], context: ServiceContext, values: Mapping[str, object]
) -> AsyncIterator[tuple[Store, Callable[[], bool]]]:
    """Run services. Once all are ready, yield the store and a check that all are connected."""
    built = [service for name in names for service in wiring.services(name, context, values)]
    kind = SharedStore if len(built) > 1 else JetStreamStore
    sets_up = any(StoreInfo in service.writes for service in built)
    store = kind(context.client, replicas=context.keys.site.replicas, sets_up=sets_up)

    def connected() -> bool:
        return context.client.is_connected

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bus.guard, context.client)
        if isinstance(store, SharedStore):
            tasks.start_soon(store.relay)
        async with anyio.create_task_group() as starting:
            for service in built:
                run = partial(service.run, keyring=context.keys.keyring, connected=connected)
                starting.start_soon(tasks.start, run, store)
        yield store, lambda: connected() and all(service.has_connections() for service in built)
        tasks.cancel_scope.cancel()
