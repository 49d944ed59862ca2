"""Works out who changed a cluster's object, and when, from its managedFields.

A cluster keeps one time for each manager, which is that of its last change, in whole seconds. So
an object that is seen late gives its creation and the last write of each manager, and no more.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from trueup.core.objects.field_paths import FieldPath
from trueup_schemas.resource import ManagedFieldsEntry, ObjectMeta

CLUSTER_TICK = timedelta(seconds=1)
"""A write was made at most this long after the time that a cluster gives it."""
UNKNOWN = "unknown"
"""The writer of a change that the cluster credits to no manager, such as a deletion."""


class Edit(NamedTuple):
    writer: str
    time: datetime
    paths: tuple[FieldPath, ...]


def of_new(metadata: ObjectMeta, paths: Sequence[FieldPath], now: datetime) -> list[Edit]:
    """The creation of an object that is seen for the first time, and the edits since, in order."""
    created = metadata.creation_timestamp or now
    entries = [entry for entry in metadata.managed_fields if entry.subresource != "status"]
    first = [entry for entry in entries if entry.time and entry.time <= created]

    def likelihood(entry: ManagedFieldsEntry) -> tuple[bool, int]:
        """Of the managers in that second, the creator owns `spec` itself, or else the most."""
        spec = entry.fields_v1.get("f:spec")
        return isinstance(spec, dict) and "." in spec, len(_owned(entry, entries, paths))

    creator = max(first, key=likelihood, default=None)
    # A cluster records no time for a write to `scale`, so it may have been the last one.
    last = max([created, *(entry.time for entry in entries if entry.time)])
    later = _edits([entry for entry in entries if entry is not creator], entries, paths, last)
    return [Edit(creator.manager if creator else UNKNOWN, created, tuple(paths)), *later]


def of_change(metadata: ObjectMeta, paths: Sequence[FieldPath], now: datetime) -> list[Edit]:
    """The edits that changed these paths, in order. There is always at least one."""
    entries = [entry for entry in metadata.managed_fields if entry.subresource != "status"]
    edits = _edits(entries, entries, paths, now.replace(microsecond=0)) or [Edit(UNKNOWN, now, ())]
    # Nobody owns a field that was removed, so it goes to the last writer.
    credited = {path for edit in edits[:-1] for path in edit.paths}
    return [*edits[:-1], edits[-1]._replace(paths=tuple(p for p in paths if p not in credited))]


def _edits(
    chosen: Iterable[ManagedFieldsEntry],
    entries: Sequence[ManagedFieldsEntry],
    paths: Sequence[FieldPath],
    undated: datetime,
) -> list[Edit]:
    return [
        Edit(entry.manager or UNKNOWN, entry.time or undated, owned)
        for entry in sorted(chosen, key=lambda entry: (entry.time or undated, not entry.time))
        if (owned := _owned(entry, entries, paths))
    ]


def _owned(
    entry: ManagedFieldsEntry, entries: Sequence[ManagedFieldsEntry], paths: Iterable[FieldPath]
) -> tuple[FieldPath, ...]:
    """The paths that this entry names more exactly than any other. Of equals, the oldest wins.

    A manager that applies the value that a field already has shares it, but did not change it.
    """

    def claim(other: ManagedFieldsEntry, path: FieldPath) -> tuple[int, float]:
        return _depth(other.fields_v1, path), -other.time.timestamp() if other.time else 0

    return tuple(
        path
        for path in paths
        if _depth(entry.fields_v1, path) and entry is max(entries, key=lambda e: claim(e, path))
    )


def _depth(tree: object, path: FieldPath) -> int:
    """How many steps of the path a FieldsV1 tree names, or 0 if it does not cover the path."""
    for depth, key in enumerate(path):
        if not isinstance(tree, dict) or not tree or key is None:
            return depth
        if (tree := tree.get(f"f:{key}")) is None:
            return 0
    return len(path)
