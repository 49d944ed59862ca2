"""Writes and reads the file of a saved plan."""

from collections.abc import Sequence
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from trueup.cli.printing import warn
from trueup.core.domain.wording import listed
from trueup.core.trust import files
from trueup_schemas.plans import MAX_CHANGE_BYTES, ChangeRequest, Edit, Plan, SavedChange

MAX_BYTES = 4 * MAX_CHANGE_BYTES
"""Besides its edits, a plan holds their diffs."""


def check_destination(path: Path) -> None:
    """Refuse to overwrite anything but a plan, as a mistyped `--out *.yaml` would."""
    if not path.parent.is_dir():
        raise click.ClickException(f"there is no folder {path.parent}")
    if path.exists() and path.stat().st_size and _saved_in(path) is None:
        raise click.ClickException(f"{path} holds something other than a plan; choose another file")


def write(path: Path, plan: Plan) -> None:
    assert plan.saved
    files.write(path, msgspec.json.format(msgspec.json.encode(plan)) + b"\n")
    click.echo(f"saved to {path}, with the changed manifests in full", err=True)
    if plan.saved.secrets:
        warn(f"{path} holds no Secret's data, so give {_names(plan.saved.secrets)} again with -f")


def read(path: Path) -> SavedChange:
    if (saved := _saved_in(path)) is None:
        raise click.ClickException(f"{path} is damaged, or is not from `trueup plan --out`")
    return saved


def request(saved: SavedChange, given: Sequence[Edit] = ()) -> ChangeRequest:
    """Of the `given` edits, only those of the plan's Secrets are used."""
    by_name = {replace(edit, manifest=None): edit for edit in given}
    if missing := [secret for secret in saved.secrets if secret not in by_name]:
        raise click.ClickException(f"a plan holds no Secret's data; give {_names(missing)} with -f")
    edits = (*(by_name[secret] for secret in saved.secrets), *saved.edits)
    return ChangeRequest(edits=edits, undo=saved.undo, basis=saved.basis)


def _saved_in(path: Path) -> SavedChange | None:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES)
    try:
        return msgspec.json.decode(data.decode("utf-8-sig"), type=Plan).saved
    except (ValueError, RecursionError):
        return None


def _names(secrets: Sequence[Edit]) -> str:
    return listed([f"Secret {secret.namespace}/{secret.name}" for secret in secrets])
