"""`trueup init`: create the state directory of a production control plane."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import click

from trueup.cli import options, wiring
from trueup.cli.serving import API_PORT
from trueup.core.trust import init, nats_server
from trueup.core.trust.state import Site, StateFolder

NATS_PORT = 4222


@click.command()
@options.state("The directory to create. If it exists, its keys and data are kept.")
@click.option(
    "--host",
    "hosts",
    multiple=True,
    help="The name or IP address that clients and nodes use. Repeat it for further names.",
)
@click.option(
    "--api", metavar="URL", help=f"The API's URL. The default is https://HOST:{API_PORT}."
)
@click.option(
    "--nats",
    multiple=True,
    metavar="URL",
    help=f"A NATS server's URL. The default is tls://HOST:{NATS_PORT}. Give three for a cluster, "
    "which keeps its URLs until you give others.",
)
@click.option(
    "--only-services",
    is_flag=True,
    help="Only reissue the services' keys, in STATE/services. Each upgrade needs this.",
)
def command(
    state: Path, hosts: tuple[str, ...], api: str | None, nats: tuple[str, ...], only_services: bool
) -> None:
    """Create a control plane's keys, NATS settings and kubeconfigs."""
    if only_services:
        if hosts or api or nats:
            raise click.UsageError("--only-services changes no address")
        wiring.save_keys(StateFolder.open(state))
        return
    last = StateFolder(state).site if StateFolder(state).site_file.exists() else None
    for host in hosts:
        if not re.fullmatch(r"[A-Za-z0-9.-]+|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*", host):
            raise click.BadParameter(f"{host!r} is not a bare name or address", param_hint="--host")
    # One host name cannot stand for a cluster, whose servers each have an address of their own.
    if last and len(last.nats) > 1:
        nats = nats or last.nats
    if hosts:
        first = f"[{hosts[0]}]" if ":" in hosts[0] else hosts[0]
        api, nats = api or f"https://{first}:{API_PORT}", nats or (f"tls://{first}:{NATS_PORT}",)
    elif last:
        api, nats, hosts = api or last.api, nats or last.nats, last.other_hosts
    if not api or not nats:
        raise click.UsageError("give --host: the name or address at which nodes reach this machine")
    site = Site(
        api=_url("--api", api, "https", 443),
        nats=tuple(
            _url("--nats", url.replace("nats://", "tls://"), "tls", NATS_PORT) for url in nats
        ),
        other_hosts=hosts,
    )
    made = init.create_state(state, site, nats_server.find())
    wiring.save_keys(made)
    click.echo(f"{made.path} is set up for {site.api}. Next:")
    click.echo(f"  cd {made.nats} && nats-server -c nats.conf")
    click.echo(f"  trueup run SERVICE --state {made.path}")
    click.echo(f"  export KUBECONFIG={made.kubeconfig}")


def _url(flag: str, text: str, scheme: str, port: int) -> str:
    try:
        url = urlsplit(text)
        if url.scheme == scheme and url.hostname and text.isascii() and not url.path.strip("/"):
            return f"{scheme}://{url.netloc}" + ("" if url.port else f":{port}")
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not {scheme}://HOST:PORT", param_hint=flag)
