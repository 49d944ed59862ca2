"""How commands print. Data goes to standard output, and all else to standard error."""

import json
import re
from collections.abc import Iterable, Sequence

import click
import msgspec
import yaml

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as a block, the way people write it."""


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    # YAML 1.1 readers such as kubectl take these for booleans or numbers; PyYAML does not.
    ambiguous = re.fullmatch(r"[yYnN]|[-+]?[0-9._]+([eE][-+]?[0-9]+)?|0o[0-7]+", text)
    style = "|" if "\n" in text else '"' if ambiguous else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def print_data(data: object, output: str) -> None:
    """Print JSON data or structs as `json` or `yaml`."""
    plain = msgspec.json.decode(msgspec.json.encode(data))
    if output == "json":
        click.echo(json.dumps(plain, indent=2))
    else:
        click.echo(yaml.dump(plain, Dumper=_Dumper, sort_keys=False, width=2**31), nl=False)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print rows in columns, as kubectl does. The first row is the heading."""
    cells = [[one_line("" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("   ".join(map(str.ljust, row, widths)).rstrip())


def warn(message: str) -> None:
    click.echo(f"warning: {one_line(message)}", err=True)


def one_line(text: str) -> str:
    """Text from a node or a manifest, made unable to steer the terminal."""
    return _CONTROL.sub(" ", text)
