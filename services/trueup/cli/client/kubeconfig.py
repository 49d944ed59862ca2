"""Finds the server and the credential as kubectl does."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import click
import msgspec
import yaml

from trueup.core.trust.exec_plugins import ClusterInfo, Plugin


class _User(msgspec.Struct, rename="camel"):
    token: str = ""
    token_file: str = ""
    exec: object = None
    """This is parsed only for the chosen user, so that an error in another user does no harm."""


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(msgspec.Struct):
    name: str
    cluster: ClusterInfo = msgspec.field(default_factory=ClusterInfo)
    user: _User = msgspec.field(default_factory=_User)
    context: _Context = msgspec.field(default_factory=_Context)


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


@dataclass(frozen=True)
class ApiLogin:
    """The address, TLS settings and token for one API server."""

    server: str
    tls: ssl.SSLContext
    token: str = field(repr=False)
    namespace: str = "default"
    server_name: str = ""
    proxy: str = ""
    authority: str = ""
    """The certificate authority in PEM, if the kubeconfig has one."""


def find(explicit: Path | None = None, context: str | None = None) -> ApiLogin:
    """Read `explicit`, or else the files in KUBECONFIG, or else ~/.kube/config."""
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    paths = [explicit] if explicit else listed or [Path.home() / ".kube" / "config"]
    where = f"kubeconfig {os.pathsep.join(map(str, paths))}"
    files = {path: _read(path) for path in paths if path.exists()}
    if not files:
        raise click.ClickException(
            f"{where} does not exist; set KUBECONFIG or --kubeconfig to the file that "
            "`trueup dev` or `trueup init` wrote"
        )
    name = context or next(
        (file.current_context for file in files.values() if file.current_context), ""
    )
    if not name:
        raise click.ClickException(f"{where} has no current-context; pass --context")

    def entry(section: str, name: str) -> tuple[_Entry, Path]:
        """The first file that has the name wins, and its paths are relative to it."""
        for path, file in files.items():
            for candidate in getattr(file, f"{section}s") or ():
                if candidate.name == name:
                    return candidate, path.parent
        raise click.ClickException(f"{where} has no {section} named {name!r}")

    chosen = entry("context", name)[0].context
    cluster_entry, cluster_folder = entry("cluster", chosen.cluster)
    user, user_folder = entry("user", chosen.user)
    cluster = cluster_entry.cluster
    if cluster.certificate_authority:
        cluster.certificate_authority = str(
            cluster_folder.absolute() / cluster.certificate_authority
        )
    if not cluster.server.startswith("https://"):
        raise click.ClickException(
            f"{where}: the server of cluster {cluster_entry.name!r} must start with https://"
        )
    return ApiLogin(
        server=cluster.server,
        tls=_tls(cluster, f"{where}: cluster {cluster_entry.name!r}"),
        token=_token(user.user, cluster, user_folder, f"{where}: user {user.name!r}"),
        namespace=chosen.namespace or "default",
        server_name=cluster.tls_server_name,
        proxy=cluster.proxy_url,
        authority=_authority(cluster).decode(),
    )


def _read(path: Path) -> _File:
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, _File)
    except msgspec.ValidationError as error:
        raise click.ClickException(f"{path} is not a kubeconfig: {error}") from None
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        line = f":{mark.line + 1}" if mark else ""
        raise click.ClickException(f"{path}{line}: this kubeconfig is not valid YAML") from None


def _authority(cluster: ClusterInfo) -> bytes:
    if cluster.certificate_authority and not cluster.certificate_authority_data:
        return Path(cluster.certificate_authority).read_bytes()
    return cluster.certificate_authority_data


def _tls(cluster: ClusterInfo, where: str) -> ssl.SSLContext:
    authority = _authority(cluster)
    try:
        tls = ssl.create_default_context(cadata=authority.decode("ascii") or None)
    except (ssl.SSLError, UnicodeDecodeError):
        raise click.ClickException(f"{where}: its certificate authority is not PEM") from None
    if cluster.insecure_skip_tls_verify:
        if authority:
            raise click.ClickException(
                f"{where} has both a certificate authority and insecure-skip-tls-verify; remove one"
            )
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def _token(user: _User, cluster: ClusterInfo, folder: Path, where: str) -> str:
    # tokenFile takes precedence over token, because the file is what gets rotated.
    token = (folder / user.token_file).read_text("latin-1") if user.token_file else user.token
    if user.exec and not token:
        try:
            plugin = msgspec.convert(user.exec, Plugin)
        except msgspec.ValidationError as error:
            raise click.ClickException(f"{where}: its exec is not valid: {error}") from None
        token = plugin.run(cluster, folder, attended=True).token
    token = token.strip()
    if not token:
        raise click.ClickException(
            f"{where} has no token or tokenFile, nor an exec plugin that gives a token, and "
            "trueup takes no other credential; check that this context is for a trueup server"
        )
    if not (token.isascii() and token.isprintable()):
        raise click.ClickException(f"{where}: the token must be one line of ASCII")
    return token
