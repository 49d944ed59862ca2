"""Everything wrong with one Ignition config: first its version, then its shape, then its sense."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from trueup.domain import fields
from trueup.domain.ignition import legacy, versions
from trueup.domain.ignition.entries import entry_problems
from trueup.domain.ignition.firstboot import first_boot_problems
from trueup.domain.ignition.units import unit_problems
from trueup.domain.ignition.users import user_problems
from trueup.domain.refusal import Caution
from trueup_schemas.base import Json, Problem
from trueup_schemas.ignition import Config

_ENTRIES = ("files", "directories", "links")
_BUTANE = "that is Butane's syntax: run the file through butane, or write source: data:,..."
_HINTS = {
    "inline": _BUTANE,
    "local": _BUTANE,
    "networkd": "ship each unit as a file under /etc/systemd/network",
    "filesystem": "remove it, and give the path as seen from /",
}


def review_ignition(config: Json, path: str) -> Iterator[Problem]:
    version = versions.declared(config)
    if not isinstance(version, str) or version not in versions.VERSIONS:
        message = "is missing" if version is None else "is not a supported version"
        yield Problem(
            f"{path}.ignition.version", message, f"use one of {', '.join(versions.VERSIONS)}"
        )
    elif version in versions.LEGACY:
        yield from _review_legacy(config, version, path)
    else:
        yield from _review_current(config, version, path)


def _review_current(config: Json, version: str, path: str) -> Iterator[Problem]:
    leftovers = set(_leftovers(config, path))
    for problem in fields.check(config, Config, path, _HINTS):
        if problem.path in leftovers:
            yield Caution(problem.path, "is from Ignition 2 and has no effect", "remove it")
        else:
            yield problem
    try:
        typed = msgspec.convert(config, Config)
    except msgspec.ValidationError:
        return  # Reported above, with the field's path.
    yield from versions.too_new(config, version, path)
    yield from _sense_problems(typed, path)
    yield from _repeats(typed, path)


def _review_legacy(config: Json, version: str, path: str) -> Iterator[Problem]:
    problems = list(fields.check(config, legacy.Config, path, _HINTS | legacy.HINTS))
    if not problems:
        problems = [*legacy.problems(config, path), *versions.too_new(config, version, path)]
    yield from problems
    if not all(isinstance(each, Caution) for each in problems):
        return
    for where, entry in _entries(config, path):
        if entry.get("filesystem", "root") != "root":
            yield Problem(f"{where}.filesystem", "is not root", "write root, and the full path")
    for problem in _sense_problems(msgspec.convert(legacy.translate(config), Config), path):
        as_written = problem.path.replace("].append[0]", "].contents")
        yield replace(problem, path=as_written.replace(".config.merge", ".config.append"))


def _entries(config: Json, path: str) -> Iterator[tuple[str, Json]]:
    storage = config.get("storage")
    for section in _ENTRIES:
        entries = storage.get(section) if isinstance(storage, dict) else None
        for index, entry in enumerate(entries if isinstance(entries, list) else ()):
            if isinstance(entry, dict):
                yield f"{path}.storage.{section}[{index}]", entry


def _leftovers(config: Json, path: str) -> Iterator[str]:
    if config.get("networkd") in ({}, {"units": []}):
        yield f"{path}.networkd"
    for where, entry in _entries(config, path):
        if entry.get("filesystem") == "root":
            yield f"{where}.filesystem"


def _sense_problems(config: Config, path: str) -> Iterator[Problem]:
    yield from entry_problems(config.storage, f"{path}.storage")
    for index, unit in enumerate(config.systemd.units):
        yield from unit_problems(unit, f"{path}.systemd.units[{index}]")
    yield from user_problems(config.passwd, f"{path}.passwd")
    yield from first_boot_problems(config, path)


def _repeats(config: Config, path: str) -> Iterator[Problem]:
    storage, units, users = config.storage, config.systemd.units, config.passwd.users

    def among(lists: dict[str, Iterable[object]], field: str = "") -> Iterator[Problem]:
        first: dict[object, str] = {}
        for name, items in lists.items():
            for index, item in enumerate(items):
                where = f"{name}[{index}]{field and '.'}{field}"
                earlier = first.setdefault(getattr(item, field) if field else item, where)
                if earlier != where:
                    yield Problem(f"{path}.{where}", f"repeats {earlier}", "keep one of the two")

    yield from among({f"storage.{each}": getattr(storage, each) for each in _ENTRIES}, "path")
    yield from among({"storage.disks": storage.disks}, "device")
    yield from among({"storage.filesystems": storage.filesystems}, "device")
    yield from among({"storage.raid": storage.raid}, "name")
    yield from among({"storage.luks": storage.luks}, "name")
    yield from among({"systemd.units": units}, "name")
    yield from among({"passwd.users": users}, "name")
    yield from among({"passwd.groups": config.passwd.groups}, "name")
    yield from among(
        {
            "kernelArguments.shouldExist": config.kernel_arguments.should_exist,
            "kernelArguments.shouldNotExist": config.kernel_arguments.should_not_exist,
        }
    )
    for index, unit in enumerate(units):
        yield from among({f"systemd.units[{index}].dropins": unit.dropins}, "name")
    for index, user in enumerate(users):
        yield from among({f"passwd.users[{index}].sshAuthorizedKeys": user.ssh_authorized_keys})
    for index, disk in enumerate(storage.disks):
        keys = [each.number or each.label or object() for each in disk.partitions]
        yield from among({f"storage.disks[{index}].partitions": keys})
