"""Which versions of Ignition are read, and how each becomes 3.5."""

from collections.abc import Iterator
from typing import Any

import msgspec

from trueup.domain.ignition import legacy
from trueup_schemas.base import Json, Problem
from trueup_schemas.ignition import Config

LEGACY = ("2.0.0", "2.1.0", "2.2.0")
VERSIONS = (*LEGACY, "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0")

INTRODUCED = {
    "ignition.proxy": "3.1.0",
    "storage.filesystems.mountOptions": "3.1.0",
    "storage.luks": "3.2.0",
    "storage.disks.partitions.resize": "3.2.0",
    "passwd.users.shouldExist": "3.2.0",
    "passwd.groups.shouldExist": "3.2.0",
    "kernelArguments": "3.3.0",
    "storage.luks.discard": "3.4.0",
    "storage.luks.openOptions": "3.4.0",
    "storage.luks.clevis.tang.advertisement": "3.4.0",
    "storage.luks.cex": "3.5.0",
}
"""The fields that 3.0 lacks. Ignition passes over them in a config that declares less."""
_STEPS = [(field.split("."), since) for field, since in INTRODUCED.items()]


def declared(config: Json) -> object:
    ignition = config.get("ignition")
    return ignition.get("version") if isinstance(ignition, dict) else None


def lift(config: Json) -> Config:
    """A reviewed config in the 3.5 types. It decodes no contents."""
    if declared(config) in LEGACY:
        config = legacy.without_repeats(legacy.translate(config))
    return msgspec.convert(config, Config)


def too_new(config: Json, version: str, path: str) -> Iterator[Problem]:
    for steps, since in _STEPS:
        if version < since and steps[0] in config:
            for where in _uses(config, steps, path):
                yield Problem(
                    where,
                    f"does not exist in Ignition {version}",
                    f"set ignition.version to {since} or later",
                )


def _uses(value: Any, steps: list[str], path: str) -> Iterator[str]:
    if not steps:
        if value not in ({}, []):
            yield path
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _uses(each, steps, f"{path}[{index}]")
    elif steps[0] in value:
        yield from _uses(value[steps[0]], steps[1:], f"{path}.{steps[0]}")
