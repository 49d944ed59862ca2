"""Validates the manifests from `-f` without asking a server."""

from collections.abc import Iterable
from dataclasses import replace

from trueup.api.rules.admission.manifests import Manifest
from trueup.api.rules.admission.parsing import MAX_PROBLEMS, Parsed
from trueup.cli.client import batch
from trueup.cli.client.files import Source
from trueup.cli.printing import warn
from trueup.core.documents.json_merge import merge_patch
from trueup.core.domain import builtin
from trueup.core.domain.refusal import Refused
from trueup_schemas.base import Json, Problem
from trueup_schemas.catalog import kinds
from trueup_schemas.columns import at
from trueup_schemas.resource import Resource


def served(paths: Iterable[Source], recursive: bool) -> list[Manifest]:
    """Read manifests, and skip those for another server. A misspelt kind is kept, and refused."""
    groups = {kind.api.group for kind in kinds().values()} - {""}
    found = []
    for manifest in batch.read(paths, recursive):
        version = manifest.data.get("apiVersion")
        foreign = isinstance(version, str) and version.rpartition("/")[0] not in groups
        if foreign and manifest.kind.lower() not in map(str.lower, kinds()):
            warn(f"{manifest.where}: skipping a {manifest.kind}, which trueup does not serve")
        else:
            found.append(manifest)
    return found


def resources(
    manifests: Iterable[Manifest], namespace: str | None = None, *, quiet: bool = False
) -> list[Resource]:
    """Parse manifests as an empty server would, or raise `Refused` with all their problems."""
    found: dict[tuple[str, str], tuple[Resource, Manifest]] = {}
    problems: list[Problem] = []
    for manifest in manifests:
        try:
            parsed = checked(manifest, namespace)
        except Refused as refusal:
            problems += refusal.problems
            continue
        for warning in () if quiet else parsed.warnings:
            warn(str(warning))
        address = manifest.kind, parsed.resource.key
        if address in found:
            problems.append(batch.repeated(manifest, found[address][1]))
        else:
            found[address] = parsed.resource, manifest
    if problems:
        raise Refused(problems[:MAX_PROBLEMS])
    return [resource for resource, _ in found.values()]


def checked(manifest: Manifest, namespace: str | None) -> Parsed:
    """Parse a manifest, or raise `Refused`. One for a built-in object may leave fields out."""
    defaults = _defaults(manifest, namespace or "default")
    return replace(manifest, data=merge_patch(defaults, manifest.data, keep_nulls=True)).check()


def _defaults(manifest: Manifest, namespace: str) -> Json:
    """Find the default namespace or the built-in object that `apply` would merge into."""
    kind, name = kinds().get(manifest.kind), at("metadata", "name")(manifest.data)
    if kind and kind.api.namespaced:
        return {"metadata": {"namespace": namespace}}
    built_in = (
        resource for resource in builtin.RESOURCES if (type(resource), resource.key) == (kind, name)
    )
    return next((resource.manifest() for resource in built_in), {})
