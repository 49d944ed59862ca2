"""Generates the files of CRI-O and container storage from a pool's ContainerRuntimeConfigs."""

import math
import re
from collections.abc import Iterator, Sequence

import tomli_w

from trueup.core.documents.json_merge import merge_patch
from trueup.render.rules.generated.quantities import amount, quantity_problems
from trueup.render.rules.generated.templates import Templates
from trueup_schemas.base import Json, Problem
from trueup_schemas.generators import ContainerRuntimeConfig, RuntimeSettings

STORAGE = "/etc/containers/storage.conf"
DROP_INS = "/etc/crio/crio.conf.d"

_PATH = "spec.containerRuntimeConfig"
_DEFAULT_STORAGE = {
    "storage": {
        "driver": "overlay",
        "runroot": "/run/containers/storage",
        "graphroot": "/var/lib/containers/storage",
    }
}
_MIN_PIDS = 20
_LOG_BUFFER_BYTES = 8192
_MAX_BYTES = 2**63 - 1
_STORAGE_SIZE = re.compile(r"[0-9]+(\.[0-9]+)?([kKmMGTP]i?)?")
"""The quantities that container storage reads as they are written."""


def files(
    sources: Sequence[ContainerRuntimeConfig], templates: Templates
) -> Iterator[tuple[str, str]]:
    crio: Json = {}
    storage: Json = {}
    for source in sources:
        crio |= _without_unset(_crio(source.spec.container_runtime_config))
        storage |= _without_unset(_storage(source.spec.container_runtime_config))
    for key, value in crio.items():
        first, *rest = key.split("_")
        path = f"{DROP_INS}/01-ctrcfg-{first}{''.join(map(str.title, rest))}"
        yield path, tomli_w.dumps({"crio": {"runtime": {key: value}}})
    if storage:
        start = templates.toml(STORAGE) or _DEFAULT_STORAGE
        yield STORAGE, tomli_w.dumps(merge_patch(start, {"storage": {"options": storage}}))


def problems(settings: RuntimeSettings) -> Iterator[Problem]:
    if settings.pids_limit and settings.pids_limit < _MIN_PIDS:
        yield Problem(f"{_PATH}.pidsLimit", "is too small", f"give 0, or at least {_MIN_PIDS}")
    yield from _size_problems(f"{_PATH}.overlaySize", settings.overlay_size or 0)
    path, size = f"{_PATH}.logSizeMax", settings.log_size_max or 0
    if malformed := list(_size_problems(path, size, signed=True)):
        yield from malformed
    elif 0 < amount(size) <= _LOG_BUFFER_BYTES:
        yield Problem(
            path, "is too small", f"give more than {_LOG_BUFFER_BYTES}, or -1 for no limit"
        )


def _size_problems(path: str, size: int | str, *, signed: bool = False) -> Iterator[Problem]:
    if malformed := list(quantity_problems(path, size, signed=signed)):
        yield from malformed
    elif abs(amount(size)) > _MAX_BYTES:
        yield Problem(path, "is too large", "give less than 8Ei")


def _crio(settings: RuntimeSettings) -> Json:
    return {
        "log_level": settings.log_level,
        "pids_limit": settings.pids_limit,
        "log_size_max": int(amount(settings.log_size_max or 0)) or None,
        "default_runtime": settings.default_runtime,
        "additional_artifact_stores": [store.path for store in settings.additional_artifact_stores],
    }


def _storage(settings: RuntimeSettings) -> Json:
    size = str(settings.overlay_size or 0)
    readable = size if _STORAGE_SIZE.fullmatch(size) else str(math.ceil(amount(size)))
    return {
        "size": readable if amount(size) else None,
        "additionalimagestores": [store.path for store in settings.additional_image_stores],
        # The suffix makes the runtime name the image whose layers it asks the store for.
        "additionallayerstores": [
            f"{store.path}:ref" for store in settings.additional_layer_stores
        ],
    }


def _without_unset(values: Json) -> Json:
    return {key: value for key, value in values.items() if value not in (None, "", [])}
