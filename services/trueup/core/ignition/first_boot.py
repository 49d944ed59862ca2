"""Builds the Ignition config for a new machine, in a version that its Ignition can read."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from trueup.core.domain.refusal import AdmissionWarning, Refused
from trueup.core.ignition import contents
from trueup.core.ignition.validation.review import review_ignition
from trueup.core.ignition.variables import without_templates
from trueup.core.ignition.versions import VERSIONS, too_new
from trueup_schemas.base import Json, Problem
from trueup_schemas.ignition import (
    DEFAULT_DIRECTORY_MODE,
    DEFAULT_FILE_MODE,
    ClevisCustom,
    Config,
    Contents,
    Entry,
    File,
    Luks,
    RenderedSpec,
)
from trueup_schemas.names import FIRST_BOOT_FILE

LEGACY = "2.2.0"
_MEDIA_TYPE = "application/vnd.coreos.ignition+json"
_PLAIN_BEFORE = "3.2.0"
"""Clients before this version may support neither SHA-256 nor compression in a data URL."""

_E = TypeVar("_E", bound=Entry)


def negotiate(accept: str) -> str | None:
    """The version to serve for an Accept header; None if the client can read none of ours."""
    asked = sorted(_accepted_versions(accept), key=lambda offer: -offer[0])
    if not asked:
        return LEGACY
    for _, major, minor in asked:
        if major == 2 and minor >= 2:
            return LEGACY
        if major == 3:
            return next((known for known in VERSIONS if known == f"3.{minor}.0"), VERSIONS[-1])
    return None


def _accepted_versions(accept: str) -> Iterator[tuple[float, int, int]]:
    for entry in accept.lower().split(","):
        media_type, *rest = (part.strip() for part in entry.split(";"))
        parameters = dict(pair.replace('"', "").partition("=")[::2] for pair in rest)
        version = re.fullmatch(r"(\d{1,4})\.(\d{1,4})\.\d+(-.*)?", parameters.get("version", ""))
        quality = parameters.get("q", "1")
        weight = float(quality) if re.fullmatch(r"[01](\.\d*)?", quality) else 1
        if media_type == _MEDIA_TYPE and version and weight:
            # A client that knows 3.6.0-experimental refuses 3.6.0, and reads 3.5.0.
            yield weight, int(version[1]), max(int(version[2]) - bool(version[3]), 0)


def first_boot(spec: RenderedSpec, version: str, *, agent_has_accounts: bool = True) -> Json:
    """The config to serve. Raises `Refused` if it needs a feature that this version lacks."""
    config = _for_any_host(spec)
    if spec.packages:
        config = _before_packages(config, agent_has_accounts=agent_has_accounts)
    written = contents.encode(msgspec.json.encode(RenderedSpec(config=config)))
    record = File(path=FIRST_BOOT_FILE, overwrite=True, mode=0o600, contents=written)
    config = _safe_to_apply(config, plain=version < _PLAIN_BEFORE)
    data = _as_json(config)
    _check_version(data, version)
    # The config may have been stored under the looser rules of an earlier release.
    data["ignition"]["version"] = VERSIONS[-1]
    problems = review_ignition(data, "config")
    if errors := [problem for problem in problems if not isinstance(problem, AdmissionWarning)]:
        raise Refused(errors)
    data["ignition"]["version"] = version
    data.setdefault("storage", {}).setdefault("files", []).append(_as_json(record))
    return _legacy(data) if version == LEGACY else data


def _check_version(data: Json, version: str) -> None:
    remedy = "boot the machine from a newer image"
    lacking = [problem.path for problem in too_new(data, version, "config")]
    if version == LEGACY:
        storage = data.get("storage", {})
        lacking += [f"config.storage.{k}" for k in ("disks", "raid", "filesystems") if k in storage]
    if lacking:
        raise Refused(
            Problem(p, f"is not supported by Ignition {version}", remedy) for p in lacking
        )


def _for_any_host(spec: RenderedSpec) -> Config:
    """Leave out what depends on the node or on its existing files. The agent adds that later."""
    config = without_templates(spec).config
    storage = config.storage
    files = (file for file in storage.files if file.contents.source and not file.append)
    links = (link for link in storage.links if not link.hard)
    return replace(config, storage=replace(storage, files=tuple(files), links=tuple(links)))


def _before_packages(config: Config, *, agent_has_accounts: bool) -> Config:
    """Leave out what depends on a user or group that a package may have to create.

    Ignition runs before packages are installed, and halts at a user or group that does not exist.
    """
    storage, passwd = config.storage, config.passwd
    groups = {"root", *(group.name for group in passwd.groups)}
    if agent_has_accounts:
        possible = (user for user in passwd.users if (user.primary_group or "root") in groups)
        users = (replace(it, groups=(*filter(groups.__contains__, it.groups),)) for it in possible)
        passwd = replace(passwd, users=tuple(users))
    names = {"root", *(user.name for user in passwd.users)}
    groups |= {it.name for it in passwd.users if not (it.primary_group or it.no_user_group)}

    def with_known_owners(entries: tuple[_E, ...]) -> tuple[_E, ...]:
        known = (entry for entry in entries if (entry.user.name or "root") in names)
        return tuple(entry for entry in known if (entry.group.name or "root") in groups)

    storage = replace(
        storage,
        files=with_known_owners(storage.files),
        directories=with_known_owners(storage.directories),
        links=with_known_owners(storage.links),
    )
    return replace(config, storage=storage, passwd=passwd)


def _safe_to_apply(config: Config, *, plain: bool) -> Config:
    """Adjust a config so that Ignition neither halts the boot nor loses data.

    Ignition halts at an existing file that it may not overwrite, and empties a folder that it may.
    """

    def source(given: Contents) -> Contents:
        return contents.encode(contents.decode(given)) if plain else given

    files = (file for file in config.storage.files if file.path != FIRST_BOOT_FILE)
    storage = replace(
        config.storage,
        files=tuple(replace(f, overwrite=True, contents=source(f.contents)) for f in files),
        links=tuple(replace(link, overwrite=True) for link in config.storage.links),
        directories=tuple(replace(folder, overwrite=None) for folder in config.storage.directories),
        luks=tuple(map(_normalised_luks, config.storage.luks)),
    )
    security = config.ignition.security
    authorities = tuple(dict.fromkeys(map(source, security.tls.certificate_authorities)))
    security = replace(security, tls=replace(security.tls, certificate_authorities=authorities))
    return replace(config, storage=storage, ignition=replace(config.ignition, security=security))


def _normalised_luks(luks: Luks) -> Luks:
    """Drop repeated options, which Ignition refuses, and an unused custom pin, which 3.2 does."""
    clevis = luks.clevis if luks.clevis.custom.pin else replace(luks.clevis, custom=ClevisCustom())
    return replace(luks, clevis=clevis, open_options=tuple(dict.fromkeys(luks.open_options)))


def _as_json(value: Config | File) -> Json:
    data: Json = _without_blanks(msgspec.json.decode(msgspec.json.encode(value)))
    return data


def _without_blanks(value: Any) -> Any:
    """Drop empty fields, as Ignition warns of any field that its version lacks."""
    if isinstance(value, list):
        return [_without_blanks(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: _without_blanks(item) for key, item in value.items()}
    return {key: item for key, item in kept.items() if item not in ({}, [])}


def _legacy(data: Json) -> Json:
    """Convert to version 2, where each entry names its filesystem and a missing mode means 0."""
    defaults: dict[str, Json] = {
        "files": {"mode": DEFAULT_FILE_MODE},
        "directories": {"mode": DEFAULT_DIRECTORY_MODE},
        "links": {},
    }
    storage = {
        kind: [{"filesystem": "root"} | defaults[kind] | entry for entry in entries]
        for kind, entries in data["storage"].items()
    }
    return data | {"storage": storage}
