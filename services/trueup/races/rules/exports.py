"""Rebuilds as much of a history as a cluster's exported objects show, and says what is missing."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from trueup.core.domain.wording import listed
from trueup.core.objects import changed_fields
from trueup.core.objects.field_paths import differing_paths
from trueup.core.objects.managed_fields import authors
from trueup_schemas.base import Json
from trueup_schemas.history import Attempt, Provenance
from trueup_schemas.resource import ObjectMeta, resource_key

SETS = ("MachineSet", "ControlPlaneMachineSet")
MACHINE = "Machine"
NAMED = 3
LIMITS = (
    "An export shows only the last write of each field manager, to the second. It cannot show "
    "earlier writes, old values, deleted Machines or refused writes, and it has no traces. "
    "The revisions in this report only number its writes. `trueup run cluster --observe` "
    "records each write as it is made."
)


class Exported(msgspec.Struct, frozen=True):
    kind: str
    metadata: ObjectMeta
    spec: Json
    created: datetime

    @property
    def key(self) -> str:
        return resource_key(self.metadata.namespace, self.metadata.name)


def history(objects: Sequence[Exported]) -> list[Attempt]:
    """The entries that mirroring these objects for the first time would add to the history."""
    edits = sorted(((edit, it) for it in objects for edit in _edits(it)), key=lambda e: e[0].time)
    attempts: list[Attempt] = []
    latest: dict[tuple[str, str], int] = {}
    for revision, (edit, it) in enumerate(edits, 1):
        replaced, latest[it.kind, it.key] = latest.get((it.kind, it.key), 0), revision
        reads = () if replaced else changed_fields.templates(it.metadata)
        attempts.append(
            Attempt(
                kind=it.kind,
                key=it.key,
                outcome="Updated" if replaced else "Created",
                replaced=replaced,
                revision=revision,
                provenance=Provenance(
                    writer=edit.writer, time=edit.time, reads=reads, mirrored_at=edit.time
                ),
                fields=changed_fields.fields(edit.paths),
                digests=changed_fields.value_digests(edit.paths, _manifest(it)),
            )
        )
    return attempts


def gaps(objects: Sequence[Exported]) -> Iterator[str]:
    """Say for which objects a race could have been missed, and why."""
    sets = [it for it in objects if it.kind in SETS]
    if bare := [it.metadata.name for it in sets if not it.metadata.managed_fields]:
        yield (
            f"the export has no managedFields for {listed(bare, NAMED)}, so it does not show who "
            "changed them or when; export them again with --show-managed-fields"
        )
    undated = (it for it in sets if any(not entry.time for entry in it.metadata.managed_fields))
    if scaled := [it.metadata.name for it in undated]:
        yield (
            f"a cluster records no time for a scale-up, so the Machines of {listed(scaled, NAMED)} "
            "that were made just after a change count as asked for, and not as races"
        )
    known = {(it.kind, it.key) for it in sets}
    owners = (owner for it in objects for owner in changed_fields.templates(it.metadata))
    if absent := {it.key for it in owners if it.kind in SETS and (it.kind, it.key) not in known}:
        yield f"the export has Machines of {listed(sorted(absent), NAMED)}, but not the sets"


def _manifest(it: Exported) -> Json:
    metadata = {"labels": it.metadata.labels, "annotations": it.metadata.annotations}
    return {"metadata": metadata, "spec": it.spec}


def _edits(it: Exported) -> list[authors.Edit]:
    return authors.of_new(it.metadata, tuple(differing_paths(None, _manifest(it))), it.created)
