"""`trueup backup`: save a control plane's store and keys in one file."""

import os
from pathlib import Path

import click

from trueup.cli import options
from trueup.cli.client.connection import Connect, uses_api
from trueup.core.backup import archive, encryption
from trueup.core.trust import files
from trueup_schemas.history import StoreInfo


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@options.passphrase("Encrypt the backup with a passphrase.")
@uses_api
def command(file: Path, passphrase: bytes, connect: Connect) -> None:
    """Save a running control plane's store and keys to FILE.

    Unless FILE is encrypted, whoever has it can become root on every node.
    """
    writable = file.parent.is_dir() and os.access(file.parent, os.W_OK)
    if not writable or (file.exists() and not file.is_file()):
        raise click.BadParameter(
            "must be a regular file, in a folder that exists and that you may write to",
            param_hint="FILE",
        )
    if archive.holds_other_data(file):
        raise click.BadParameter(
            f"{file} already exists and is not a backup; remove it, or give another name",
            param_hint="FILE",
        )
    # An earlier backup of the same name is replaced only by one that has been read back whole.
    with connect() as client, files.replacing(file) as draft:
        with client.stream(
            "GET", archive.ROUTE, query={"format": str(StoreInfo.FORMAT)}
        ) as response:
            pieces = response.iter_bytes()
            draft.writelines(encryption.encrypt(pieces, passphrase) if passphrase else pieces)
        draft.flush()
        backup = archive.unpack(Path(draft.name), passphrase)
    click.echo(
        f"{file} holds the keys and {len(backup.records)} records"
        + ", encrypted" * bool(passphrase)
    )
