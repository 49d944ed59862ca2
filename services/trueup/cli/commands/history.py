"""`trueup history`: the numbered changes that people and tools have made."""

import click
import msgspec

from trueup.cli import change_text, history_text, options
from trueup.cli.client import completing
from trueup.cli.client.addresses import ONE_OBJECT_DEFAULT, one_object
from trueup.cli.client.connection import Connect, uses_api
from trueup.cli.printing import print_data, print_table
from trueup_schemas.changes import ChangeHistory


@click.command()
@click.argument(
    "words", nargs=-1, metavar="[KIND/NAME | NUMBER]", shell_complete=completing.one_object
)
@click.option("--diff", is_flag=True, help="Show each change with its diff. A NUMBER implies this.")
@options.show_private
@history_text.range_options
@options.namespace(ONE_OBJECT_DEFAULT)
@options.output()
@uses_api
def command(
    words: tuple[str, ...],
    diff: bool,
    show_private: bool,
    since: str | None,
    limit: int | None,
    namespace: str | None,
    output: str | None,
    connect: Connect,
) -> None:
    """List the changes that people and tools have made.

    Each line shows who made a change, to which objects, and the rollout that followed. The newest
    is first. Name an object to list only its changes, or give a NUMBER to see one change in full.
    """
    query = history_text.query(since, limit)
    with connect() as client:
        if len(words) == 1 and words[0].isdecimal():
            query["number"], diff = words[0], True
        elif words:
            query |= one_object(words, namespace, client.namespace)
        query |= {"diff": str(diff), "showPrivate": str(show_private)}
        found = msgspec.convert(
            client.request("GET", "/trueup/v1/changes", query=query), ChangeHistory
        )
    if output:
        print_data(found, output)
        return
    if not found.items:
        click.echo("No changes found.", err=True)
    elif diff:
        click.echo("\n\n".join("\n".join(change_text.in_full(item)) for item in found.items))
    else:
        print_table([change_text.HEADING, *map(change_text.row, found.items)])
    history_text.note_more(found.more, "changes")
