"""What history records of a write: the paths and enum values that changed, but no contents."""

import typing
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from enum import Enum
from functools import cache

import msgspec

from trueup.core.domain import digests
from trueup.core.objects.field_paths import FieldPath, changed_paths, dotted
from trueup.core.objects.managed_fields import authors
from trueup_schemas.access import ApiToken
from trueup_schemas.base import Json, Record
from trueup_schemas.core import Event
from trueup_schemas.history import Version
from trueup_schemas.machines import Machine
from trueup_schemas.names import LAST_APPLIED, MIRRORED_FROM
from trueup_schemas.resource import ObjectMeta, Resource, resource_key

FIELDS_KEPT = 128
PATH_LIMIT = 200
DIGEST_LENGTH = 8

_BOOKKEEPING = (
    *(f"metadata.{name}" for name in ("name", "namespace", "uid", "generation")),
    "metadata.creationTimestamp",
    f"metadata.annotations.{LAST_APPLIED}",
    f"metadata.annotations.{MIRRORED_FROM}",
)


def paths(before: Record | None, after: Record | None) -> tuple[FieldPath, ...]:
    """The paths that a write to an API object changed."""
    if not isinstance(after, Resource) or isinstance(after, Event):
        return ()
    return tuple(changed_paths(before, after))


def fields(changed: Iterable[FieldPath]) -> tuple[str, ...]:
    """The paths as history names them, with `[]` for any place in a list."""
    return tuple(_named(changed))


def value_digests(changed: Iterable[FieldPath], after: Record | Json | None) -> tuple[str, ...]:
    """A digest for each of `fields`, which shows whether a Machine has its template's value.

    Other kinds get none, as a short secret could be guessed from its digest.
    """
    if not (isinstance(after, dict) or _is_of_machine_api(after)):
        return ()
    manifest = msgspec.to_builtins(after)
    values = (list(_values(manifest, path)) for path in _named(changed).values())
    return tuple(digests.of_values(value)[:DIGEST_LENGTH] for value in values)


def edits(before: Record | None, after: Resource, now: datetime) -> list[authors.Edit]:
    """The writes in a cluster that lie between two copies of its object."""
    if isinstance(before, Resource) and before.metadata.uid == after.metadata.uid:
        return authors.of_change(after.metadata, paths(before, after), now)
    return authors.of_new(after.metadata, paths(None, after), now)


def templates(metadata: ObjectMeta) -> tuple[Version, ...]:
    """What the creator of a cluster's object read: its controller, at a revision not yet known."""
    return tuple(
        Version(kind=owner.kind, key=resource_key(metadata.namespace, owner.name), revision=0)
        for owner in metadata.owner_references
        if owner.controller
    )


def states(before: Record | None, after: Record | None) -> dict[str, str]:
    """The flags and enumerated values that a write changed, such as a node's phase."""
    if after is None:
        return {}
    if isinstance(after, ApiToken):  # A revoked one stays in the store, with the default role.
        return {"role": after.role} if after.sha256 else {"revoked": "true"}
    return {
        field.encode_name: str(value).lower() if isinstance(value, bool) else str(value)
        for field in _enumerated(type(after))
        if (value := getattr(after, field.name)) != getattr(before, field.name, field.default)
    }


def _named(changed: Iterable[FieldPath]) -> dict[str, FieldPath]:
    named = {dotted(path)[:PATH_LIMIT]: path for path in changed}
    return dict([item for item in named.items() if item[0] not in _BOOKKEEPING][:FIELDS_KEPT])


def _is_of_machine_api(record: Record | None) -> bool:
    return isinstance(record, Resource) and record.api.group == Machine.api.group


def _values(tree: object, path: Sequence[str | None]) -> Iterator[object]:
    if not path:
        yield tree
    elif isinstance(tree, dict) and path[0] in tree:
        yield from _values(tree[path[0]], path[1:])
    elif isinstance(tree, list | tuple) and path[0] is None:
        for item in tree:
            yield from _values(item, path[1:])


@cache
def _enumerated(kind: type[Record]) -> tuple[msgspec.structs.FieldInfo, ...]:
    hints = typing.get_type_hints(kind)
    return tuple(f for f in msgspec.structs.fields(kind) if _has_fixed_values(hints[f.name]))


def _has_fixed_values(hint: object) -> bool:
    if isinstance(hint, type):
        return issubclass(hint, bool | Enum)
    return typing.get_origin(hint) is typing.Literal
