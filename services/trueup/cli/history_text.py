"""The options and the output that `trueup history`, `races` and `timeline` share."""

from collections.abc import Callable

import click

from trueup.cli import options
from trueup.cli.printing import one_line
from trueup_schemas.timelines import Race, Write

LIMIT = 200


def range_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--since` and `--limit`, whose values the command passes to `query`."""
    since = click.option("--since", metavar="AGE", help="How far back to look, such as 30s or 2h.")
    limit = click.option(
        "--limit",
        type=click.IntRange(min=1),
        help=f"How many of the newest to show.  [default: {LIMIT}]",
    )
    return since(limit(command))


def query(since: str | None, limit: int | None) -> dict[str, str]:
    asked = {"limit": str(limit)} if limit else {}
    if since is not None:
        asked["sinceSeconds"] = f"{options.duration(since, '--since').total_seconds():.0f}"
    return asked


def clock(write: Write) -> str:
    return write.time.astimezone().time().isoformat("seconds" if write.mirrored else "milliseconds")


def print_race(race: Race) -> None:
    name = {"StaleRead": "stale read", "FreshRead": "fresh read", "LostWrite": "lost write"}
    lines = [
        f"{race.time.astimezone():%Y-%m-%d %H:%M:%S}  {name[race.name]} of {race.over}: "
        f"{race.stale.writer} and {race.rival.writer}, {race.gap}"
        + ("" if race.matters else " (harmless)"),
        f"  {race.consequence}",
    ]
    if race.advice:
        lines += [f"  {race.advice}", f"  $ {race.command}"]
    width = max(len(race.stale.writer), len(race.rival.writer))
    writes = (race.rival, race.stale) if race.fresh else (race.stale, race.rival)
    for write in sorted(writes, key=lambda write: write.time):
        trace = write.trace_id and f"trace {write.trace_id}"
        where = write.link or trace or f"{write.outcome.lower()} {write}"
        lines.append(f"  {clock(write)}  {write.writer:{width}}  {where}")
    click.echo("\n".join(map(one_line, lines)))


def note_more(more: bool, what: str) -> None:
    if more:
        click.echo(f"There are older {what}; raise --limit to see them.", err=True)
