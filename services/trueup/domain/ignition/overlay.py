"""Ignition's merge: what a later config sets wins, and what it leaves out is inherited.

All configs are merged in one pass. Folding them in pairs would walk the growing result once for
each config, which is quadratic.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import structs

from trueup_schemas import ignition
from trueup_schemas.base import Struct
from trueup_schemas.ignition import Config, Contents, Directory, Entry, File, Link, Owner

S = TypeVar("S", bound=Struct)

_KEYS: Mapping[type, Callable[[Any], Hashable]] = {
    Contents: attrgetter("source"),
    ignition.Disk: attrgetter("device"),
    ignition.Filesystem: attrgetter("device"),
    ignition.Partition: lambda each: each.number or each.label,
    ignition.Tang: attrgetter("url"),
}
"""What tells the items of a list apart, where it is not their name."""
_CONCATENATED = frozenset({"append", "options", "mount_options", "open_options"})
_UNORDERED = frozenset({"units", "dropins"})
_SHARING_KEYS = frozenset({"files", "directories", "links"})


def overlay(configs: Sequence[Config]) -> Config:
    """Merge configs, later over earlier. Equal effects give equal values, and so equal JSON."""
    merged = _merge([*configs, ignition.EMPTY])
    entries = _entries(configs)
    storage = structs.replace(
        merged.storage,
        files=tuple(_overwriting(each) for each in entries if isinstance(each, File)),
        directories=tuple(each for each in entries if isinstance(each, Directory)),
        links=tuple(each for each in entries if isinstance(each, Link)),
    )
    return _build(
        Config,
        structs.asdict(merged) | {"storage": storage, "kernel_arguments": _arguments(configs)},
    )


@cache
def _defaults(kind: type[Struct]) -> Mapping[str, Any]:
    return {each.name: each.default for each in structs.fields(kind)}


def _build(kind: type[S], values: Mapping[str, Any]) -> S:
    # msgspec omits a default only if it is the very same object, so equal ones are left out here.
    defaults = _defaults(kind)
    return kind(**{name: value for name, value in values.items() if value != defaults[name]})


def _merge(layers: Sequence[S]) -> S:
    last = layers[-1]
    # The fields of these make sense only together, so the last one that is set wins whole.
    if isinstance(last, Contents):
        last = structs.replace(last, compression=last.compression or None)
        return _build(type(last), structs.asdict(last))
    if isinstance(last, Owner):
        return _build(type(last), {"id": last.id, "name": last.name or None})
    merged = {}
    for name, default in _defaults(type(last)).items():
        values = [value for each in layers if _is_set(value := getattr(each, name), default)]
        if values and name not in _SHARING_KEYS:
            merged[name] = _merge_field(name, values)
    return _build(type(last), merged)


def _is_set(value: object, default: object) -> bool:
    return value.source is not None if isinstance(value, Contents) else value != default


def _merge_field(name: str, values: list[Any]) -> object:
    if isinstance(values[-1], Struct):
        return _merge(values)
    if not isinstance(values[-1], tuple):
        return values[-1]
    items = list(chain.from_iterable(values))
    if isinstance(items[0], str):
        return tuple(items if name in _CONCATENATED else dict.fromkeys(items))
    if name in _CONCATENATED:
        return tuple(_merge([each]) for each in items)
    key = _KEYS.get(type(items[0]), attrgetter("name"))
    groups: dict[Any, list[Struct]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return tuple(
        _merge(groups[each]) for each in (sorted(groups) if name in _UNORDERED else groups)
    )


def _entries(configs: Iterable[Config]) -> list[Entry]:
    """Files, directories and links share their paths: a later link at a file's path replaces it."""
    storages = [each.storage for each in configs]
    entries = (e for each in storages for e in chain(each.files, each.directories, each.links))
    path = attrgetter("path")
    return [_last_of_its_type(layers) for _, layers in groupby(sorted(entries, key=path), path)]


def _last_of_its_type(layers: Iterable[Entry]) -> Entry:
    *_, last = (list(run) for _, run in groupby(layers, type))
    return _merge(last)


def _overwriting(file: File) -> File:
    """Ignition would stop at a file that the OS ships, unless told to overwrite it."""
    if file.overwrite is None and file.contents.source is not None:
        return structs.replace(file, overwrite=True)
    return file


def _arguments(configs: Iterable[Config]) -> ignition.KernelArguments:
    wanted: dict[str, bool] = {}
    for config in configs:
        wanted |= dict.fromkeys(config.kernel_arguments.should_exist, True)
        wanted |= dict.fromkeys(config.kernel_arguments.should_not_exist, False)
    return ignition.KernelArguments(
        should_exist=tuple(each for each in wanted if wanted[each]),
        should_not_exist=tuple(each for each in wanted if not wanted[each]),
    )
