"""Every stored type and every served kind, found by looking, so that no list can go stale."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache

import trueup_schemas
from trueup_schemas.base import Named, Record
from trueup_schemas.resource import Resource, Status


def _descendants(parent: type[Record]) -> Iterator[type[Record]]:
    for child in parent.__subclasses__():
        yield child
        yield from _descendants(child)


@cache
def records() -> Mapping[str, type[Record]]:
    """All record types, by name."""
    for module in pkgutil.iter_modules(trueup_schemas.__path__):
        importlib.import_module(f"trueup_schemas.{module.name}")
    return {
        each.__name__: each
        for each in sorted(_descendants(Record), key=lambda each: each.__name__)
        if each not in (Named, Resource, Status) and each.__module__.startswith("trueup_schemas.")
    }


@cache
def kinds() -> Mapping[str, type[Resource]]:
    """The record types that the API serves, by kind."""
    return {name: each for name, each in records().items() if issubclass(each, Resource)}
