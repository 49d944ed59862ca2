"""Presents a logged change: its objects, their diffs, and the rollouts that it led to."""

from collections.abc import Iterator

from trueup.api.rules.changes.differences import differences, text_diff
from trueup.api.rules.changes.proposal import as_written
from trueup.api.rules.changes.undo import restored
from trueup.core.documents import formats
from trueup.core.documents.json_merge import merge_patch
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import View
from trueup.core.ignition.changes import between
from trueup.render.rules.merge import merge
from trueup.rollout.rules.history import cause
from trueup_schemas import catalog
from trueup_schemas.base import Json
from trueup_schemas.changes import (
    ChangeContents,
    HistoryItem,
    LoggedChange,
    ObjectDiff,
    ObjectVersions,
    Rollout,
    RolloutHistory,
)
from trueup_schemas.configs import MachineConfig
from trueup_schemas.names import MIRRORED_FROM
from trueup_schemas.plans import Difference, ObjectChange
from trueup_schemas.resource import Resource, resource_key

_NOT_SHOWN: Json = {"metadata": {"annotations": {MIRRORED_FROM: None}}}
_DECODED: Json = {"systemd": None, "passwd": None} | {
    "storage": {"files": None, "directories": None, "links": None}
}
"""The parts of a MachineConfig's Ignition that are shown decoded, and not in its YAML."""


def touches(change: LoggedChange, kind: str, key: str) -> bool:
    return any((it.kind, _key(it)) == (kind, key) for it in change.objects)


def trace_link(jaeger: str, trace_id: str) -> str:
    return f"{jaeger.rstrip('/')}/trace/{trace_id}" if jaeger and trace_id else ""


def item(view: View, change: LoggedChange, jaeger: str) -> HistoryItem:
    """A change without its diffs."""
    return HistoryItem(
        number=change.number,
        user=change.user,
        time=change.time,
        trace_id=change.trace_id,
        link=trace_link(jaeger, change.trace_id),
        undoes=change.undoes,
        objects=tuple(map(_object_diff, change.objects)),
        rollouts=tuple(_rollouts(view, change)),
    )


def diffs(contents: ChangeContents, *, show_private: bool) -> tuple[ObjectDiff, ...]:
    return tuple(_diff(each, show_private) for each in contents.objects)


def _rollouts(view: View, change: LoggedChange) -> Iterator[Rollout]:
    """The rollouts that carried the change. A superseded one is listed only if a node took it."""
    causes = {cause(each.kind, _key(each)) for each in change.objects}
    for _, history in sorted(view.all(RolloutHistory).items()):
        for index, kept in enumerate(history.rollouts):
            if kept.after < change.revision <= kept.as_of and not causes.isdisjoint(kept.causes):
                own, later = kept.rollout, (each.rollout for each in history.rollouts[index:])
                final = next((each for each in later if each.state != "Superseded"), own)
                yield from (own, final) if own.nodes and own is not final else (final,)


def _diff(each: ObjectVersions, show_private: bool) -> ObjectDiff:
    if each.kind not in catalog.kinds():
        return _object_diff(each)
    sides = restored(each.before), None if each.action == "delete" else restored(each.after)
    before, after = map(_yaml, sides)
    configs = [[side] if isinstance(side, MachineConfig) else [] for side in sides]
    try:
        old, new = map(merge, configs)
    except Refused:
        return _object_diff(each, text_diff(before, after))  # An earlier release accepted it.
    decoded = differences(old, new, between(old, new), show_private=show_private)
    return _object_diff(
        each, text_diff(before, after), tuple(it for it in decoded if it.kind != "os")
    )


def _yaml(resource: Resource | None) -> bytes:
    if resource is None:
        return b""
    manifest = merge_patch(as_written(resource).manifest(), _NOT_SHOWN)
    if isinstance(resource, MachineConfig):
        manifest = merge_patch(manifest, {"spec": {"config": _DECODED}})
    return formats.write(_without_empty(manifest)).encode()


def _without_empty(tree: Json) -> Json:
    pruned = {k: _without_empty(v) if isinstance(v, dict) else v for k, v in tree.items()}
    return {key: value for key, value in pruned.items() if value != {}}


def _object_diff(
    each: ObjectChange, diff: tuple[str, ...] = (), decoded: tuple[Difference, ...] = ()
) -> ObjectDiff:
    return ObjectDiff(
        action=each.action,
        kind=each.kind,
        namespace=each.namespace,
        name=each.name,
        diff=diff,
        differences=decoded,
    )


def _key(each: ObjectChange) -> str:
    return resource_key(each.namespace, each.name)
