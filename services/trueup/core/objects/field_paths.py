"""Finds the fields in which two versions of an object differ."""

import itertools
from collections.abc import Iterable, Iterator

import msgspec

from trueup.core.objects.managed_fields.managers import with_entries
from trueup_schemas.base import Json, Record
from trueup_schemas.resource import Resource

FieldPath = tuple[str | None, ...]
"""The keys that lead to a field of a manifest. None stands for any position in a list."""

_MAPPING = (dict, type(None))
_LIST = (list, tuple, type(None))


def changed_paths(old: Record | None, new: Record) -> Iterable[FieldPath]:
    """The fields that a write sets, changes or removes. An empty map or list counts as absent."""
    # managedFields only follows from the other changes.
    records = [with_entries(it, ()) if isinstance(it, Resource) else it for it in (old, new)]
    return differing_paths(*msgspec.to_builtins(records, builtin_types=(bytes,)))


def differing_paths(old: Json | None, new: Json) -> Iterable[FieldPath]:
    return dict.fromkeys(_differences(old, new, ()))


def dotted(path: FieldPath) -> str:
    return "".join("[]" if key is None else f".{key}" for key in path)[1:]


def _differences(old: object, new: object, path: FieldPath) -> Iterator[FieldPath]:
    if old == new:
        return
    if isinstance(old, _MAPPING) and isinstance(new, _MAPPING):
        old, new = old or {}, new or {}
        for key in new | old:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif isinstance(old, _LIST) and isinstance(new, _LIST):
        for before, after in itertools.zip_longest(old or (), new or ()):
            yield from _differences(before, after, (*path, None))
    else:
        yield path
