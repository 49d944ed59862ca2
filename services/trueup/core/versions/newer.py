"""Reads what a newer release wrote, and writes it back without erasing anything.

A newer release may have added a field, or a value to an enumeration. Decoding leaves such a field
out, puts a cautious known value in the place of such a value, and names them both, so that the
caller can refuse to act on what it did not wholly understand.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.domain.wording import listed
from trueup_schemas.assignments import Report
from trueup_schemas.base import Record
from trueup_schemas.names import UNKNOWN_FIELDS
from trueup_schemas.resource import Resource
from trueup_schemas.targets import Target

T = TypeVar("T")
R = TypeVar("R", bound=Record)

STAND_INS = {
    "Action.type": "Reboot",
    "ApiToken.role": "viewer",
    "Attempt.outcome": "Updated",
    "BootImage.state": "Skipped",
    "Build.listing": "Listed",
    "Build.state": "Failed",
    "Condition.status": "Unknown",
    "DrainResult.state": "Draining",
    "DrainSetup.method": "commands",
    "Failure.reason": "UpdateStalled",
    "HostFacts.host": "systemd",
    "ImageResult.state": "Building",
    "MachineStatus.phase": "Provisioning",
    "Report.phase": "Applying",
    "Rollout.state": "InProgress",
}
"""What an unknown value is read as. Each is the value that lets the least happen to a node.

