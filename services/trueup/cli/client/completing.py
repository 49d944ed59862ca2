"""What a shell offers on Tab. Whatever goes wrong, it offers nothing rather than an error."""

from collections.abc import Iterable
from contextlib import suppress

import click

from trueup.cli.client.addresses import Address, kind_named, likely_namespace
from trueup.cli.client.connection import connect
from trueup_schemas import catalog

PATIENCE_SECONDS = 2
"""The shell hangs while the server is asked."""


def objects(
    context: click.Context, parameter: click.Parameter, typed: str, *, likely: bool = False
) -> list[str]:
    """For an argument that is `KIND NAME...` or `KIND/NAME...`."""
    kind, slash, _ = typed.partition("/")
    if slash:
        return _starting(typed, (f"{kind}/{name}" for name in _names(context, kind, likely)))
    before = context.params.get(parameter.name or "")
    if before and "/" not in before[0]:
        return _starting(typed, _names(context, before[0], likely))
    apis = [each.api for each in catalog.kinds().values()]
    return _starting(typed, (word for api in apis for word in (api.plural, *api.short_names)))


def one_object(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """For an argument that `addresses.one_object` reads."""
    return objects(context, parameter, typed, likely=True)


def pools(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _starting(typed, _names(context, "machineconfigpools"))


def _names(context: click.Context, word: str, likely: bool = False) -> list[str]:
    given = context.params
    with (
        suppress(click.ClickException, OSError),
        connect(given.get("kubeconfig"), given.get("context"), PATIENCE_SECONDS) as client,
    ):
        kind = kind_named(word)
        default = likely_namespace(kind, client.namespace) if likely else client.namespace
        address = Address(kind, namespace=given.get("namespace") or default)
        return [row["object"]["metadata"]["name"] for row in client.table(address)["rows"]]
    return []


def _starting(typed: str, words: Iterable[str]) -> list[str]:
    return sorted(word for word in words if word.startswith(typed))
