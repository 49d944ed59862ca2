"""The files on a node that decide where it pulls images from, and what it trusts there."""

import contextlib
import posixpath
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from types import MappingProxyType

import tomli_w

from trueup.core.domain.paths import KUBELET_LOGINS, REGISTRIES
from trueup.core.ignition import contents
from trueup.core.ignition.registries import scopes
from trueup_schemas.base import Json
from trueup_schemas.ignition import Config

Settings = Mapping[str, bytes]
"""The contents of the registry settings files, by their paths on a node."""
NO_SETTINGS: Settings = MappingProxyType({})
"""With no settings, a tool uses those of the machine that it runs on."""

FOLDER = "/etc/containers"
DROP_INS = f"{REGISTRIES}.d"
CERTIFICATES = f"{FOLDER}/certs.d"
AUTHORITIES = ("/etc/pki/ca-trust/source/anchors", "/usr/local/share/ca-certificates")
POLICY = f"{FOLDER}/policy.json"
SIGNATURE_STORES = f"{FOLDER}/registries.d"
LOGINS = ("/etc/ostree/auth.json", KUBELET_LOGINS)

_ROUTE_FOLDERS = (DROP_INS, CERTIFICATES, *AUTHORITIES)


def on_node(read: Callable[[str], bytes | None], names: Callable[[str], Iterable[str]]) -> Settings:
    """Collect all of a node's settings. `read` gives None for anything but a file."""

    def inside(*folders: str) -> list[str]:
        return [f"{folder}/{name}" for folder in folders for name in names(folder)]

    paths = [REGISTRIES, POLICY, *LOGINS, *policy_keys(read(POLICY) or b"")]
    paths += inside(SIGNATURE_STORES, *_ROUTE_FOLDERS, *inside(CERTIFICATES))
    return {path: data for path in paths if (data := read(path)) is not None}


def routes_in(config: Config) -> Settings:
    """The mirrors and certificates that a config gives, without its logins and signature policy."""
    folders = tuple(f"{folder}/" for folder in _ROUTE_FOLDERS)
    return {
        file.path: contents.file_bytes(file)
        for file in config.storage.files
        if file.path == REGISTRIES or file.path.startswith(folders)
    }


def with_insecure(settings: Settings, hosts: Collection[str]) -> Settings:
    """The same settings, with every entry and mirror on one of these registries made insecure."""

    def mark(place: Json) -> None:
        if scopes.location_of(place).partition("/")[0] in hosts:
            place["insecure"] = True

    return _edited(settings, mark, hosts) if hosts else settings


def with_tag_mirrors_for_digests(settings: Settings) -> Settings:
    """The same settings, with tag-only mirrors serving pulls by digest too.

    trueup turns the tag of an OS image into a digest, and its mirrors must still apply.
    """

    def widen(place: Json) -> None:
        if place.get("pull-from-mirror") == "tag-only":
            place["pull-from-mirror"] = "all"

    return _edited(settings, widen)


def policy_keys(policy: bytes) -> list[str]:
    """The absolute paths in a signature policy, which is how it names keys and certificates."""
    return re.findall(r'"(/[^"\\]+)"', policy.decode(errors="replace"))


def _edited(
    settings: Settings, edit: Callable[[Json], None], added: Iterable[str] = ()
) -> Settings:
    """Edit each entry and each mirror, after giving the `added` scopes entries of their own."""
    files = dict(settings)
    for path in filter(_is_registries_conf, settings):
        # A file that does not parse stays as it is, and the tool says what is wrong with it.
        with contextlib.suppress(ValueError, RecursionError):
            conf = scopes.in_version_2(tomllib.loads(settings[path].decode()))
            known = scopes.entries(conf)
            known |= {scope: scopes.narrowed(known, scope) for scope in added if path == REGISTRIES}
            for entry in known.values():
                for place in (entry, *scopes.tables(entry, "mirror")):
                    edit(place)
            files[path] = tomli_w.dumps(conf | {"registry": list(known.values())}).encode()
    return files


def _is_registries_conf(path: str) -> bool:
    return path == REGISTRIES or (posixpath.dirname(path) == DROP_INS and path.endswith(".conf"))
