"""`trueup join`: make this host a node."""

import os
import socket
import subprocess
from functools import partial
from pathlib import Path
from typing import TextIO

import anyio
import click

from trueup.agent import builds, unit
from trueup.cli import options
from trueup.core.domain.paths import AGENT_UNIT
from trueup.core.protocol import joining
from trueup.core.protocol.credentials import Invitation
from trueup.core.runtime import logs
from trueup.core.trust import files


@click.command()
@click.argument("token", required=False, envvar="TRUEUP_TOKEN")
@click.option(
    "--token-file",
    type=click.File(errors="replace"),
    help="Read the token from here, or - for standard input, so that `ps` does not show it.",
)
@click.option("--name", help="The node's name. The default is the hostname.")
@click.option(
    "--host",
    type=click.Choice(["systemd", "sandbox"]),
    default="systemd",
    show_default=True,
    help="systemd also installs and starts the agent's unit; sandbox only enrols the node.",
)
@options.agent_state("The directory in which the agent keeps its credential and state.")
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    help="How many seconds to keep trying if the control plane does not answer.",
)
def command(
    token: str | None,
    token_file: TextIO | None,
    name: str | None,
    host: str,
    state: Path,
    timeout: float,
) -> None:
    """Enrol this host with a token from `trueup token create`. It is safe to run again."""
    if not (token or token_file):
        raise click.UsageError("give a TOKEN or --token-file; `trueup token create` makes one")
    invitation = Invitation.decode(token_file.read() if token_file else token or "")
    if host == "systemd":
        _check_host()
    logs.configure()
    state, name = state.absolute(), name or socket.gethostname().lower()
    # The copy is made first, so that a full disk does not spend a use of the token.
    version = builds.Builds(state).add_running() if host == "systemd" and builds.running() else None
    existing = joining.credential(state)
    credential = anyio.run(partial(joining.join, state, invitation, name, seconds=timeout))
    if existing and existing.seed == credential.seed:
        click.echo(
            f"this host is {existing.name} already, so it keeps its name and labels; "
            f"to take the token's, run `kubectl delete node {existing.name}` and join again"
        )
    else:
        click.echo(f"joined as {credential.name}")
    if host == "sandbox":
        click.echo(f"start it with `trueup agent --host sandbox --state {state}`")
        return
    if version:
        builds.Builds(state).switch(version)
    files.write(unit.PATH, unit.text(state), mode=0o644)
    _systemctl("daemon-reload")
    _systemctl("enable", AGENT_UNIT)
    # Do not wait for the restart: at first boot this runs in a unit that others are ordered after.
    _systemctl("restart", "--no-block", AGENT_UNIT)
    click.echo(f"{AGENT_UNIT} is enabled and started")


def _check_host() -> None:
    """Refuse a host that cannot run the agent, before joining spends one use of the token."""
    if os.geteuid() != 0:
        raise click.ClickException("joining installs a unit, so run it as root")
    if not Path("/run/systemd/system").is_dir():
        raise click.ClickException(
            "this host does not run systemd; to try trueup out, use --host sandbox"
        )


def _systemctl(*words: str) -> None:
    done = subprocess.run(["systemctl", *words], capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(
            f"systemctl {' '.join(words)} failed: {done.stderr.strip()}; fix that and join again"
        )
