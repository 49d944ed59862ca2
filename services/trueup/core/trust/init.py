"""Creates a state directory, or gives one new addresses. Only a rotation changes its keys."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from trueup.core.trust import certificates, files, nats_server, users
from trueup.core.trust.fleet_keys import FleetKeys
from trueup.core.trust.state import Site, StateFolder

LOOPBACK = ("localhost", "127.0.0.1", "::1")
KUBECONFIGS = {"admin": "kubeconfig", "viewer": "kubeconfig-read-only"}


def create_state(path: Path, site: Site, program: nats_server.Program | None) -> StateFolder:
    """Create or update the state directory. This is safe to repeat, and to interrupt."""
    state = StateFolder(path.absolute())
    state.path.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not state.trust.exists():
        _make_keys(state.trust)
    authority, retiring = state.keys.authority, state.keys.retiring
    files.write(state.trust / "ca.key", authority.key)
    files.write(state.authority, authority.certificate, mode=0o644)
    hosts = [urlsplit(url).hostname or "" for url in (site.api, *site.nats)]
    server = certificates.new_server(
        authority, dict.fromkeys([*hosts, *site.other_hosts, *LOOPBACK])
    )
    chain = server.certificate + (retiring.bridge if retiring else b"")
    for folder in (state.trust, state.nats):
        files.write(folder / "server.key", server.key)
        files.write(folder / "server.crt", chain)
    files.write(state.nats / "ca.crt", authority.certificate)
    port = urlsplit(site.nats[0]).port or 4222
    write_kubeconfigs(state, site)
    files.write(state.nats / "nats.conf", nats_server.config(state.keys, port, program))
    files.write(state.site_file, msgspec.json.format(msgspec.json.encode(site)))
    return state


def write_kubeconfigs(state: StateFolder, site: Site) -> None:
    for name, file in KUBECONFIGS.items():
        if user := state.users.find(name):
            text = users.kubeconfig(site.api, state.authority_pem, user)
            files.write(state.path / file, text, owned_as=state.trust)


def _make_keys(folder: Path) -> None:
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    files.write(draft / "accounts.json", msgspec.json.encode(FleetKeys()))
    users.Users(draft / "users").grant("admin", read_only=False)
    users.Users(draft / "users").grant("viewer", read_only=True)
    draft.rename(folder)
    files.sync_folder(folder.parent)
