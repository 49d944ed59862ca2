"""`trueup timeline`: who wrote what, when, and because of what."""

from collections.abc import Iterator
from datetime import datetime

import click
import msgspec

from trueup.cli import history_text, options
from trueup.cli.client import completing
from trueup.cli.client.addresses import ONE_OBJECT_DEFAULT, kind_named, one_object
from trueup.cli.client.connection import Connect, uses_api
from trueup.cli.printing import print_data, print_table
from trueup_schemas.timelines import Revision, Timeline, Write

FIELDS_NAMED = 2
PATH_WIDTH = 30
"""A longer path is shown by its last three parts; `-o yaml` has it whole."""


@click.command()
@click.argument("words", nargs=-1, metavar="[KIND/NAME]", shell_complete=completing.one_object)
@click.option("--only", metavar="KIND,...", help="Show only the writes to these kinds.")
@history_text.range_options
@options.namespace(ONE_OBJECT_DEFAULT)
@options.output()
@uses_api
def command(
    words: tuple[str, ...],
    only: str | None,
    since: str | None,
    limit: int | None,
    namespace: str | None,
    output: str | None,
    connect: Connect,
) -> None:
    """Show who wrote what, when, and because of what.

    It shows the writes to an object and to related objects. With no name, it shows all writes.
    """
    query = history_text.query(since, limit)
    kinds = ",".join(kind_named(word).__name__ for word in only.split(",")) if only else ""
    with connect() as client:

        def ask(**more: str) -> Timeline:
            answer = client.request("GET", "/trueup/v1/timeline", query=query | more)
            return msgspec.convert(answer, Timeline)

        if words:
            query |= one_object(words, namespace, client.namespace)
        timeline = ask(only=kinds)
        # An object may have a history, and yet no writes to the kinds that were asked for.
        if words and not timeline.writes and not (kinds and ask(limit="1").writes):
            raise click.ClickException(
                f"history has no writes to {query['kind']} {query['key']}; "
                "check the name, -n and --since, or they may be too old to be kept"
            )
    if output:
        print_data(timeline, output)
        return
    print_table([("TIME", "REV", "WRITER", "WRITE", "BECAUSE OF", "DETAIL"), *_rows(timeline)])
    for race in timeline.races:
        click.echo()
        history_text.print_race(race)
    history_text.note_more(timeline.more, "writes")


def _rows(timeline: Timeline) -> Iterator[tuple[object, ...]]:
    racing = {write.span_id for race in timeline.races for write in (race.stale, race.rival)}
    day = datetime.now().astimezone().date()
    width = 11 if any(write.time.astimezone().date() != day for write in timeline.writes) else 0
    for write in timeline.writes:
        previous, day = day, write.time.astimezone().date()
        yield (
            ("" if day == previous else f"{day} ").rjust(width) + history_text.clock(write),
            write.revision or "-",
            write.writer,
            f"{write.outcome.lower()} {write}",
            _at(write.cause) if write.cause else "",
            ("RACE " if write.span_id in racing else "") + _detail(write),
        )


def _detail(write: Write) -> str:
    parts = [f"{name}={value}" for name, value in write.states.items()]
    if write.outcome == "Created":
        parts += [f"from {_at(source)}" for source in write.made_from[:1] if source != write.cause]
    else:
        parts += map(_short, write.fields[:FIELDS_NAMED])
        if len(write.fields) > FIELDS_NAMED:
            parts.append(f"{len(write.fields) - FIELDS_NAMED} more")
    return ", ".join(parts)


def _short(path: str) -> str:
    parts = path.split(".")
    return path if len(path) <= PATH_WIDTH or len(parts) <= 3 else f"...{'.'.join(parts[-3:])}"


def _at(revision: Revision) -> str:
    return f"{revision}@{revision.revision}"
