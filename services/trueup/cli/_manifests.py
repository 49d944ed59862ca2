"""Manifests from `-f`, for the commands that judge them without a server's help."""

from collections.abc import Iterable
from pathlib import Path

from trueup.cli._printing import warn
from trueup.domain import manifests
from trueup.domain.manifests import Manifest
from trueup.domain.parsing import MAX_PROBLEMS
from trueup.domain.refusal import Refused
from trueup_schemas.base import Problem
from trueup_schemas.catalog import kinds
from trueup_schemas.resource import Resource


def served(paths: Iterable[Path]) -> list[Manifest]:
    """Leaves out what is plainly for another server. A misspelt kind stays, to be refused."""
    groups = {each.api.group for each in kinds().values()} - {""}
    found = []
    for manifest in manifests.load(paths):
        version = manifest.data.get("apiVersion")
        foreign = isinstance(version, str) and version.rpartition("/")[0] not in groups
        if foreign and manifest.kind.lower() not in map(str.lower, kinds()):
            warn(f"{manifest.where}: skipping a {manifest.kind}, which trueup does not serve")
        else:
            found.append(manifest)
    return found


def resources(paths: Iterable[Path]) -> list[Resource]:
    """Prints the warnings. Raises `Refused` with the problems of all the manifests."""
    found: dict[tuple[str, str], tuple[Resource, str]] = {}
    problems: list[Problem] = []
    for manifest in served(paths):
        try:
            parsed = manifest.check()
        except Refused as refusal:
            problems += refusal.problems
            continue
        for each in parsed.warnings:
            warn(str(each))
        address = manifest.kind, parsed.resource.key
        if address in found:
            warn(f"{manifest.where}: {'/'.join(address)} replaces the one at {found[address][1]}")
        found[address] = parsed.resource, manifest.where
    if problems:
        raise Refused(problems[:MAX_PROBLEMS])
    return [resource for resource, _ in found.values()]
