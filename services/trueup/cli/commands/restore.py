"""`trueup restore`: recreate a state directory and a store from a backup."""

import shutil
from pathlib import Path

import anyio
import click

from trueup.cli import options, wiring
from trueup.cli.local_fleet import nats_process
from trueup.core.backup import archive
from trueup.core.backup.archive import Backup
from trueup.core.domain.failure import Failure
from trueup.core.runtime import backoff, bus, logs
from trueup.core.runtime.errors import Unavailable
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.trust import files, init, nats_server
from trueup.core.trust.state import StateFolder


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.state("The directory to create. It must not hold a control plane already.")
@click.option(
    "--nats",
    multiple=True,
    metavar="URL",
    help="Write the keys, and then wait for you to start NATS at this URL. "
    "To restore a NATS cluster, give it once for each server.",
)
@options.passphrase("The passphrase of an encrypted backup.")
def command(file: Path, state: Path, nats: tuple[str, ...], passphrase: bytes) -> None:
    """Restore a control plane from a backup.

    Its nodes reconnect without joining again or rebooting.
    """
    backup, directory = archive.unpack(file, passphrase), StateFolder(state.absolute())
    archive.check_format(file, backup.header.store_format)
    program = nats_server.find() if nats else nats_server.require()
    logs.configure("warning")
    with nats_process.locked(state) as lock:
        _check_destination(directory, backup, own_nats=not nats)
        files.write(directory.restoring, f"{file.absolute()}\n")
        for name, data in backup.files.items():
            files.write(directory.path / name, data)
        wiring.save_keys(init.create_state(directory.path, backup.site, program))
        if program and not nats:
            anyio.run(_load_locally, backup, directory, program, lock)
        else:
            click.echo(f"waiting for NATS; start it from {directory.nats}, and no service yet")
            anyio.run(_load, backup, directory, nats)
        directory.restoring.unlink()
        files.sync_folder(directory.path)
    click.echo(
        f"restored {len(backup.records)} records as of {backup.header.time:%Y-%m-%d %H:%M:%S} UTC "
        f"into {state}"
    )


def _check_destination(state: StateFolder, backup: Backup, *, own_nats: bool) -> None:
    if own_nats and backup.site.replicas > 1:
        raise Failure("this backup is of a NATS cluster; name its servers with --nats")
    used = any(path.exists() for path in (state.site_file, state.trust, state.nats))
    if used and not state.restoring.exists():
        raise Failure(f"{state.path} already holds a control plane; restore into a new directory")


async def _load_locally(
    backup: Backup, state: StateFolder, program: nats_server.Program, lock: int
) -> None:
    shutil.rmtree(state.nats / "data", ignore_errors=True)  # An earlier try may have left it.
    with nats_process.reserved_port() as port:
        async with nats_process.running(program, state.nats, port, lock):
            await _load(backup, state, (f"tls://{nats_process.HOST}:{port}",))


async def _load(backup: Backup, state: StateFolder, servers: tuple[str, ...]) -> None:
    async with bus.connect(state.bus("store", servers), "restore") as client:
        store = JetStreamStore(client, replicas=state.site.replicas)
        # A new cluster accepts connections before it has a leader.
        async for _ in backoff.Attempts():
            try:
                await store.prepare()
                break
            except Unavailable as error:
                logs.Log("restore").failure("waiting for JetStream", error)
        await archive.load(backup, store)
