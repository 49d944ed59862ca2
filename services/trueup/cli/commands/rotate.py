"""`trueup rotate`: add new keys to a fleet, and later drop the old ones."""

import contextlib
import os
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import click
import msgspec

from trueup.cli import options, wiring
from trueup.core.domain.failure import Failure
from trueup.core.domain.wording import listed
from trueup.core.runtime import bus, logs
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.runtime.service import utc_now
from trueup.core.runtime.store import Entry
from trueup.core.runtime.transactions import read_whole
from trueup.core.trust import accounts, files, init, nats_server, rotation
from trueup.core.trust.fleet_keys import FleetKeys
from trueup.core.trust.rotation import Straggler
from trueup.core.trust.state import StateFolder

CONNECT_SECONDS = 5

_RESTART = "restart NATS and every service"


@click.command()
@options.state("The directory that `trueup init` made.")
@click.option("--status", is_flag=True, help="Only show what is still on the old keys.")
@click.option("--drop", is_flag=True, help="Stop trusting the old keys, if nothing is on them.")
@click.option(
    "--force",
    is_flag=True,
    help="With --drop, cut off the nodes and tokens that still use the old keys.",
)
@click.option(
    "--nats",
    multiple=True,
    metavar="URL",
    envvar="TRUEUP_NATS",
    help="The NATS URL for this command, if it differs from the nodes' URL. May be repeated.",
)
def command(state: Path, status: bool, drop: bool, force: bool, nats: tuple[str, ...]) -> None:
    """Replace the CA, the NATS signing keys and the key for Secrets.

    The first run makes new keys, and nodes then move to them by themselves. Later runs show what is
    still on the old keys, which are trusted until you give --drop.
    """
    if (status and drop) or (force and not drop):
        raise click.UsageError("give --status, --drop, --drop with --force, or none of them")
    logs.configure("error")  # Each failed attempt to connect is a warning.
    directory = StateFolder.open(state)
    keys = directory.keys
    if status:
        _show(directory, nats)
    elif drop:
        _drop(directory, nats, force=force)
    elif keys.retiring:
        if not _is_written(directory):
            _write(directory, keys)
        _show(directory, nats)
    else:
        _write(directory, keys.rotated(utc_now()))
        click.echo(f"made the keys of generation {keys.generation + 1}; the old ones stay trusted")
        click.echo(f"Next, {_RESTART}, and then run `trueup rotate --status`.")


def _show(state: StateFolder, servers: tuple[str, ...]) -> None:
    left, generation = anyio.run(_stragglers, state, servers), state.keys.generation
    old = "; the old ones are still trusted" if state.keys.retiring else ", and no others work"
    click.echo(f"the keys are of generation {generation}{old}")
    for each in left:
        click.echo(f"{each.kind}/{each.name} is on the old keys: {each.why}")
    if state.keys.retiring and not left:
        click.echo(f"nothing is on the old keys, but for kubeconfigs that lack {state.authority}")
        click.echo("Next, update those, and run `trueup rotate --drop`.")


def _drop(state: StateFolder, servers: tuple[str, ...], *, force: bool) -> None:
    if not state.keys.retiring:
        if _is_written(state):
            raise Failure("there are no old keys to drop; `trueup rotate` begins a rotation")
        _write(state, state.keys)
    else:
        left = anyio.run(_stragglers, state, servers)
        if secrets := [each.name for each in left if each.kind == "secret"]:
            raise Failure(
                f"the Secret {listed(secrets)} would be lost, as it still has the old key; "
                "start the api service, and try again"
            )
        names = listed([f"{each.kind}/{each.name}" for each in left]) if left else ""
        if names and not force:
            raise Failure(
                f"the old keys are still used by {names}; see `trueup rotate --status`, "
                "or give --force to cut them off"
            )
        _write(state, state.keys.without_old())
        if names:
            click.echo(f"this cuts off {names}")
    click.echo(f"dropped the old keys; they work until you {_RESTART}")


def _write(state: StateFolder, keys: FleetKeys) -> None:
    if state.keys_file.stat().st_uid != os.geteuid():
        raise Failure(f"run this as the owner of {state.path}, or the services could not read it")
    program = nats_server.find()
    files.write(state.keys_file, msgspec.json.encode(keys))
    for unused in state.trust.glob("*.creds"):  # The first release's services shared these.
        unused.unlink()
    wiring.save_keys(StateFolder(state.path))
    init.create_state(state.path, state.site, program)


def _is_written(state: StateFolder) -> bool:
    """Whether the last step of a rotation finished. nats.conf is the last key file it writes."""
    keys = state.keys
    operator = accounts.operator_jwt(keys.operator, keys.account("system"))
    return operator in (state.nats / "nats.conf").read_text()


async def _stragglers(state: StateFolder, servers: tuple[str, ...]) -> list[Straggler]:
    address = state.bus("store", servers)
    with anyio.move_on_after(CONNECT_SECONDS) as connecting:
        async with bus.connect(address, "rotate") as client:
            connecting.deadline = float("inf")
            entries: list[Entry] = []
            await read_whole(JetStreamStore(client), entries.extend)
            return list(rotation.stragglers(entries, state.keys, utc_now()))
    for server in address.servers:
        if await _listens(server):
            raise Failure(
                f"NATS at {server} is up, but not with the present keys; {_RESTART}, and try "
                "again. If you have done so, TRUEUP_LOG_LEVEL=warning shows what fails"
            )
    raise Failure(
        f"cannot reach NATS at {listed(address.servers)}; start it, or give its URL with --nats"
    )


async def _listens(server: str) -> bool:
    with anyio.move_on_after(1), contextlib.suppress(OSError, ValueError):
        url = urlsplit(server if "//" in server else f"//{server}")
        async with await anyio.connect_tcp(url.hostname or "", url.port or 4222):
            return True
    return False
