"""Finds what differs between two rendered specs.

The agent and `plan` both use this, so a preview cannot disagree with the rollout. Specs are
compared by effect: the same bytes in another encoding are no change.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from trueup.core.domain.digests import of_chunks
from trueup.core.domain.paths import REGISTRIES
from trueup.core.ignition.contents import file_bytes
from trueup.core.ignition.fetched import described_chunks
from trueup_schemas.ignition import (
    DEFAULT_FILE_MODE,
    Config,
    Directory,
    File,
    Group,
    Link,
    Owner,
    RenderedSpec,
    User,
)

_ARGUMENT = re.compile(r'(?:[^\s"]|"[^"]*"?)+')

GROUP_PREFIX = "group "

_Entry = File | Directory | Link


@dataclass(frozen=True)
class Changes:
    """What is added, changed or removed. The object is falsy when nothing is."""

    files: frozenset[str] = frozenset()
    """Paths of files, directories and links."""
    units: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()
    """The names of users and groups. A group's name starts with GROUP_PREFIX."""
    os: frozenset[str] = frozenset()
    """Any of `OS image`, `kernel arguments`, `kernel type`, `extensions` and `FIPS`."""
    registries: tuple[bytes | None, bytes | None] = field(default=(None, None), repr=False)
    """registries.conf before and after, if it changes and both are known."""
    packages: frozenset[str] = frozenset()
    """The names of packages."""

    def __bool__(self) -> bool:
        return bool(self.files or self.units or self.users or self.os or self.packages)

    def __or__(self, other: "Changes") -> "Changes":
        return Changes(
            self.files | other.files,
            self.units | other.units,
            self.users | other.users,
            self.os | other.os,
            self.registries if REGISTRIES in self.files else other.registries,
            self.packages | other.packages,
        )


def between(
    old: RenderedSpec, new: RenderedSpec, *, images: tuple[str, str] | None = None
) -> Changes:
    """Compare two specs. `images` are the old and new OS images, if not the specs' `osImageURL`."""
    before, after = entries(old.config), entries(new.config)
    files = {
        path
        for path in _differing(before, after)
        if effect(before.get(path)) != effect(after.get(path))
    }
    # A file is replaced, not written in place, so a hard link to it has to be made again.
    files |= {link.path for link in new.config.storage.links if link.hard and linked(link) in files}
    old_image, new_image = images or (old.os_image_url, new.os_image_url)
    return Changes(
        files=frozenset(files),
        units=_differing(_units(old), _units(new)),
        users=_differing(accounts(old), accounts(new)),
        packages=_differing(packages_by_name(old.packages), packages_by_name(new.packages)),
        os=_differing(_os(old, old_image), _os(new, new_image)),
        registries=(_registries(before), _registries(after))
        if REGISTRIES in files
        else (None, None),
    )


def kernel_arguments(lines: Iterable[str]) -> tuple[str, ...]:
    """Split on white space outside double quotes, keeping order, repeats and quotes."""
    return tuple(argument for line in lines for argument in _ARGUMENT.findall(line))


def packages_by_name(packages: Iterable[str]) -> dict[str, str]:
    """Index packages by name. If two have the same name, the later wins."""
    return {package.partition("=")[0]: package for package in packages}


def linked(link: Link) -> str:
    """The absolute path that a link names."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(link.path), link.target))


def entries(config: Config) -> dict[str, _Entry]:
    storage = config.storage
    found: tuple[_Entry, ...] = (*storage.files, *storage.directories, *storage.links)
    return {entry.path: entry for entry in found}


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> frozenset[str]:
    return frozenset(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def effect(entry: _Entry | None) -> object:
    """A value that is equal for entries that leave a path the same."""
    match entry:
        case None:
            return None
        case Link():
            return "link", entry.target, bool(entry.hard), _id(entry.user), _id(entry.group)
        case Directory():
            return "directory", entry.mode, entry.user, entry.group
        case File() if entry.contents.source is None:
            # What it leaves unset stays as the host has it, so no default may be filled in.
            return "append", of_chunks(described_chunks(entry)), entry.mode, entry.user, entry.group
        case File():
            mode = DEFAULT_FILE_MODE if entry.mode is None else entry.mode
            return (
                "file",
                of_chunks(described_chunks(entry)),
                mode,
                _id(entry.user),
                _id(entry.group),
            )


def _id(owner: Owner) -> int | str:
    return 0 if owner.name == "root" else owner.name or owner.id or 0


def _units(spec: RenderedSpec) -> dict[str, object]:
    effects: dict[str, object] = {}
    for unit in spec.config.systemd.units:
        dropins = {
            dropin.name: dropin.contents for dropin in unit.dropins if dropin.contents is not None
        }
        # With contents, `mask: false` has no effect. Without, it unmasks the host's own unit.
        mask = bool(unit.mask) if unit.contents else unit.mask
        parts = None if mask else unit.contents or None, unit.enabled, mask, dropins or None
        if any(part is not None for part in parts):
            effects[unit.name] = parts
    return effects


def accounts(spec: RenderedSpec) -> dict[str, User | Group]:
    """The users and groups, by their names in `Changes.users`."""
    passwd = spec.config.passwd
    users = (
        replace(user, password_hash=user.password_hash or None, groups=tuple(sorted(user.groups)))
        for user in passwd.users
    )
    return {it.name: it for it in users} | {GROUP_PREFIX + it.name: it for it in passwd.groups}


def _os(spec: RenderedSpec, image: str) -> dict[str, object]:
    return {
        "OS image": image,
        "kernel arguments": kernel_arguments(spec.kernel_arguments),
        "kernel type": spec.kernel_type,
        "extensions": set(spec.extensions),
        "FIPS": spec.fips,
    }


def _registries(by_path: Mapping[str, _Entry]) -> bytes | None:
    file = by_path.get(REGISTRIES)
    is_known = isinstance(file, File) and file.contents.source and not file.contents.is_fetched
    return file_bytes(file) if isinstance(file, File) and is_known else None
