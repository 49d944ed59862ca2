"""What history may say of a write: names from a closed vocabulary and paths, but no contents."""

import itertools
import typing
from collections.abc import Iterator
from enum import Enum
from functools import cache

import msgspec

from trueup_schemas.base import Record
from trueup_schemas.core import Event
from trueup_schemas.names import LAST_APPLIED
from trueup_schemas.resource import Resource

FIELDS_KEPT = 128
PATH_LIMIT = 200

_BOOKKEEPING = (
    *(f"metadata.{name}" for name in ("name", "namespace", "uid", "generation")),
    "metadata.creationTimestamp",
    f"metadata.annotations.{LAST_APPLIED}",
)


def fields(before: Record | None, after: Record | None) -> tuple[str, ...]:
    """The paths that a write to an API object changed, with `[]` for any place in a list."""
    if not isinstance(after, Resource) or isinstance(after, Event):
        return ()
    old, new = (msgspec.to_builtins(each, builtin_types=(bytes,)) for each in (before, after))
    paths = dict.fromkeys(path[1 : PATH_LIMIT + 1] for path in _differences(old, new, ""))
    return tuple(path for path in paths if path not in _BOOKKEEPING)[:FIELDS_KEPT]


def states(before: Record | None, after: Record | None) -> dict[str, str]:
    """The flags and enumerated values that a write changed, such as a node's phase."""
    if after is None:
        return {}
    return {
        each.encode_name: str(value).lower() if isinstance(value, bool) else str(value)
        for each in _enumerated(type(after))
        if (value := getattr(after, each.name)) != getattr(before, each.name, each.default)
    }


@cache
def _enumerated(kind: type[Record]) -> tuple[msgspec.structs.FieldInfo, ...]:
    hints = typing.get_type_hints(kind)
    return tuple(each for each in msgspec.structs.fields(kind) if _is_closed(hints[each.name]))


def _is_closed(hint: object) -> bool:
    if typing.get_origin(hint) is typing.Literal:
        return True
    return (
        typing.get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, bool | Enum)
    )


def _differences(old: object, new: object, path: str) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        old, new = old or {}, new or {}
        for key in new | old:
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}")
    elif isinstance(old, list | tuple | None) and isinstance(new, list | tuple | None):
        for was, now in itertools.zip_longest(old or (), new or ()):
            yield from _differences(was, now, f"{path}[]")
    else:
        yield path
