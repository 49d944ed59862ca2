"""What `trueup run` and `trueup dev` share: flags, sockets, and a process that stops cleanly."""

import contextlib
import gc
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from urllib.parse import urlsplit

import anyio
import click

from trueup.cli import wiring
from trueup.cli.wiring import Plane
from trueup.runtime import health, logs, tracing
from trueup.runtime.errors import Failure
from trueup.runtime.jetstream.shared import SharedStore

API_PORT = 7443
YOUNG_OBJECTS = 50_000
"""Between collections. At Python's 700, each pass over a large fleet sets off a full one."""

Address = tuple[str, int]


def host_and_port(text: str) -> Address:
    with contextlib.suppress(ValueError):
        url = urlsplit(f"//{text}")
        if url.port is not None and not url.path:
            return url.hostname or "0.0.0.0", url.port
    raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9000")


HEALTH = click.Option(
    ["--health", "health_address"],
    type=host_and_port,
    metavar="HOST:PORT",
    envvar="TRUEUP_HEALTH",
    help="Serve /healthz, /readyz and /metrics here, over plain HTTP.",
)
INSECURE_REGISTRY = click.Option(
    ["--insecure-registry", "insecure_registries"],
    multiple=True,
    metavar="HOST:PORT",
    envvar="TRUEUP_INSECURE_REGISTRY",
    help="A registry to use without TLS. May be repeated.",
)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise Failure(f"cannot listen on {host}:{port}: {cause}; choose another port") from None


def run_until_signalled(
    main: Callable[[], Coroutine[object, object, None]], *, log_level: str = "info"
) -> None:
    async def supervise() -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(main)
                await anext(signals)
                tasks.cancel_scope.cancel()

    logs.configure(log_level)
    # What was imported stays for good, so the collector need not walk it again.
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        anyio.run(supervise, backend_options={"use_uvloop": True})
    finally:
        tracing.flush()


@contextlib.contextmanager
def health_checks(address: Address | None) -> Iterator[list[Callable[[], bool]]]:
    """Ready once the list holds something, and all of that is true."""
    checks: list[Callable[[], bool]] = []
    with contextlib.ExitStack() as stack:
        if address:
            stack.enter_context(
                health.serving(*address, lambda: bool(checks) and all(each() for each in checks))
            )
        yield checks


@contextlib.asynccontextmanager
async def serving(
    names: Iterable[str], plane: Plane, values: Mapping[str, object]
) -> AsyncIterator[SharedStore]:
    """Run services. It is entered once they have all caught up with the store."""
    store = SharedStore(plane.client, replicas=plane.state.site.replicas)
    services = [service for name in names for service in wiring.services(name, plane, values)]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(store.relay)
        async with anyio.create_task_group() as starting:
            for service in services:
                starting.start_soon(tasks.start, service.run, store)
        yield store
        tasks.cancel_scope.cancel()
