"""Strict checking of JSON data against any schema type.

msgspec stops at the first error, ignores unknown fields and quotes values. This module reports
every error with its path, and quotes no value, because a value could be a misplaced secret.
"""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec
from msgspec import inspect

from trueup.core.documents.shapes import Shape, Shapes, shapes_of
from trueup_schemas.base import Json, Problem

Hints = Mapping[str, str]
"""Remedies for unknown fields that are not misspellings, by field name."""

_NOUNS: Mapping[type, str] = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a mapping",
    type(None): "empty",
}


@dataclass(frozen=True, kw_only=True)
class UnknownField(Problem):
    """A field that the schema does not have: `key`, in the mapping `parent`."""

    parent: Json = field(repr=False, compare=False)
    """The mapping is left out of the repr, because it may hold a secret."""
    key: str


def check(
    value: object, schema: type, path: str = "", hints: Hints | None = None
) -> Iterator[Problem]:
    return iter(_check(value, shapes_of(schema), path, hints or {}))


def child(path: str, key: str) -> str:
    """The path of a field. A key that is not a name may be stray file contents, so it is hidden."""
    if re.fullmatch(r"[A-Za-z_][\w-]{0,62}", key, re.ASCII):
        return f"{path}.{key}" if path else key
    return f"{path}[{key}]" if re.fullmatch(r"[\w./ -]{1,100}", key) else f"{path}[...]"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for a word that is not among the choices."""
    by_spelling = {choice.lower(): choice for choice in choices if choice}
    if near := difflib.get_close_matches(word[:100].lower(), by_spelling, n=1, cutoff=0.7):
        return f"did you mean {by_spelling[near[0]]}?"
    return f"use one of {', '.join(by_spelling.values())}" if by_spelling else "remove it"


def _check(value: Any, shapes: Shapes, path: str, hints: Hints) -> Iterable[Problem]:
    if not (fitting := shapes.get(type(value))):
        return [_wrong_type(value, shapes, path)]
    if fitting[0].unconstrained:
        return ()
    match fitting[0].schema:
        case inspect.StructType():
            return _check_struct(value, fitting, path, hints)
        case inspect.DictType() | inspect.CollectionType() as schema:
            length = _check_length(len(value), schema, "entries", path)
            return chain(length, _check_items(value, fitting[0].items, path, hints))
        case scalar:
            return _check_scalar(value, scalar, path)


def _check_items(value: Any, shapes: Shapes, path: str, hints: Hints) -> Iterator[Problem]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _check(item, shapes, child(path, key), hints)
    else:
        for index, item in enumerate(value):
            yield from _check(item, shapes, f"{path}[{index}]", hints)


def _wrong_type(value: object, shapes: Shapes, path: str) -> Problem:
    allowed = dict.fromkeys(chain.from_iterable(shapes.values()))
    wanted = [shape.json_types[0] for shape in allowed if shape.json_types != (type(None),)]
    if str in wanted and isinstance(value, int | float):
        remedy = "put it in quotes"
    elif list in wanted:
        remedy = "start each entry with '- ', or write [] for none"
    elif isinstance(value, str) and (int in wanted or bool in wanted):
        remedy = "write it without quotes"
    else:
        remedy = "check the indentation"
    expected = " or ".join(_NOUNS[json_type] for json_type in wanted)
    return Problem(path, f"is {_NOUNS.get(type(value), 'not JSON')}, not {expected}", remedy)


def _check_struct(value: Json, structs: list[Shape], path: str, hints: Hints) -> Iterator[Problem]:
    struct = structs[0]
    if tag_field := struct.tag_field:
        tags = {shape.tag: shape for shape in structs}
        tag = str(value.get(tag_field, struct.tag if len(tags) == 1 else ""))
        if tag not in tags:
            yield Problem(child(path, tag_field), "is not a known value", suggest(tag, tags))
            return
        struct = tags[tag]
    fields = struct.fields
    for key, item in value.items():
        if key in fields:
            yield from _check(item, fields[key], f"{path}.{key}" if path else key, hints)
        elif key != tag_field:
            remedy = hints.get(key) or _indentation_remedy(key, struct) or suggest(key, fields)
            yield UnknownField(
                child(path, key), "is not a known field", remedy, parent=value, key=key
            )
    for key in struct.required:
        if key not in value:
            yield Problem(child(path, key), "is missing", "add it")


def _indentation_remedy(key: str, struct: Shape) -> str:
    """The remedy for a field that is indented one level too little, if it is such a field."""
    parents = [
        name
        for name, shapes in struct.fields.items()
        for inner in shapes.get(dict, ())
        if key in inner.fields
    ]
    return f"indent it under {' or '.join(parents)}" if parents else ""


def _check_length(
    length: int,
    schema: inspect.StrType | inspect.CollectionType | inspect.DictType,
    unit: str,
    path: str,
) -> Iterator[Problem]:
    if schema.min_length is not None and length < schema.min_length:
        yield Problem(path, f"has {length} {unit}", f"give at least {schema.min_length}")
    if schema.max_length is not None and length > schema.max_length:
        yield Problem(path, f"has {length} {unit}", f"give at most {schema.max_length}")


def _check_scalar(value: Any, schema: inspect.Type, path: str) -> Iterator[Problem]:
    match schema:
        case inspect.LiteralType(values=values) if value not in values:
            yield Problem(path, "is not a known value", suggest(str(value), map(str, values)))
        case inspect.StrType(pattern=pattern):
            yield from _check_length(len(value), schema, "characters", path)
            # Every pattern is anchored, but Python's `$` also matches before a final line break.
            if pattern and not re.fullmatch(pattern, value):
                yield Problem(path, "has the wrong form", f"make it match {pattern}")
        case inspect.IntType() | inspect.FloatType():
            if schema.ge is not None and value < schema.ge:
                yield Problem(path, "is too small", f"give at least {schema.ge}")
            elif schema.le is not None and value > schema.le:
                yield Problem(path, "is too large", f"give at most {schema.le}")
            elif abs(value) >= 2**63:
                yield Problem(path, "is too large", "give a number that fits in 64 bits")
        case inspect.BytesType() if not _converts(value, bytes):
            yield Problem(path, "is not valid base64", "encode it with `base64 -w0`")
        case inspect.DateTimeType() if not _converts(value, datetime):
            yield Problem(path, "is not a time", "write it as 2026-01-31T12:00:00Z")
        case inspect.DateTimeType(tz=True) if msgspec.convert(value, datetime).tzinfo is None:
            yield Problem(path, "has no time zone", "end it with Z, or an offset such as +01:00")


def _converts(value: str, target: type) -> bool:
    try:
        msgspec.convert(value, target)
    except msgspec.ValidationError:
        return False
    return True
