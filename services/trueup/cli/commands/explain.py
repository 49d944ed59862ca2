"""`trueup explain`: what an object waits for, since when, and what would unblock it."""

from datetime import UTC, datetime

import click
import msgspec

from trueup.cli import options
from trueup.cli.client import completing
from trueup.cli.client.addresses import ONE_OBJECT_DEFAULT, one_object
from trueup.cli.client.connection import Connect, uses_api
from trueup.cli.printing import one_line, print_data
from trueup_schemas.explanations import Cause, Explanation


@click.command()
@click.argument(
    "words", nargs=-1, required=True, metavar="KIND/NAME", shell_complete=completing.one_object
)
@options.namespace(ONE_OBJECT_DEFAULT)
@options.output()
@uses_api
def command(
    words: tuple[str, ...], namespace: str | None, output: str | None, connect: Connect
) -> None:
    """Say what an object waits for, and how to unblock it.

    The object may be a pool, node, MachineOSConfig, MachineOSBuild, MachineSet or Machine.
    """
    with connect() as client:
        query = one_object(words, namespace, client.namespace)
        answer = client.request("GET", "/trueup/v1/explain", query=query)
    if output:
        print_data(answer, output)
        return
    explanation = msgspec.convert(answer, Explanation)
    click.echo(one_line(explanation.summary))
    for cause in explanation.causes:
        click.echo("\n".join(map(one_line, ["", *_lines(cause)])))
    if explanation.omitted:
        click.echo(f"\n{explanation.omitted} more; `trueup get nodes` lists every node.")


def _lines(cause: Cause) -> list[str]:
    first, *rest = cause.message.splitlines() or [""]
    lines = [f"{cause.reason}: {first}", *(f"  | {line}" for line in (*rest, *cause.log))]
    if cause.since:
        lines.append(
            f"  Since {cause.since.astimezone():%Y-%m-%d %H:%M:%S %Z} ({_age(cause.since)})."
        )
    if cause.advice:
        lines.append(f"  {cause.advice}")
    return [*lines, f"  $ {cause.command}"] if cause.command else lines


def _age(since: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - since).total_seconds()))
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"{seconds // size}{unit} ago"
