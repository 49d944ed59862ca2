"""Kubernetes' rules for names, labels and annotations."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from trueup.core.documents.fields import child
from trueup.core.domain.refusal import AdmissionWarning
from trueup.core.objects.deletion import FOREGROUND, ORPHAN
from trueup_schemas.base import Problem
from trueup_schemas.names import (
    AUTO_REPAIR,
    BUILD_READS,
    LAST_APPLIED,
    PATCH,
    PER_NODE,
    REBOOT,
    REPAIR,
    TRUEUP_GROUP,
)
from trueup_schemas.resource import ObjectMeta, Resource

MAX_ANNOTATION_BYTES = 256 * 1024

_KINDS = {
    AUTO_REPAIR: ("MachineConfigPool",),
    BUILD_READS: ("MachineOSConfig",),
    PER_NODE: ("MachineConfig", "HostConfig"),
    PATCH: ("MachineConfigPool",),
    REBOOT: ("MachineConfigPool", "Node"),
    REPAIR: ("Node",),
}
"""The annotations that trueup acts on, each with the kinds that it belongs on."""
_NAMES = [key.partition("/")[2] for key in _KINDS]
_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?")
_SUBDOMAIN = re.compile(rf"{_LABEL.pattern}(?:\.{_LABEL.pattern})*")
_WORD = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_WORD_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_KEY_RULE = f"after an optional domain and '/', use {_WORD_RULE}"


def is_subdomain(name: str) -> bool:
    return len(name) <= 253 and bool(_SUBDOMAIN.fullmatch(name))


def metadata_problems(metadata: ObjectMeta) -> Iterator[Problem]:
    if not is_subdomain(metadata.name):
        yield Problem(
            "metadata.name",
            "is not a valid name",
            "use at most 253 lower-case letters, digits, '-' and '.', "
            "with a letter or digit at each end",
        )
    if metadata.namespace:
        yield from namespace_problems("metadata.namespace", metadata.namespace)
    yield from label_problems("metadata.labels", metadata.labels)
    yield from _finalizer_problems(metadata.finalizers)
    size = 0
    for key, value in metadata.annotations.items():
        size += len(key.encode()) + len(value.encode())
        if not _is_key(key.lower()):
            yield _bad_key("metadata.annotations", key)
    # kubectl's own copy of the manifest is exempt, or `apply` would fail for any large config.
    size -= len(metadata.annotations.get(LAST_APPLIED, "").encode())
    if size > MAX_ANNOTATION_BYTES:
        yield Problem(
            "metadata.annotations", f"hold {size} bytes", f"keep them to {MAX_ANNOTATION_BYTES}"
        )


def _finalizer_problems(finalizers: tuple[str, ...]) -> Iterator[Problem]:
    for index, name in enumerate(finalizers):
        if not _is_key(name):
            yield Problem(f"metadata.finalizers[{index}]", "is not a valid name", _KEY_RULE)
    if FOREGROUND in finalizers and ORPHAN in finalizers:
        yield Problem("metadata.finalizers", f"has both {FOREGROUND} and {ORPHAN}", "keep one")


def annotation_warnings(resource: Resource) -> Iterator[Problem]:
    """Warn of mistakes in trueup's own annotations, which have no schema to catch them."""
    for key, value in resource.metadata.annotations.items():
        group, _, name = key.partition("/")
        if group != TRUEUP_GROUP:
            continue
        path = child("metadata.annotations", key)
        if key not in _KINDS:
            for meant in get_close_matches(name[:63], _NAMES, 1, 0.8):
                yield AdmissionWarning(path, "has no effect", f"did you mean {group}/{meant}?")
        elif type(resource).__name__ not in _KINDS[key]:
            yield AdmissionWarning(
                path, "has no effect here", f"put it on a {' or a '.join(_KINDS[key])}"
            )
        elif key == AUTO_REPAIR and value not in ("true", "false"):
            message = "is not a known value, so it is off"
            yield AdmissionWarning(path, message, 'write "true" or "false"')


def namespace_problems(path: str, name: str) -> Iterator[Problem]:
    if len(name) > 63 or not _LABEL.fullmatch(name):
        yield Problem(
            path,
            "is not a valid namespace name",
            "use at most 63 lower-case letters, digits and '-', with a letter or digit at each end",
        )


def label_problems(path: str, labels: Mapping[str, str]) -> Iterator[Problem]:
    for key, value in labels.items():
        if not _is_key(key):
            yield _bad_key(path, key)
        if value and not _WORD.fullmatch(value):
            yield Problem(child(path, key), "is not a valid label value", f"use {_WORD_RULE}")


def _is_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return bool(_WORD.fullmatch(name)) and (not slash or is_subdomain(prefix))


def _bad_key(path: str, key: str) -> Problem:
    return Problem(child(path, key), "is not a valid key", _KEY_RULE)
