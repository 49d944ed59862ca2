"""Units as paths: their files, drop-ins and masks, and the links that enable them.

The links are those that `systemctl enable` makes. Claiming them like any other path is what lets
them be staged, checked for drift and undone exactly, also in a sandbox.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from trueup.agent.control import Unsupported
from trueup.agent.files.entries import ABSENT, Entry, File, Symlink
from trueup.agent.files.layout import Cause, Layout
from trueup.domain.paths import UNITS
from trueup_schemas.disruption import unit_name_problems
from trueup_schemas.ignition import Unit

_SEARCHED = (UNITS, *(f"{each}/systemd/system" for each in ("/usr/local/lib", "/usr/lib", "/lib")))
_MASK = "/dev/null"
_FOLDERS = {"WantedBy": ".wants", "RequiredBy": ".requires", "UpheldBy": ".upholds"}


def place(layout: Layout, unit: Unit) -> None:
    cause, path = Cause(kind="units", name=unit.name), layout.resolve(f"{UNITS}/{unit.name}")
    if unit.mask:
        layout.claim(path, Symlink(target=_MASK), cause)
    elif unit.contents:
        layout.claim(path, layout.file(unit.contents.encode()), cause)
    elif unit.mask is False and _is_mask(layout.look(path)):
        layout.claim(path, ABSENT, cause)
    for dropin in unit.dropins:
        if dropin.contents is not None:
            entry = layout.file(dropin.contents.encode()) if dropin.contents else ABSENT
            layout.claim(layout.resolve(f"{path}.d/{dropin.name}"), entry, cause)


def enable(layout: Layout, unit: Unit, *, must_exist: bool) -> None:
    if must_exist and not unit.mask and not find(layout, unit.name):
        raise Unsupported("is to be enabled, but this host lacks it; install it, or give contents")
    for link, target in _links(layout, unit.name, set()):
        path = layout.resolve(link)
        if path not in layout.claims:
            own = layout.look(path)
            same = isinstance(own, Symlink) and _name(own.target) == _name(target)
            entry = own if same else Symlink(target=target)
            layout.claim(path, entry, Cause(kind="units", name=unit.name))


def disable(layout: Layout, unit: Unit) -> None:
    for link, target in (*_links(layout, unit.name, set()), *_strays(layout, unit.name)):
        path = layout.resolve(link)
        found, claim = layout.look(path), layout.claims.get(path)
        # An alias may belong to another unit, as display-manager.service does.
        names = (_name(target), unit.name)
        ours = isinstance(found, Symlink) and _name(found.target) in names
        # Claiming a link that is not there yet makes enabling the unit by hand show as drift.
        vacant = found == ABSENT and posixpath.dirname(link) != UNITS
        if (ours or vacant) and (claim is None or claim.cause.kind == "units"):
            layout.claim(path, ABSENT, Cause(kind="units", name=unit.name), over=True)


def find(layout: Layout, name: str) -> str | None:
    """The file that systemd would load for a unit, unless there is none or it is masked."""
    for each in dict.fromkeys((name, _instance(name, ""))):
        for folder in _SEARCHED:
            if _is_mask(layout.look(layout.resolve(f"{folder}/{each}"))):
                return None
            path = layout.resolve(f"{folder}/{each}", follow=True)
            if isinstance(layout.look(path), File):
                return path
    return None


def _links(layout: Layout, name: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Each link that enables a unit, and its target."""
    if name in seen or not (path := find(layout, name)):
        return
    seen.add(name)
    name = name if "@" in name else _name(path)
    section = _install_section(layout, name, path)
    if "@." in name and section["DefaultInstance"]:
        name = _instance(name, section["DefaultInstance"][-1])
    for key, suffix in _FOLDERS.items():
        for other in _units(section[key], name):
            if "@." not in name or "@." in other:
                yield f"{UNITS}/{other}{suffix}/{name}", path
    for alias in _units(section["Alias"], name):
        yield f"{UNITS}/{_instance(alias, _parts(name)[1]) if '@.' in alias else alias}", path
    for other in _units(section["Also"], name):
        yield from _links(layout, other, seen)


def _strays(layout: Layout, name: str) -> Iterator[tuple[str, str]]:
    """Links to a unit that its [Install] section does not name, as `add-wants` makes."""
    units = layout.resolve(UNITS, follow=True)
    for folder in layout.pristine.names(units):
        if folder.endswith(tuple(_FOLDERS.values())):
            for each in layout.pristine.names(f"{units}/{folder}"):
                link = f"{units}/{folder}/{each}"
                if name in (each, _instance(each, "")) and layout.original(link) != ABSENT:
                    yield link, _instance(name, "")


def _install_section(layout: Layout, name: str, path: str) -> dict[str, list[str]]:
    dropins = [f"{UNITS}/{name}.d/{each}" for each in layout.names(f"{UNITS}/{name}.d")]
    values: dict[str, list[str]] = defaultdict(list)
    for file in (path, *sorted(each for each in dropins if each.endswith(".conf"))):
        text, section = re.sub(r"(?m)^\s*[#;].*\n?", "", layout.text(file)), ""
        for line in text.replace("\\\n", " ").splitlines():
            key, equals, value = map(str.strip, line.partition("="))
            if key.startswith("["):
                section = key
            elif equals and section == "[Install]":
                values[key] = [*values[key], *value.split()] if value else []
    return values


def _units(words: list[str], name: str) -> Iterator[str]:
    prefix, instance, _ = _parts(name)
    specifiers = {"%n": name, "%N": name.rpartition(".")[0], "%p": prefix, "%i": instance}
    for word in words:
        unit = re.sub(r"%.", lambda found: specifiers.get(found[0], found[0]), word)
        if any(unit_name_problems("", unit)):
            raise Unsupported("its [Install] section names something that is not a unit")
        yield unit


def _parts(name: str) -> tuple[str, str, str]:
    stem, _, suffix = name.rpartition(".")
    prefix, _, instance = stem.partition("@")
    return prefix, instance, suffix


def _instance(name: str, instance: str) -> str:
    """A unit with another instance name; with none, its template."""
    prefix, _, suffix = _parts(name)
    return f"{prefix}@{instance}.{suffix}" if "@" in name else name


def _name(path: str) -> str:
    return posixpath.basename(path)


def _is_mask(entry: Entry) -> bool:
    return isinstance(entry, Symlink) and entry.target == _MASK
