"""`trueup token`: join tokens for nodes, and API tokens for people."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args
from urllib.parse import quote

import click
import msgspec
from click.core import ParameterSource

from trueup.cli import options
from trueup.cli.client.connection import Connect, is_loopback, uses_api
from trueup.cli.client.join_tokens import NewToken, makes_token, published_builds
from trueup.cli.printing import print_data, print_table, warn
from trueup.core.protocol import join_script, user_data
from trueup.core.protocol.credentials import Invitation
from trueup.core.trust import init, users
from trueup.core.trust.state import StateFolder
from trueup_schemas.access import POOL_NAME, TOKENS_ROUTE, Role, Token, TokenList, TokenRequest

_API_URL = re.compile(
    r"https://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[\w.~-]+)*", re.ASCII
)

_agent_version = click.option(
    "--agent-version", help="The agent to install. The default is the one published last."
)
_server = click.option(
    "--server", metavar="URL", help="Where hosts reach the API. The default is the kubeconfig's."
)
_state = click.option(
    "--state",
    type=options.FOLDER,
    envvar="TRUEUP_STATE",
    help="Edit the API's state directory directly. This needs no token and no running API.",
)


def _unless_api_is_named(state: Path | None) -> Path | None:
    """TRUEUP_STATE may be for another fleet than the one that the command line names."""
    context = click.get_current_context()
    if not (state and (context.params["kubeconfig"] or context.params["context"])):
        return state
    if context.get_parameter_source("state") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--state does not go with --kubeconfig or --context")
    return None


@click.group()
def command() -> None:
    """Manage join tokens for nodes and API tokens for people."""


@command.command()
@makes_token(uses=1, ttl="1h")
@options.output()
@uses_api
def create(token: NewToken, output: str | None, connect: Connect) -> None:
    """Print a token for `trueup join`. `trueup get jointokens` lists these tokens."""
    with connect() as client:
        encoded = token.register(client).encode()
    if output:
        expires = token.spec.expires.isoformat()
        print_data({"name": token.name, "expires": expires, "token": encoded}, output)
        return
    click.echo(encoded)
    click.echo(f"{token}. On each host, as root, run `trueup join TOKEN`.", err=True)


@command.command("join-command")
@makes_token(uses=1, ttl="1h")
@_agent_version
@_server
@uses_api
def print_join_command(
    token: NewToken, agent_version: str | None, server: str | None, connect: Connect
) -> None:
    """Print one line that installs the agent and joins a host."""
    _, _, script = _prepare(token, agent_version, server, connect)
    click.echo(join_script.one_line(script))
    click.echo(f"{token}. Run the line on the host, as root.", err=True)


@command.command("user-data")
@click.option(
    "--format",
    "reader",
    type=click.Choice(["ignition", "cloud-init"]),
    required=True,
    help="The program that reads user data on the machine.",
)
# User data is kept in a template, from which many machines are made over a long time.
@makes_token(uses=100, ttl="30d")
@_agent_version
@_server
@uses_api
def print_user_data(
    reader: str, token: NewToken, agent_version: str | None, server: str | None, connect: Connect
) -> None:
    """Print user data with which new machines join at boot."""
    api, invitation, script = _prepare(token, agent_version, server, connect)
    if reader == "ignition":
        click.echo(user_data.ignition(api, invitation, script), nl=False)
    else:
        click.echo(user_data.cloud_init(script), nl=False)
    click.echo(f"{token}, for up to {token.spec.uses} of your machines. Keep it secret.", err=True)


def _prepare(
    token: NewToken, agent_version: str | None, server: str | None, connect: Connect
) -> tuple[str, Invitation, str]:
    """Register the token. Return the API's address, the token and the join script."""
    with connect() as client:
        api = (server or client.server).rstrip("/")
        if not _API_URL.fullmatch(api):
            raise click.BadParameter(f"{api!r} is not https://HOST:PORT", param_hint="--server")
        builds = published_builds(client, agent_version)
        invitation = token.register(client)
    if is_loopback(api):
        warn(f"only this machine can reach {api}; for other hosts, use --server")
    return api, invitation, join_script.script(api, invitation, builds)


@command.command()
@click.argument("user")
@click.option(
    "--role", type=click.Choice(get_args(Role)), help="What USER may do. The default is admin."
)
@click.option(
    "--pool", "pools", multiple=True, help="Limit an editor to this pool. May be repeated."
)
@click.option("--ttl", help="Its lifetime, such as 12h or 30d. By default it does not expire.")
@click.option("--read-only", is_flag=True, help="The same as --role viewer.")
@_state
@uses_api
def grant(
    user: str,
    role: Role | None,
    pools: tuple[str, ...],
    ttl: str | None,
    read_only: bool,
    state: Path | None,
    connect: Connect,
) -> None:
    """Print a kubeconfig with a new API token for USER. Any earlier token of USER stops working."""
    if read_only and role not in (None, "viewer"):
        raise click.UsageError(f"--read-only does not go with --role {role}")
    if pools and role != "editor":
        raise click.UsageError("--pool needs --role editor")
    # An empty name, as from an unset shell variable, must not pass for a pool.
    if wrong := [name for name in pools if not re.fullmatch(POOL_NAME, name)]:
        raise click.BadParameter(f"{wrong[0]!r} is not a pool's name", param_hint="--pool")
    now = datetime.now(UTC)
    asked = TokenRequest(
        user=user,
        role=role or ("viewer" if read_only else "admin"),
        pools=tuple(sorted(set(pools))),
        expires=None if ttl is None else now + options.duration(ttl, "--ttl"),
    )
    state = _unless_api_is_named(state)
    click.echo(_grant_in(state, asked, now) if state else _grant_through(connect, asked), nl=False)


def _grant_in(state: Path, asked: TokenRequest, now: datetime) -> str:
    directory = StateFolder.open(state)
    granted = directory.users.write(users.new_user(asked, now))
    init.write_kubeconfigs(directory, directory.site)
    return users.kubeconfig(directory.site.api, directory.authority_pem, granted)


def _grant_through(connect: Connect, asked: TokenRequest) -> str:
    with connect() as client:
        token = client.request("POST", TOKENS_ROUTE, body=msgspec.to_builtins(asked))["token"]
    granted = users.User(name=asked.user, token=token, read_only=asked.role != "admin")
    return users.kubeconfig(
        client.server, client.login.authority, granted, client.login.server_name
    )


@command.command("list")
@options.output()
@uses_api
def list_tokens(output: str | None, connect: Connect) -> None:
    """List people's API tokens. `trueup get jointokens` lists the tokens for nodes."""
    with connect() as client:
        tokens = msgspec.convert(client.request("GET", TOKENS_ROUTE), TokenList)
    if output:
        print_data(tokens, output)
        return
    rows = ((it.user, it.role, ",".join(it.pools) or "all", _expiry(it)) for it in tokens.items)
    print_table([("USER", "ROLE", "POOLS", "EXPIRES"), *rows])


def _expiry(token: Token) -> str:
    if not token.expires:
        return "never"
    over = " (expired)" * (token.expires <= datetime.now(UTC))
    return f"{token.expires.astimezone(UTC):%Y-%m-%d %H:%M} UTC{over}"


@command.command()
@click.argument("user")
@_state
@uses_api
def revoke(user: str, state: Path | None, connect: Connect) -> None:
    """Revoke USER's API token."""
    if state := _unless_api_is_named(state):
        StateFolder.open(state).users.revoke(user)
        return
    with connect() as client:
        client.request("DELETE", f"{TOKENS_ROUTE}/{quote(user, safe='')}")
