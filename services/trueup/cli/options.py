"""Options that mean the same in every command. The kubeconfig's are in `client/connection.py`."""

import json
import unicodedata
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import click

from trueup.cli.client.kustomize import Kustomization
from trueup.core.domain.paths import AGENT_STATE
from trueup_schemas import durations

_Command = TypeVar("_Command", bound=Callable[..., Any])
_DAY_SECONDS = 86400
_MAX_DAYS = 999_999
_MAX_PASSPHRASE_FILE_BYTES = 2**16

FOLDER = click.Path(file_okay=False, path_type=Path)

recursive = click.option("-R", "--recursive", is_flag=True, help="Also read subfolders.")
dry_run = click.option(
    "--dry-run", is_flag=True, help="Have the server check the change, but store nothing."
)
show_private = click.option(
    "--show-private", is_flag=True, help="Also diff files that are not world-readable."
)
prune_selector = click.option(
    "-l", "--selector", help="The labels of the objects that --prune may delete, such as app=os."
)


def files(*, required: bool = True) -> Callable[[_Command], _Command]:
    """Add -f and -k. The command gets both in `files`."""

    def note(context: click.Context, _: click.Parameter, folders: tuple[Path, ...]) -> None:
        context.meta["kustomizations"] = tuple(map(Kustomization, folders))

    def gather(context: click.Context, option: click.Parameter, paths: tuple[Path, ...]) -> object:
        sources = (*paths, *context.meta.get("kustomizations", ()))
        if required and not sources and not context.resilient_parsing:
            raise click.MissingParameter("Give -f FILE_OR_DIR or -k DIR.", context, option)
        return sources

    filename = click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        callback=gather,
        metavar="FILE_OR_DIR",
        type=click.Path(exists=True, allow_dash=True, path_type=Path),
        help="Manifests: a file, a folder, or - for standard input. May be repeated.",
    )
    kustomize = click.option(
        "-k",
        "--kustomize",
        multiple=True,
        is_eager=True,
        expose_value=False,
        callback=note,
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="A folder with a kustomization, which kubectl builds. May be repeated.",
    )
    return lambda command: filename(kustomize(command))


def output(*more: str, default: str | None = None) -> Callable[[_Command], _Command]:
    return click.option(
        "-o",
        "--output",
        type=click.Choice(["json", "yaml", *more]),
        default=default,
        show_default=True,
        help="The output format.",
    )


def namespace(default: str = "the context's") -> Callable[[_Command], _Command]:
    return click.option("-n", "--namespace", help=f"The namespace. The default is {default}.")


def state(meaning: str) -> Callable[[_Command], _Command]:
    return click.option("--state", required=True, type=FOLDER, envvar="TRUEUP_STATE", help=meaning)


def passphrase(meaning: str) -> Callable[[_Command], _Command]:
    def read(_: click.Context, option: click.Parameter, file: BinaryIO | None) -> bytes:
        """Normalise the passphrase, so that its file's encoding and line ending do not matter."""
        if not file:
            return b""
        data = file.readline() if file.isatty() else file.read(_MAX_PASSPHRASE_FILE_BYTES + 1)
        if len(data) > _MAX_PASSPHRASE_FILE_BYTES:
            raise click.BadParameter("it is over 64 KiB; give a file of one line", param=option)
        try:
            text = unicodedata.normalize("NFC", data.decode(json.detect_encoding(data)))
            line = "".join(text.splitlines()[:1]).strip().encode()
        except UnicodeError:
            raise click.BadParameter("it is not text; save it as UTF-8", param=option) from None
        if not line:
            raise click.BadParameter("its first line is empty", param=option)
        return line

    return click.option(
        "--passphrase-file",
        "passphrase",
        type=click.File("rb"),
        callback=read,
        envvar="TRUEUP_PASSPHRASE_FILE",
        help=f"{meaning} It is this file's first line; - is standard input.",
    )


def agent_state(meaning: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--state", type=FOLDER, default=AGENT_STATE, show_default=True, help=meaning
    )


def duration(text: str, flag: str) -> timedelta:
    seconds = durations.seconds(text, durations.UNITS | {"d": _DAY_SECONDS})
    if seconds and 1 <= seconds <= _MAX_DAYS * _DAY_SECONDS:
        return timedelta(seconds=seconds)
    raise click.BadParameter(f"{text!r} is not a time such as 30s, 10m, 2h or 7d", param_hint=flag)
