"""Checks a write against everything that is stored. The API and `trueup plan` both use this.

`parsing` has already checked the object by itself. A conflict between two valid configs is not
refused, because fixing it may take two writes. It degrades the pool instead.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from trueup.api.rules.admission import terminating
from trueup.api.rules.admission.warnings import warnings_for
from trueup.builder.rules import layering
from trueup.core.domain import builtin
from trueup.core.domain.lookups import last_rendering, settings_of
from trueup.core.domain.membership import has_members
from trueup.core.domain.refusal import AdmissionWarning, Refused
from trueup.core.domain.selectors import matches
from trueup.core.domain.view import Draft, View
from trueup.core.objects.deletion import is_terminating
from trueup.machines.rules.machinesets import machine_edit_problems
from trueup.render.rules import inputs, streams, usage
from trueup.render.rules.generated import configs as generated
from trueup.render.rules.merge import merge
from trueup.render.rules.rendering import fixed, irreconcilable, sets_fixed
from trueup.rollout.rules import promotion
from trueup_schemas import catalog
from trueup_schemas.agent_builds import AgentBuild
from trueup_schemas.base import Problem, Record
from trueup_schemas.configs import MachineConfig, RenderedConfig
from trueup_schemas.core import ConfigMap, Event, Namespace, Secret
from trueup_schemas.generators import ImageDigestMirrorSet, ImageTagMirrorSet, KubeletConfig
from trueup_schemas.machines import Machine
from trueup_schemas.nodes import Node
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.os_streams import OSImageStream
from trueup_schemas.owners import KnownOwner
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource

READS: tuple[type[Record], ...] = (
    *catalog.kinds().values(),
    KnownOwner,
    RenderedConfig,
    *inputs.READS,
    *usage.READS,
)

MAX_OBJECTS = 200_000
"""How many objects one kind may have. Every service that reads a kind holds it all in memory."""

_RENDERED_NAME = re.compile(r"rendered-.+-[0-9a-f]{32}")


def admit(
    view: View, old: Resource | None, new: Resource | None, *, max_objects: int = MAX_OBJECTS
) -> tuple[Problem, ...]:
    """Return the warnings, or raise `Refused`. A creation has no `old`, and `new` is stamped.

    A deletion has no `new`, or one that is terminating. It is checked when it is asked for, and
    again when the last finalizer is removed, as the fleet may have changed in between.
    """
    found = [*terminating.problems(new)] if new else []
    if terminating.deletes(old, new):
        new = None
    found += _rules(view, old, new)
    if isinstance(new, RolloutPolicy | MachineConfigPool):
        found += promotion.cycle_problems(view, new)
    if new and not old:
        found += _creation(view, new, max_objects)
    if refusals := [problem for problem in found if not isinstance(problem, AdmissionWarning)]:
        raise Refused(refusals)
    return (*found, *(warnings_for(view, new) if new else ()))


def made_config(view: View, name: str) -> Problem | None:
    """Why a MachineConfig of this name cannot be edited or deleted, if trueup made it."""
    made = view.get(RenderedConfig, name)
    if made is None or view.get(MachineConfig, name):
        return None
    owners = ", ".join(f"{owner.kind} {owner.name}" for owner in made.metadata.owner_references)
    if made.metadata.labels:
        message = f"is generated from {owners or 'other objects'}"
        return Problem("", message, "change or delete what it is generated from")
    use = "is about to be pruned" if usage.unused(view, [name]) else "is in use"
    remedy = "change the MachineConfigs that went into it; it goes once nothing uses it"
    return Problem("", f"was rendered for {owners} and {use}", remedy)


def is_reserved(name: str) -> bool:
    """Whether a MachineConfig's name is that of a rendered or a generated config."""
    return bool(_RENDERED_NAME.fullmatch(name) or generated.NAME.fullmatch(name))


def made_kind(kind: type[Resource]) -> Problem | None:
    """Why an object of this kind cannot be created, if trueup makes them."""
    if not kind.api.made_by:
        return None
    message = f"{kind.api.plural} are made by trueup's {kind.api.made_by} service"
    remedy = "enrol the host with `trueup join`" if kind is Node else "leave this one out"
    return Problem("kind", message, remedy)


def _rules(view: View, old: Resource | None, new: Resource | None) -> Iterator[Problem]:
    if old and not new and (type(old), old.key) in builtin.PERMANENT:
        yield Problem("", "is built in", "edit it instead")
        return
    match old, new:
        case (MachineConfig(), _) | (_, MachineConfig()):
            yield from _config_change(view, old, new)
        case MachineConfigPool() as before, MachineConfigPool() as after:
            if before.spec.machine_config_selector != after.spec.machine_config_selector:
                yield from _first_boot_change(view, Draft(view, [after]), before, after)
        case Secret() | ConfigMap() | AgentBuild() as before, Resource() as after:
            yield from _immutable(before, after)
        case _, ImageDigestMirrorSet() | ImageTagMirrorSet() | KubeletConfig() as source:
            # A conflict that is already stored must not block other edits.
            known = [*generated.conflicts(view, old)] if isinstance(old, generated.Source) else []
            yield from (found for found in generated.conflicts(view, source) if found not in known)
        case OSImageStream() as before, OSImageStream() as after:
            yield from streams.default_problems(view, before, after)
        case Namespace() as namespace, None:
            yield from _namespace_deletion(view, namespace)
        case Node() as before, Node() as after:
            yield from _node_change(before, after)
        case Machine() as before, Machine() | None as edited:
            yield from machine_edit_problems(before, edited)
        case Resource() as before, Resource() as after if before.api.made_by:
            yield from _made_object_change(before, after)


