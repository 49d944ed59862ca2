"""The diffs that a plan and the history show between two rendered specs."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeVar

from msgspec.structs import fields, replace

from trueup.core.domain import digests
from trueup.core.domain.paths import KUBELET_LOGINS
from trueup.core.ignition.changes import (
    Changes,
    accounts,
    entries,
    kernel_arguments,
    packages_by_name,
)
from trueup.core.ignition.fetched import Download, SecretKey, described_chunks, origin
from trueup.render.rules.conflicts import written_paths
from trueup.render.rules.merge import layers
from trueup_schemas.configs import MachineConfig
from trueup_schemas.ignition import (
    DEFAULT_FILE_MODE,
    Directory,
    Entry,
    File,
    Group,
    Link,
    RenderedSpec,
    Unit,
    User,
)
from trueup_schemas.plans import Contest, Difference, Verb
from trueup_schemas.targets import Target

MAX_LINES = 2000
"""A longer text is only summed up: nobody reads its diff, and difflib can take quadratic time."""
MAX_BYTES = 2**20

T = TypeVar("T")
_Kind = Literal["file", "directory", "link", "unit", "user", "os"]
_NOT_LISTED = ("name", "password_hash", "ssh_authorized_keys")
_READ_BY_ALL = 0o004
_HIDDEN = " (the contents are private; --show-private shows them)"


def differences(
    old: RenderedSpec, new: RenderedSpec, changes: Changes, *, show_private: bool
) -> Iterator[Difference]:
    before, after = entries(old.config), entries(new.config)
    for path in sorted(changes.files):
        pair = before.get(path), after.get(path)
        hidden = not show_private and any(map(is_private, pair))
        lines = _attributes if hidden else _entry_lines
        found = _difference(_kind(pair[1] or pair[0]), path, *pair, lines)
        yield replace(found, diff=(*found.diff, _HIDDEN)) if hidden else found
    units = [{unit.name: unit for unit in spec.config.systemd.units} for spec in (old, new)]
    for name in sorted(changes.units):
        yield _difference("unit", name, units[0].get(name), units[1].get(name), _unit_lines)
    users = accounts(old), accounts(new)
    for name in sorted(changes.users):
        yield _difference("user", name, users[0].get(name), users[1].get(name), _user_lines)
    packages = [packages_by_name(spec.packages) for spec in (old, new)]
    for name in sorted(changes.packages):
        sides = (side.get(name) for side in packages)
        yield _difference("os", f"package {name}", next(sides), next(sides), str.split)
    was, now = _os_lines(old), _os_lines(new)
    for name in sorted(changes.os):
        if was[name] != now[name]:
            yield _difference("os", name, was[name], now[name], iter)


def agent_difference(old: Target | None, new: Target | None) -> Iterator[Difference]:
    was, now = ((target and target.agent) or "whichever the node has" for target in (old, new))
    if was != now:
        yield Difference(action="change", kind="os", name="agent", diff=(f"-{was}", f"+{now}"))


def text_diff(before: bytes, after: bytes) -> tuple[str, ...]:
    return _diff(_text_lines(before), _text_lines(after))


def contests(configs: Iterable[MachineConfig]) -> Iterator[Contest]:
    """The paths that several configs write, each with the config that wins."""
    writers: dict[str, list[str]] = {}
    for layer in layers(configs):
        # A file with no source only adds to what the others give.
        adding = {
            file.path for file in layer.ignition.storage.files if file.contents.source is None
        }
        for noun, path, _ in written_paths(layer.ignition):
            if noun != "directory" and path not in adding:
                writers.setdefault(path, []).append(layer.name)
    for path, (*losers, winner) in sorted(writers.items()):
        if losers:
            yield Contest(path=path, winner=winner, losers=tuple(losers))


def _difference(
    kind: _Kind, name: str, old: T | None, new: T | None, lines: Callable[[T], Iterable[str]]
) -> Difference:
    before, after = ([] if side is None else list(lines(side)) for side in (old, new))
    action: Verb = "create" if old is None else "delete" if new is None else "change"
    return Difference(action=action, kind=kind, name=name, diff=_diff(before, after))


def _diff(before: list[str], after: list[str]) -> tuple[str, ...]:
    diff = list(difflib.unified_diff(before, after, lineterm=""))[3:]
    return tuple("..." if line.startswith("@@") else line for line in diff)


def _kind(entry: Entry | None) -> _Kind:
    return "file" if isinstance(entry, File) else "link" if isinstance(entry, Link) else "directory"


def is_private(entry: Entry | None) -> bool:
    if not isinstance(entry, File):
        return False
    restricted = entry.mode is not None and not entry.mode & _READ_BY_ALL
    return restricted or entry.path == KUBELET_LOGINS


def _attributes(entry: Entry) -> Iterator[str]:
    if isinstance(entry, Link):
        yield f"({'hard ' * bool(entry.hard)}link to {entry.target})"
    if isinstance(entry, Directory):
        yield "(a directory)" if entry.mode is None else f"(a directory, mode {entry.mode:04o})"
    if isinstance(entry, File):
        if entry.contents.source is None:
            yield "(what the host has, and then)"
        match origin(entry):
            case SecretKey() as key:
                yield f"(from {key}, version {key.version[:8]})"
            case Download() as download:
                yield f"(from {download})"
        if entry.mode not in (None, DEFAULT_FILE_MODE):
            yield f"(mode {entry.mode:04o})"
    for field, owner in (("user", entry.user), ("group", entry.group)):
        if owner.name or owner.id is not None:
            yield f"({field} {owner.name or owner.id})"


def _entry_lines(entry: Entry) -> Iterator[str]:
    yield from _attributes(entry)
    if isinstance(entry, File):
        yield from _text_lines(b"".join(described_chunks(entry)))


def _text_lines(data: bytes) -> list[str]:
    summary = [f"({len(data)} bytes, sha256 {digests.of_bytes(data)[:16]})"]
    if len(data) > MAX_BYTES or data.count(b"\n") > MAX_LINES or b"\0" in data:
        return summary
    try:
        *lines, last = data.decode().split("\n")
    except UnicodeDecodeError:
        return summary
    return [*lines, last, "(no line break at the end)"] if last else lines


def _unit_lines(unit: Unit) -> Iterator[str]:
    if unit.enabled is not None:
        yield "(enabled)" if unit.enabled else "(disabled)"
    if unit.mask is not None:
        yield "(masked)" if unit.mask else "(not masked)"
    yield from _text_lines((unit.contents or "").encode())
    for dropin in unit.dropins:
        yield f"(drop-in {dropin.name})"
        yield from _text_lines((dropin.contents or "").encode())


def _user_lines(account: User | Group) -> Iterator[str]:
    for field in fields(account):
        value = getattr(account, field.name)
        if value not in (None, ()) and field.name not in _NOT_LISTED:
            text = ", ".join(value) if isinstance(value, tuple) else value
            yield f"({field.encode_name} {str(text).lower() if isinstance(text, bool) else text})"
    if account.password_hash:
        yield f"(a password; the sha256 of its hash starts {_fingerprint(account.password_hash)})"
    if isinstance(account, User):
        yield from account.ssh_authorized_keys


def _fingerprint(password_hash: str) -> str:
    """The hash is salted, so this gives nothing to test a guess against."""
    return digests.of_bytes(password_hash.encode())[:8]


def _os_lines(spec: RenderedSpec) -> dict[str, tuple[str, ...]]:
    return {
        "OS image": (spec.os_image_url or "(the host's own)",),
        "kernel arguments": kernel_arguments(spec.kernel_arguments),
        "kernel type": (spec.kernel_type,),
        "extensions": spec.extensions,
        "FIPS": ("on" if spec.fips else "off",),
    }