An API object's own fields need no entry, as an object with an unknown value is not acted on.
"""

_REPLACED_WHOLE = (Report, Target)
"""An unknown field of one report or target says nothing about the one that replaces it."""

_type_of: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def decode(data: bytes, kind: type[T]) -> tuple[T, tuple[str, ...]]:
    """Return the value, and what is unknown in it. Raises `DecodeError` if the data is damaged."""
    try:
        value = msgspec.json.decode(data, type=kind)
        if msgspec.json.encode(value) == data:
            return value, ()
    except msgspec.ValidationError:
        pass
    unknown: list[str] = []
    known = _known_part(msgspec.json.decode(data), _type_of(kind), "", "", unknown)
    return msgspec.json.decode(msgspec.json.encode(known), type=kind), tuple(unknown)


def decode_whole(data: bytes, kind: type[T], name: str) -> T:
    """Decode something that must not be used in part, such as a rendered config."""
    value, unknown = decode(data, kind)
    if unknown:
        raise Failure(_too_new(name, listed(unknown)))
    return value


def decode_record(data: bytes, kind: type[R]) -> tuple[R, bool]:
    """Also return whether any of it is unknown. An API object names that in an annotation."""
    record, unknown = decode(data, kind)
    paths = [path for path in unknown if not path.startswith("metadata.")]
    if paths and isinstance(record, Resource):
        return _annotated(record, listed(paths)), True
    return record, bool(unknown)


def encode_record(record: Record, replaced: bytes = b"") -> bytes:
    """Encode a record, with whatever is unknown in the stored one that it replaces."""
    if is_newer(record):
        record = _annotated(record, "")
    if not replaced:
        return msgspec.json.encode(record)
    before, _ = decode(replaced, type(record))
    return msgspec.json.encode(_merged(msgspec.json.decode(replaced), before, record))


def is_newer(record: Record | None) -> bool:
    """Whether this is an API object with settings that only a newer release understands."""
    return isinstance(record, Resource) and UNKNOWN_FIELDS in record.metadata.annotations


def dropped_by_user(before: Record | None, after: Record | None) -> Record | None:
    """The object to store, if a user has removed the annotation and so the settings it names."""
    if not (is_newer(before) and isinstance(after, Resource)) or is_newer(after):
        return None
    # The spec changes, though in no way that this release can see.
    generation = after.metadata.generation + 1
    return replace(after, metadata=replace(after.metadata, generation=generation))


def first_newer(records: Iterable[Record | None]) -> str:
    """Describe the first of these that `is_newer`, or return "" if none is."""
    for record in filter(is_newer, records):
        assert isinstance(record, Resource)
        name = f"{type(record).__name__} {record.key}"
        return _too_new(name, record.metadata.annotations[UNKNOWN_FIELDS])
    return ""


def _too_new(name: str, unknown: str) -> str:
    return f"{name} has {unknown}, which only a newer release of trueup understands"


def _annotated(resource: R, unknown: str) -> R:
    assert isinstance(resource, Resource)
    annotations = resource.metadata.annotations | {UNKNOWN_FIELDS: unknown}
    if not unknown:
        del annotations[UNKNOWN_FIELDS]
    return replace(resource, metadata=replace(resource.metadata, annotations=annotations))


def _known_part(data: Any, kind: inspect.Type, path: str, field: str, unknown: list[str]) -> Any:
    """Return JSON data without what `kind` has no place for, and add that to `unknown`."""
    match kind, data:
        case inspect.Metadata(type=inner), _:
            return _known_part(data, inner, path, field, unknown)
        case inspect.UnionType(types=options), _:
            for option in (option for option in options if _has_tag_of(option, data)):
                data = _known_part(data, option, path, field, unknown)
        case inspect.StructType() as struct, dict():
            return _known_fields(data, struct, path, unknown)
        case inspect.DictType(value_type=inner), dict():
            return {
                k: _known_part(v, inner, f"{path}.{k}", field, unknown) for k, v in data.items()
            }
        case inspect.CollectionType(item_type=inner, max_length=most), list():
            if most is not None and len(data) > most:
                unknown.append(f"more than {most} of {path}")
            items = enumerate(data[:most])
            return [_known_part(v, inner, f"{path}[{i}]", field, unknown) for i, v in items]
        case inspect.LiteralType() | inspect.EnumType(), str():
            if data not in (values := values_of(kind)):
                unknown.append(f"{path}={data[:63]}")
                return STAND_INS.get(field, values[0])
    return data


def _known_fields(data: Any, struct: inspect.StructType, path: str, unknown: list[str]) -> Any:
    fields, known = {field.encode_name: field for field in struct.fields}, {}
    for key, value in data.items():
        where = f"{path}.{key[:63]}".removeprefix(".")
        if key in fields:
            name = f"{struct.cls.__name__}.{fields[key].name}"
            known[key] = _known_part(value, fields[key].type, where, name, unknown)
        elif key == struct.tag_field:
            known[key] = value
        else:
            unknown.append(where)
    return known


def _has_tag_of(kind: inspect.Type, data: Any) -> bool:
    """Whether the data could be this member of a union. Only tagged structs can be told apart."""
    if isinstance(kind, inspect.StructType) and kind.tag_field:
        return isinstance(data, dict) and data.get(kind.tag_field) == kind.tag
    return True


def values_of(kind: inspect.Type) -> list[Any]:
    """The values of an enumeration, or none for any other type."""
    if isinstance(kind, inspect.EnumType):
        return [member.value for member in kind.cls]
    return list(kind.values) if isinstance(kind, inspect.LiteralType) else []


def _merged(stored: Any, before: Any, after: Any) -> Any:
    """Make the edit from `before` to `after` in `stored`, the JSON that `before` was read from."""
    if after == before:
        return stored
    if isinstance(after, tuple) and isinstance(before, tuple):
        # Items have no identity, so only one that is unchanged keeps its unknown parts.
        return [stored[before.index(item)] if item in before else item for item in after]
    if isinstance(after, dict) and isinstance(before, dict):
        return {k: _merged(stored[k], before[k], v) if k in before else v for k, v in after.items()}
    same_struct = isinstance(after, msgspec.Struct) and type(before) is type(after)
    if not same_struct or isinstance(after, _REPLACED_WHOLE):
        return after
    merged = dict(stored)
    for name, key in zip(after.__struct_fields__, after.__struct_encode_fields__, strict=True):
        old, new = getattr(before, name), getattr(after, name)
        if new != old:
            merged[key] = _merged(stored[key], old, new) if key in stored else new
    return merged