def _made_object_change(old: Resource, new: Resource) -> Iterator[Problem]:
    if replace(new, metadata=old.metadata) != old:
        message = f"is written by trueup's {old.api.made_by} service"
        yield Problem("spec", message, "change only labels and annotations")


def _creation(view: View, new: Resource, max_objects: int) -> Iterator[Problem]:
    kind, namespace = type(new), new.metadata.namespace
    if problem := made_kind(kind):
        yield problem
    if namespace and not view.get(Namespace, namespace):
        remedy = f"run `kubectl create namespace {namespace}`"
        yield Problem("metadata.namespace", f"there is no namespace {namespace}", remedy)
    elif namespace and is_terminating(view.get(Namespace, namespace)):
        yield Problem("metadata.namespace", f"{namespace} is being deleted", "use another")
    if len(view.all(kind)) >= max_objects:
        message = f"there are {max_objects} {kind.api.plural}, which is the limit"
        yield Problem("kind", message, "delete some")
    if isinstance(new, MachineOSConfig):
        yield from layering.duplicate_problems(view, new)
    if kind is MachineConfig and (is_reserved(new.key) or view.get(RenderedConfig, new.key)):
        remedy = "leave it out, or give it another name"
        yield Problem("metadata.name", "is reserved for a config that trueup makes", remedy)


def _immutable(old: Secret | ConfigMap | AgentBuild, new: Resource) -> Iterator[Problem]:
    remedy = "delete it and create it again"
    changed = replace(new, metadata=old.metadata) != old
    if isinstance(old, AgentBuild):
        if changed:
            yield Problem("spec", "cannot change", "publish a build with another version")
    elif old.immutable and changed:
        yield Problem("data", "cannot change, as the object is immutable", remedy)
    elif isinstance(old, Secret) and isinstance(new, Secret) and old.type != new.type:
        yield Problem("type", "cannot change", remedy)


def _node_change(old: Node, new: Node) -> Iterator[Problem]:
    if old.spec.provider_id not in ("", new.spec.provider_id):
        remedy = "leave it as it is, or delete the Node and enrol the host again"
        yield Problem("spec.providerID", "cannot change once it is set", remedy)


def _namespace_deletion(view: View, namespace: Namespace) -> Iterator[Problem]:
    held = [
        kind.api.plural
        for kind in catalog.kinds().values()
        if kind.api.namespaced and kind is not Event
        if any(item.metadata.namespace == namespace.key for item in view.all(kind).values())
    ]
    if held:
        yield Problem("", f"still holds {' and '.join(held)}", "delete them first")


def _config_change(view: View, old: Resource | None, new: Resource | None) -> Iterator[Problem]:
    if old and new and generated.NAME.fullmatch(new.key):
        message = "is also the name of a config that trueup makes, which lists then leave out"
        yield AdmissionWarning("metadata.name", message, "move this config to another name")
    configs = [config for config in (old, new) if isinstance(config, MachineConfig)]
    pools = {
        pool.key: pool
        for pool in view.all(MachineConfigPool).values()
        for config in configs
        if matches(pool.spec.machine_config_selector, config.metadata.labels)
    }
    # Few configs set anything for first boot, and only those are worth merging a pool for.
    if not (pools and view.all(Node) and any(map(sets_fixed, configs))):
        return
    draft = Draft(view)
    draft.delete(MachineConfig, configs[0].key)
    if new:
        draft.put(new)
    for pool in pools.values():
        yield from _first_boot_change(view, draft, pool, pool)


def _first_boot_change(
    view: View, draft: View, old: MachineConfigPool, new: MachineConfigPool
) -> Iterator[Problem]:
    if not has_members(view, old.key):
        return
    configs = inputs.selected(draft, new)
    present, wanted = _fixed(inputs.selected(view, old)), _fixed(configs)
    rendering = last_rendering(view, old)
    running = rendering.fixed if rendering else present
    if wanted is None or running is None:
        return
    overrides = settings_of(view).irreconcilable_validation_overrides
    for problem in irreconcilable(running, wanted, overrides, configs):
        # A problem that is already stored must not block a step towards fixing it.
        if present is None or present.get(problem.path) != wanted.get(problem.path):
            yield Problem(problem.path, f"in pool {old.key}, {problem.message}", problem.remedy)


def _fixed(configs: list[MachineConfig]) -> dict[str, str] | None:
    """The digests of what only a first boot can set, or None if the configs conflict."""
    try:
        return fixed(merge(configs))
    except Refused:
        return None
