"""`trueup dev`: NATS, every service and some sandbox nodes, on loopback, from one command."""

import contextlib
import re
import resource
import shlex
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import click

from trueup.api.dashboard import pages
from trueup.cli import daemon, options, serving, wiring
from trueup.cli.local_fleet import nats_process, sandboxes
from trueup.cli.local_fleet.nats_process import HOST
from trueup.core.domain.failure import Failure
from trueup.core.domain.wording import counted
from trueup.core.trust import files, init, nats_server, service_keys
from trueup.core.trust.state import Site, StateFolder

DEFAULT_NODES = "worker=3,master=1"
MAX_NODES = 5000


def _roles(nodes: str) -> dict[str, list[str]]:
    """Parse `--nodes` into the names of the nodes that have each role."""
    roles: dict[str, list[str]] = {}
    for part in filter(None, nodes.split(",")):
        found = re.fullmatch(r"([a-z0-9](?:[a-z0-9-]{0,50}[a-z0-9])?)=([0-9]{1,9})", part.strip())
        if not found or found[1] in roles or int(found[2]) > MAX_NODES:
            raise click.BadParameter(
                f"{part!r} is not ROLE=COUNT with a new lower-case role and at most {MAX_NODES} "
                f"nodes, as in {DEFAULT_NODES}",
                param_hint="--nodes",
            )
        roles[found[1]] = [f"{found[1]}-{index}" for index in range(int(found[2]))]
    return roles


@click.command()
@click.option(
    "--state",
    type=options.FOLDER,
    default=".trueup",
    show_default=True,
    help="The directory for all data. Reuse it to resume the same fleet.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=serving.API_PORT,
    show_default=True,
    help="The API's port; 0 picks a free one.",
)
@click.option(
    "--nodes",
    metavar="ROLE=COUNT,...",
    help=f"The sandbox nodes to run. The default is the last run's, or {DEFAULT_NODES}.",
)
def command(state: Path, port: int, nodes: str | None, **values: Any) -> None:
    """Run a control plane and sandbox nodes on this machine.

    A sandbox node is a real agent that changes only a directory, so it is safe to try things on.
    """
    StateFolder(state).check_not_restoring()
    remembered = StateFolder(state).dev_nodes
    if nodes is None:
        nodes = remembered.read_text() if remembered.exists() else DEFAULT_NODES
    roles, program = _roles(nodes), nats_server.require()
    with contextlib.suppress(ValueError, OSError):  # Each node holds a few descriptors.
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with nats_process.locked(state) as lock, contextlib.ExitStack() as stack:
        last_api, last_nats = _last_ports(StateFolder(state))
        listener = stack.enter_context(_listen(port, last_api))
        nats_port = stack.enter_context(nats_process.reserved_port(last_nats))
        site = Site(
            api=f"https://{HOST}:{listener.getsockname()[1]}", nats=(f"tls://{HOST}:{nats_port}",)
        )
        directory = init.create_state(state, site, program)
        files.write(remembered, nodes)

        async def main() -> None:
            async with nats_process.running(program, directory.nats, nats_port, lock):
                await _serve(directory, listener, roles, values)

        serving.run(main, log_level="warning")


_service_options = {
    option.name: option for name in wiring.names() for option in wiring.options(name)
}
command.params += [daemon.INSECURE_REGISTRY, daemon.HEALTH, *_service_options.values()]


def _last_ports(state: StateFolder) -> tuple[int, int]:
    """Reusing the last run's ports keeps copies of the kubeconfig, and other agents, working."""
    if not state.site_file.exists():
        return 0, 0
    api, nats = urlsplit(state.site.api), urlsplit(state.site.nats[0])
    if {api.hostname, nats.hostname} != {HOST} or len(state.site.nats) > 1:
        raise Failure(
            f"{state.path} belongs to the fleet at {state.site.api}; give dev another --state"
        )
    return api.port or 0, nats.port or 0


def _listen(port: int, last: int) -> socket.socket:
    with contextlib.suppress(Failure):
        return serving.listen(HOST, port or last)
    return serving.listen(HOST, port)


async def _serve(
    state: StateFolder, listener: socket.socket, roles: dict[str, list[str]], values: dict[str, Any]
) -> None:
    declared = [service for name in wiring.names() for service in wiring.declared(name)]
    keys = service_keys.issue(state, "dev", declared)
    async with (
        serving.service_context(state, keys, lambda: listener, values) as (context, checks),
        serving.services(wiring.names(), context, values) as (store, connected),
        anyio.create_task_group() as tasks,
    ):
        await tasks.start(sandboxes.run_local_nodes, context, store, roles)
        checks.append(connected)
        nodes = counted(sum(map(len, roles.values())), "sandbox node")
        click.echo(f"trueup is ready at {state.site.api}, with {nodes}")
        click.echo(f"  export KUBECONFIG={shlex.quote(str(state.kubeconfig))}")
        viewer = state.users.find("viewer")
        token = viewer.token if viewer and viewer.record.role == "viewer" else ""
        click.echo(f"  dashboard: {pages.address(state.site.api, token)}")
        await anyio.sleep_forever()
