"""Reads the Machine API's objects from a cluster's export or a must-gather folder."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from trueup.api.rules.admission.manifests import Manifest
from trueup.cli.client import files
from trueup.core.domain.refusal import Refused
from trueup.races.rules.exports import MACHINE, SETS, Exported
from trueup_schemas.base import Json, Problem
from trueup_schemas.machines import Machine
from trueup_schemas.resource import ObjectMeta

EXPORT = "oc get machinesets,machines -n openshift-machine-api -o yaml --show-managed-fields"
ARCHIVES = (".tar", ".gz", ".tgz", ".xz", ".zip")


class _Object(msgspec.Struct):
    metadata: ObjectMeta
    spec: Json


def load(paths: tuple[Path, ...]) -> list[Exported]:
    """Raises `Refused`. If an object is given twice, the newer copy is used."""
    manifests = files.load(_sources(paths), recursive=True)
    objects = [_parse(manifest) for manifest in manifests if _is_wanted(manifest)]
    objects.sort(key=lambda it: (it.created, it.metadata.generation))
    kinds = {it.kind for it in objects}
    for name, wanted in (("MachineSets", SETS), ("Machines", (MACHINE,))):
        if kinds.isdisjoint(wanted):
            where, remedy = ", ".join(map(str, paths)), f"give a must-gather folder, or `{EXPORT}`"
            raise Refused([Problem(where, f"has no {name} of {Machine.api.group}", remedy)])
    return list({(it.kind, it.key): it for it in objects}.values())


def _sources(paths: Iterable[Path]) -> Iterator[Path]:
    """A must-gather has a folder for each API group, among many files that are not manifests."""
    for path in paths:
        if path.suffix.lower() in ARCHIVES and path.is_file():
            raise Refused([Problem(str(path), "is an archive", "unpack it, and give the folder")])
        if path.is_dir() and (namespaces := sorted(path.glob("**/namespaces/"))):
            yield from (
                it for top in namespaces for it in sorted(top.glob(f"*/{Machine.api.group}"))
            )
        else:
            yield path


def _is_wanted(manifest: Manifest) -> bool:
    group = str(manifest.data.get("apiVersion")).partition("/")[0]
    return group == Machine.api.group and manifest.kind in (*SETS, MACHINE)


def _parse(manifest: Manifest) -> Exported:
    def refusal(path: str, message: str) -> Refused:
        return Refused([manifest.locate(Problem(path, message, f"export it with `{EXPORT}`"))])

    try:
        parsed = msgspec.convert(manifest.data, _Object)
    except msgspec.ValidationError as error:
        message, _, path = str(error).partition(" - at `$.")
        raise refusal(path.removesuffix("`"), f"cannot be read ({message})") from None
    metadata = parsed.metadata
    # Both are put into the shell command that is suggested for a race, so they must be plain.
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*/[a-z0-9-]*", f"{metadata.name}/{metadata.namespace}"):
        raise refusal("metadata.name", "is not a name and namespace that a cluster would accept")
    if not metadata.creation_timestamp:
        raise refusal("metadata.creationTimestamp", "is missing, so this is not from a cluster")
    times = (metadata.creation_timestamp, *(entry.time for entry in metadata.managed_fields))
    if any(time and not (time.tzinfo and 1970 <= time.year < 9999) for time in times):
        raise refusal("metadata", "has a time that is not like 2025-01-31T12:00:00Z")
    return Exported(manifest.kind, metadata, parsed.spec, metadata.creation_timestamp)
