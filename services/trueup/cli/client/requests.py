"""Asks a pool or a node to do something once, by giving one of its annotations a new value."""

from datetime import UTC, datetime

import click

from trueup.cli.client.addresses import Address
from trueup.cli.client.connection import Client


def annotate(client: Client, address: Address, key: str, *, cancel: bool) -> None:
    value = None if cancel else datetime.now(UTC).isoformat(timespec="milliseconds")
    client.request(
        "PATCH",
        address.path,
        body={"metadata": {"annotations": {key: value}}},
        query={"fieldManager": "trueup"},
        headers={"Content-Type": "application/merge-patch+json"},
    )


cancel = click.option(
    "--cancel", is_flag=True, help="Cancel the request for the nodes that have not started."
)
