"""Adds status and derived fields to stored objects, and strips them from what clients send back."""

import msgspec
from msgspec.structs import replace

from trueup.api.resources import nodes
from trueup.api.rules import settings
from trueup.core.domain.lookups import last_rendering, status_of
from trueup.core.domain.refusal import AdmissionWarning
from trueup.core.domain.view import View
from trueup.rollout.rules import node_state, pins
from trueup.rollout.rules import status as pool_status
from trueup.rollout.rules.readiness import status_with_readiness
from trueup_schemas import catalog, ignition
from trueup_schemas.assignments import Assignment, Presence, Report
from trueup_schemas.base import Json, Problem, Record, Struct
from trueup_schemas.configs import MachineConfig, MachineConfigSpec, RenderedConfig, RenderResult
from trueup_schemas.core import Namespace, NamespaceStatus
from trueup_schemas.drains import ClusterNode, DrainResult
from trueup_schemas.machines import Machine, MachineStatus
from trueup_schemas.nodes import MachineConfigNode, Node
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import NameReference, Resource, Status
from trueup_schemas.settings import MachineConfiguration

DERIVED = (MachineConfigNode,)
"""Kinds that are served and never stored."""
STORED = tuple(kind for kind in catalog.kinds().values() if kind not in DERIVED)
READS: tuple[type[Record], ...] = (
    *STORED,
    *(shape for kind in STORED if (shape := kind.api.status) and issubclass(shape, Status)),
    RenderedConfig,
    RenderResult,
    *node_state.READS,
    *pool_status.READS,
    *pins.READS,
    *settings.READS,
)
_OF_A_NODE = (Node, Report, Assignment, Presence, ClusterNode, DrainResult)
PER_NODE: dict[type[Resource], tuple[type[Record], ...]] = {
    Node: _OF_A_NODE,
    MachineConfigNode: _OF_A_NODE,
    Machine: (Machine, MachineStatus),
}
"""The kinds with an object for each node, and the records that one is made from, its own first."""

_OUTLINE = MachineConfigSpec(config={"ignition": {"version": ignition.VERSION}})
"""Stands in for the spec of a rendered config, with enough for its row in a table."""


class Projection(msgspec.Struct, frozen=True):
    manifest: Json
    blob: str = ""
    """The digest of the blob that holds the spec, if the manifest has only an outline of it."""


def sources(kind: type[Resource]) -> tuple[type[Record], ...]:
    """The kinds of record that are served as objects of this kind, under the same key."""
    if kind is MachineConfig:
        return MachineConfig, RenderedConfig
    return (Node,) if kind is MachineConfigNode else (kind,)


def project(view: View, kind: type[Resource], key: str) -> Projection | None:
    if kind is MachineConfigNode:
        if not (node := view.get(Node, key)):
            return None
        return Projection(
            _with_status(*nodes.config_node(node_state.state_without_slot(view, node)))
        )
    if resource := view.get(kind, key):
        return Projection(present(view, resource))
    if kind is MachineConfig and (rendered := view.get(RenderedConfig, key)):
        outline = MachineConfig(metadata=rendered.metadata, spec=_OUTLINE)
        return Projection(outline.manifest(), rendered.blob)
    return None


def present(view: View, resource: Resource) -> Json:
    """A resource with its status, and all else that trueup adds to it."""
    match resource:
        case Node():
            return _node(view, resource)
        case MachineConfigPool():
            return _pool(view, resource)
        case MachineConfiguration():
            return _with_status(resource, settings.settings_status(view, resource))
        case Namespace():
            ending = resource.metadata.deletion_timestamp
            return _with_status(
                resource, NamespaceStatus(phase="Terminating" if ending else "Active")
            )
    shape = resource.api.status
    stored = status_of(view, shape, resource) if shape and issubclass(shape, Status) else None
    return _with_status(resource, stored)


def without_derived(
    new: Resource, served: Json, stored: Resource | None, *, cordons: bool = False
) -> tuple[Resource, list[Problem]]:
    """Remove the fields that `present` added, and report those that the client edited.

    `cordons` says that the client asked for a cordon, rather than sent back one that it was shown.
    """
    if isinstance(new, MachineConfigPool):
        given, shown = new.manifest().get("spec", {}), served.get("spec", {})
        problems: list[Problem] = [
            AdmissionWarning(f"spec.{name}", "is dropped, as only trueup writes it", "remove it")
            for name in ("configuration", "pinnedImageSets")
            if given.get(name) and given[name] != shown.get(name)
        ]
        spec = replace(new.spec, configuration=None, pinned_image_sets=())
        return replace(new, spec=spec), problems
    if isinstance(new, Node) and isinstance(stored, Node):
        return _node_without_derived(new, served, held=not (cordons or stored.spec.unschedulable))
    return new, []


def _node_without_derived(node: Node, served: Json, *, held: bool) -> tuple[Node, list[Problem]]:
    """`held` says that any cordon that is shown comes from a drain or the node's cluster."""
    given, shown = node.metadata.annotations, served["metadata"].get("annotations", {})
    remedy = "change the pool's configs, or ask for a retry with the annotation trueup.dev/repair"
    problems = [
        Problem(f"metadata.annotations[{key}]", "follows from the node's report", remedy)
        for key in sorted(nodes.ANNOTATIONS & given.keys())
        if given[key] != shown.get(key)
    ]
    own = {key: value for key, value in given.items() if key not in nodes.ANNOTATIONS}
    node = replace(node, metadata=replace(node.metadata, annotations=own))
    # If a drain's cordon were stored, it would become the operator's and never be lifted.
    if held and served["spec"].get("unschedulable"):
        if not node.spec.unschedulable:
            message = "is held by a drain, or set in the node's cluster"
            problems.append(Problem("spec.unschedulable", message, "wait, or uncordon it there"))
        node = replace(node, spec=replace(node.spec, unschedulable=False))
    return node, problems


def _with_status(resource: Resource, status: Struct | None) -> Json:
    manifest = resource.manifest()
    if status is not None:
        address = Status.__struct_encode_fields__ if isinstance(status, Status) else ()
        shown = msgspec.json.decode(msgspec.json.encode(status))
        manifest["status"] = {key: value for key, value in shown.items() if key not in address}
    return manifest


def _node(view: View, node: Node) -> Json:
    state = node_state.state_without_slot(view, node)
    annotations = node.metadata.annotations | nodes.annotations(state)
    shown = replace(
        node,
        metadata=replace(node.metadata, annotations=annotations),
        spec=replace(node.spec, unschedulable=state.cordoned or state.drain is not None),
    )
    return {"spec": {}} | _with_status(shown, nodes.status(state))


def _pool(view: View, pool: MachineConfigPool) -> Json:
    if not view.get(MachineConfigPool, pool.key):  # A dry run.
        return pool.manifest()
    rendering = last_rendering(view, pool)
    configuration = pool_status.configuration(rendering) if rendering else None
    pinned = tuple(NameReference(name=pin.name) for pin in pins.pins_for(view, pool.key))
    spec = replace(pool.spec, configuration=configuration, pinned_image_sets=pinned)
    return _with_status(replace(pool, spec=spec), status_with_readiness(view, pool))
