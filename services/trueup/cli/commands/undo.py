"""`trueup undo`: put back what a change replaced, as a new change."""

import click

from trueup.cli import options, plan_text
from trueup.cli.client import changes, plan_files
from trueup.cli.client.connection import Connect, uses_api
from trueup_schemas.plans import PlanRequest


@click.command()
@click.argument("number", type=click.IntRange(1, 10**18))
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@options.show_private
@uses_api
def command(number: int, yes: bool, show_private: bool, connect: Connect) -> None:
    """Undo a change that `trueup history` lists.

    It shows the plan and asks first. It refuses if one of the objects has changed since.
    """
    with connect() as client:
        sender = changes.Sender(client)
        plan = sender.plan(PlanRequest(edits=(), undo=number, save=True, show_private=show_private))
        click.echo("\n".join(plan_text.lines(plan)))
        if not (plan.objects and plan.saved):
            return
        if not (yes or _confirmed(number)):
            raise click.ClickException("nothing was changed; --yes undoes it without asking")
        result = sender.apply(plan_files.request(plan.saved))
    click.echo(f"undid change {number}" + f" as change {result.number}" * bool(result.number))


def _confirmed(number: int) -> bool:
    try:
        return click.confirm(f"\nUndo change {number}?", err=True)
    except click.Abort:
        click.echo(err=True)
        return False
