"""`trueup agent`. It runs on every node, so it leaves the control plane's modules unimported."""

import contextlib
import signal
from pathlib import Path

import anyio
import click

from trueup.agent import link, start
from trueup.agent.steps import PATIENCE_SECONDS
from trueup.runtime import logs, tracing


@click.command()
@click.option(
    "--host",
    type=click.Choice(["systemd", "sandbox"]),
    required=True,
    help="systemd changes this machine; sandbox changes only the directory STATE/root.",
)
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    default="/var/lib/trueup",
    show_default=True,
    help="The directory that was given to `trueup join`.",
)
@click.option(
    "--rollback-after",
    type=click.FloatRange(1),
    default=PATIENCE_SECONDS,
    show_default=True,
    metavar="SECONDS",
    envvar="TRUEUP_ROLLBACK_AFTER",
    help="Undo a change if the control plane is out of reach for this long after it.",
)
@click.option(
    "--insecure-registry",
    "insecure_registries",
    multiple=True,
    metavar="HOST:PORT",
    envvar="TRUEUP_INSECURE_REGISTRY",
    help="A registry to use without TLS. May be repeated.",
)
@click.option(
    "--health",
    metavar="HOST:PORT",
    envvar="TRUEUP_HEALTH",
    help="Serve /healthz, /readyz and /metrics here, over plain HTTP.",
)
def command(
    host: str,
    state: Path,
    rollback_after: float,
    insecure_registries: tuple[str, ...],
    health: str | None,
) -> None:
    """Keep this node true to its target. Enrol it first, with `trueup join`."""
    run = start.run_systemd if host == "systemd" else start.run_sandbox
    state = state.absolute()

    async def serve() -> None:
        async with link.connect(state) as control:
            with _health_checks(health, control):
                await run(control.name, state, control, insecure_registries, rollback_after)

    async def supervise() -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(serve)
                await anext(signals)
                tasks.cancel_scope.cancel()

    logs.configure()
    try:
        anyio.run(supervise)
    finally:
        tracing.flush()


def _health_checks(
    address: str | None, control: link.Link
) -> contextlib.AbstractContextManager[object]:
    if not address:
        return contextlib.nullcontext()
    from trueup.cli.wiring._process import host_and_port
    from trueup.runtime import health

    return health.serving(*host_and_port(address), lambda: control.connected)
