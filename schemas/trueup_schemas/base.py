"""Base classes. Every type is frozen, built by keyword, and has camelCase names in JSON."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, dataclass_transform

import msgspec

Json = dict[str, Any]


class _Defaults(msgspec.StructMeta):
    # A metaclass, because msgspec does not pass `kw_only` on to subclasses.
    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: Json, **options: Any
    ) -> "_Defaults":
        defaults: Json = {"frozen": True, "kw_only": True, "omit_defaults": True, "rename": "camel"}
        # Data from JSON has no cycles, so the garbage collector need not walk a large fleet's.
        defaults["gc"] = bool(options.get("dict"))
        return super().__new__(cls, name, bases, namespace, **(defaults | options))


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(msgspec.field,))
class Struct(msgspec.Struct, metaclass=_Defaults, frozen=True):
    pass


class Record(Struct):
    """Anything that is stored. It is stored under its class name and key, so neither may change."""

    @property
    def key(self) -> str:
        raise NotImplementedError

    def blobs(self) -> Iterable[str]:
        """The digests of the blobs that must be kept for as long as this record exists."""
        return ()


class Named(Record):
    """A record that passes between services. Users see it only through a resource."""

    name: str

    @property
    def key(self) -> str:
        return self.name


@dataclass(frozen=True)
class Problem:
    """Something wrong with one field. It never quotes file contents or secrets."""

    path: str
    message: str
    remedy: str = ""

    def __str__(self) -> str:
        text = f"{self.path}: {self.message}" if self.path else self.message
        return f"{text}; {self.remedy}" if self.remedy else text


def unless_given(value: int) -> int:
    """A default number that is still stored and served if a user writes it out.

    msgspec leaves out a value that is the same object as its default, as any small number is.
    OpenTofu and Argo CD would take that for the server having lost the field.
    """

    class Default(enum.IntEnum):
        VALUE = value

    return Default.VALUE


def doc(description: str, **constraints: Any) -> msgspec.Meta:
    """Describe a field, for JSON Schema and `kubectl explain`."""
    return msgspec.Meta(description=description, **constraints)
