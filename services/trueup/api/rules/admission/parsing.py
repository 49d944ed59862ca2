"""Turns one manifest into a typed resource, or reports every reason why it is not valid."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from trueup.api.rules.admission import secrets
from trueup.api.rules.admission.version_paths import as_written
from trueup.bootimage.rules.streams import stream_warnings
from trueup.builder.rules import containerfiles
from trueup.core.documents import fields
from trueup.core.documents.metadata import (
    annotation_warnings,
    is_subdomain,
    label_problems,
    metadata_problems,
    namespace_problems,
)
from trueup.core.documents.trees import MAX_DEPTH
from trueup.core.domain.refusal import AdmissionWarning, Refused
from trueup.core.objects.managed_fields.managers import with_entries
from trueup.machines.rules.machinesets import machine_set_problems
from trueup.render.rules.generated.configs import Source, source_problems
from trueup.render.rules.machineconfigs import review, review_host_config
from trueup_schemas.base import Json, Problem
from trueup_schemas.catalog import kinds
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import ConfigMap, Namespace, Secret
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.machines import MachineSet
from trueup_schemas.names import PER_NODE
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.resource import Conversion, Resource

MAX_PROBLEMS = 50
"""How many problems are reported. Finding all of them in a huge manifest would take long."""
MAX_UNKNOWN_FIELDS = 1000
"""How many unknown fields are dropped from one manifest. One that has more is refused."""

SERVER_SET = frozenset(
    {
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "generation",
        "resourceVersion",
        "selfLink",
        "uid",
    }
)
_MCO_FINALIZER = re.compile(r"99-[\w.-]{1,253}-(kubelet|containerruntime)(-\d)?")
"""MCO gives a KubeletConfig or a ContainerRuntimeConfig its generated config as a finalizer."""
_LABEL_MAPS = (".labels", ".matchLabels")
_NESTING = (dict, list, tuple)


@dataclass(frozen=True)
class Parsed:
    resource: Resource
    warnings: tuple[Problem, ...] = ()


def parse(manifest: Json, *, strict: bool = True, stored: Resource | None = None) -> Parsed:
    """Check a manifest by itself, and drop what servers set. Raises `Refused`.

    Unless it is `strict`, a field that the kind does not have is dropped, with a warning.
    If the manifest is an update, `stored` is the object as it is now.
    """
    if not isinstance(manifest, dict):
        raise Refused([Problem("", "this is not a manifest", "give apiVersion, kind and metadata")])
    warnings: list[Problem] = []
    kind = _kind(manifest)
    body = _without_nulls(_without_owners(manifest), "", 0, warnings)
    _drop_server_fields(body, kind, warnings)
    if kind is Secret:
        _unwrap_base64(body.get("data"))
    current = body.get("apiVersion") == kind.api.api_version
    conversion = None if current else _conversion(body.get("apiVersion"), kind)
    if not strict:
        body = _without_unknown_fields(body, conversion.schema if conversion else kind, warnings)
    if conversion is None:
        return _checked(body, kind, warnings, stored)
    _refuse(fields.check(_fields_of(body), conversion.schema))
    try:
        parsed = _checked(_without_nulls(conversion.up(body), "", 0, []), kind, warnings, stored)
    except Refused as refusal:
        raise Refused(as_written(refusal.problems, body, conversion)) from None
    return Parsed(parsed.resource, tuple(as_written(parsed.warnings, body, conversion)))


def _checked(
    body: Json, kind: type[Resource], warnings: list[Problem], stored: Resource | None
) -> Parsed:
    resource = _convert(body, kind)
    if isinstance(resource, Secret):
        resource = secrets.as_stored(resource)
    if stored:
        resource = with_entries(resource, stored.metadata.managed_fields)
    unchanged = stored if stored and _has_same_contents(resource, stored) else None
    # An object that an earlier version accepted can still be relabelled, such as to leave its pool.
    tolerated = cache(lambda: set(_problems(unchanged) if unchanged else ()))

    def errors() -> Iterator[Problem]:
        for problem in _problems(resource):
            if isinstance(problem, AdmissionWarning) or problem in tolerated():
                warnings.append(AdmissionWarning(problem.path, problem.message, problem.remedy))
            else:
                yield problem

    _refuse(errors())
    return Parsed(resource, tuple(warnings[:MAX_PROBLEMS]))


def _has_same_contents(new: Resource, old: Resource) -> bool:
    """Whether only metadata differs, and not the annotation that changes how files are read."""
    read_alike = new.metadata.annotations.get(PER_NODE) == old.metadata.annotations.get(PER_NODE)
    return read_alike and replace(new, metadata=old.metadata) == old


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(islice(problems, MAX_PROBLEMS)):
        raise Refused(found)


def _kind(manifest: Json) -> type[Resource]:
    name = manifest.get("kind")
    if not isinstance(name, str) or not name:
        raise Refused([Problem("kind", "is missing", "add it, as in `kind: MachineConfig`")])
    if name not in kinds():
        shown = name if re.fullmatch(r"\w{1,63}", name) else "this"
        message = f"{shown} is not a kind that trueup serves"
        raise Refused([Problem("kind", message, fields.suggest(name, kinds()))])
    return kinds()[name]


def _without_owners(manifest: Json) -> Json:
    """managedFields is dropped before depth is checked, as it nests deeper than its fields do."""
    if not isinstance(metadata := manifest.get("metadata"), dict):
        return manifest
    return manifest | {"metadata": metadata | {"managedFields": None}}


def _without_nulls(value: Any, path: str, depth: int, warnings: list[Problem]) -> Any:
    """A copy of `value` in which, as in kubectl, a null field is an absent one."""
    if not isinstance(value, _NESTING):
        return value
    if depth >= MAX_DEPTH:
        raise Refused([Problem("", f"the manifest nests over {MAX_DEPTH} deep", "flatten it")])
    if not isinstance(value, dict):
        return [
            _without_nulls(item, f"{path}[{index}]", depth + 1, warnings)
            for index, item in enumerate(value)
        ]
    if path.endswith(_LABEL_MAPS) and None in value.values():
        warnings.extend(
            AdmissionWarning(
                fields.child(path, key), "has no value and is dropped", 'write "" to keep it'
            )
            for key, item in value.items()
            if item is None
        )
    kept = {}
    for key, item in value.items():
        if type(item) is str:
            kept[key] = item
        elif item is not None:
            kept[key] = _without_nulls(item, f"{path}.{key}" if path else key, depth + 1, warnings)
    return kept


def _drop_server_fields(body: Json, kind: type[Resource], warnings: list[Problem]) -> None:
    """Remove the fields that an export from a cluster has, and warn of those that may be meant."""
    status, metadata = body.pop("status", None), body.get("metadata")
    if not isinstance(metadata, dict):
        return
    if status and not metadata.keys() & {"resourceVersion", "uid"}:
        warnings.append(
            AdmissionWarning("status", "is dropped, as only trueup writes it", "remove it")
        )
    if not kind.api.namespaced and metadata.pop("namespace", None):
        message = f"is dropped, as a {kind.__name__} has none"
        warnings.append(AdmissionWarning("metadata.namespace", message, "remove it"))
    if isinstance(finalizers := metadata.get("finalizers"), list):
        metadata["finalizers"] = [n for n in finalizers if not _MCO_FINALIZER.fullmatch(str(n))]
        if metadata["finalizers"] != finalizers:
            message = "those of MCO are dropped, as nothing here would remove them"
            warnings.append(AdmissionWarning("metadata.finalizers", message, "leave them out"))
    if "name" in metadata:
        metadata.pop("generateName", None)
    for key in SERVER_SET.intersection(metadata):
        del metadata[key]


def _without_unknown_fields(body: Json, schema: type, warnings: list[Problem]) -> Json:
    kept = _fields_of(body)
    for problem in list(islice(fields.check(kept, schema), MAX_UNKNOWN_FIELDS)):
        if isinstance(problem, fields.UnknownField):
            del problem.parent[problem.key]
            warnings.append(
                AdmissionWarning(problem.path, f"{problem.message}, and is dropped", problem.remedy)
            )
    return {"apiVersion": body["apiVersion"], "kind": body["kind"]} | kept


def _unwrap_base64(data: object) -> None:
    """Kubernetes takes base64 that is broken into lines, as the base64 program prints it."""
    if isinstance(data, dict):
        for key, value in data.items():
            if isinstance(value, str):
                data[key] = value.replace("\r", "").replace("\n", "")


def _conversion(given: object, kind: type[Resource]) -> Conversion:
    api = kind.api
    for version, conversion in api.older.items():
        if given == f"{api.group}/{version}".lstrip("/"):
            return conversion
    message = f"is not one that serves {kind.__name__}" if given else "is missing"
    raise Refused([Problem("apiVersion", message, f"write {api.api_version}")])


def _fields_of(body: Json) -> Json:
    return {key: value for key, value in body.items() if key not in ("apiVersion", "kind")}


def _convert(body: Json, kind: type[Resource]) -> Resource:
    body = _fields_of(body)
    _refuse(fields.check(body, kind, hints={"generateName": "give a name instead"}))
    try:
        return msgspec.convert(body, kind)
    except msgspec.ValidationError as error:
        # A constraint that `fields` does not know. msgspec's own words may quote the value.
        path = str(error).partition(" - at `$")[2].strip(".`")
        remedy = f"see `kubectl explain {kind.api.plural}`"
        raise Refused([Problem(path, "is not a valid value", remedy)]) from None


def _problems(resource: Resource) -> Iterator[Problem]:
    yield from metadata_problems(resource.metadata)
    yield from annotation_warnings(resource)
    yield from resource.problems()
    match resource:
        case MachineConfig():
            yield from review(resource)
        case HostConfig():
            yield from review_host_config(resource)
        case _ if isinstance(resource, Source):
            yield from source_problems(resource)
        case Secret():
            yield from secrets.secret_problems(resource)
        case ConfigMap():
            yield from secrets.config_map_problems(resource)
            yield from stream_warnings(resource)
        case JoinToken():
            yield from label_problems("spec.nodeLabels", resource.spec.node_labels)
            if not is_subdomain(resource.spec.node_name or "any"):
                remedy = "use lower-case letters, digits, '-' and '.'"
                yield Problem("spec.nodeName", "is not a valid name", remedy)
        case MachineSet():
            yield from machine_set_problems(resource)
        case MachineOSConfig():
            yield from containerfiles.review(resource)
        case Namespace():
            yield from namespace_problems("metadata.name", resource.metadata.name)
