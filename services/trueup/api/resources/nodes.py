"""A node as MCO would show it: Node status and annotations, and a MachineConfigNode.

None of this is stored. It follows from the node's report, so it cannot disagree with it.
"""

from collections.abc import Iterator
from datetime import UTC, datetime

from trueup.core.domain.conditions import Conditions
from trueup.rollout.rules.boot_fallback import protection
from trueup.rollout.rules.node_state import NodeState, and_agent
from trueup_schemas.assignments import BootFallback, FailureReason, Phase
from trueup_schemas.names import MCO_GROUP
from trueup_schemas.nodes import (
    Images,
    MachineConfigNode,
    MachineConfigNodeSpec,
    MachineConfigNodeStatus,
    NodeAddress,
    NodeInfo,
    NodeStatus,
    PinnedSetStatus,
    Versions,
)
from trueup_schemas.resource import Condition, NameReference, ObjectMeta
from trueup_schemas.targets import Target

NOT_YET = "not-yet-set"
REASON_LIMIT = 2000
ANNOTATIONS = frozenset(
    f"{MCO_GROUP}/{name}"
    for name in (
        *("currentConfig", "desiredConfig", "currentImage", "desiredImage", "state", "reason"),
        *("desiredDrain", "lastAppliedDrain", "post-config-action"),
    )
)

_ORDER = (
    *(Phase.STAGING, Phase.STAGED, Phase.DRAINING, Phase.APPLYING),
    *(Phase.REBOOTING, Phase.VERIFYING, Phase.IDLE),
)


def annotations(node: NodeState) -> dict[str, str]:
    current, desired, fault = node.current, _desired(node), node.fault()
    if not (node.report or desired):
        return {}
    draining = node.report and node.report.drain and desired
    drain = f"{'drain' if draining else 'uncordon'}-{desired.config}" if desired else ""
    # These two are equal once the drain, or the uncordon after it, has finished.
    under_way = node.drain.state != "Drained" or not draining if node.drain else False
    values = {
        "currentConfig": current.config if current else "",
        "desiredConfig": desired.config if desired else "",
        "currentImage": current.image if current and current.layered else "",
        "desiredImage": desired.image if desired and desired.layered else "",
        "state": _state(node),
        "desiredDrain": drain,
        "lastAppliedDrain": "" if under_way else drain,
        "post-config-action": "Rebooting" if _phase(node) == Phase.REBOOTING else "",
    }
    reason = {f"{MCO_GROUP}/reason": fault.message[:REASON_LIMIT] if fault else ""}
    return {f"{MCO_GROUP}/{key}": value for key, value in values.items() if value} | reason


def status(node: NodeState) -> NodeStatus:
    since = node.presence.since if node.presence else _created(node)
    make = Conditions((), since).make
    if not node.online:
        holds, reason = (False, "Rebooting") if node.rebooting else (None, "NodeStatusUnknown")
        ready = make("Ready", holds, reason, "the agent's heartbeats do not arrive")
    elif node.cluster and not node.cluster.ready:
        ready = make("Ready", False, "NotReadyInCluster", node.cluster.reason)
    else:
        ready = make("Ready", True, "AgentReady", "the agent's heartbeats arrive")
    if not node.report:
        return NodeStatus(conditions=(ready,))
    facts = node.report.facts
    setting = node.assignment.boot_fallback if node.assignment else BootFallback()
    fallback = protection(facts, setting)
    info = NodeInfo(
        boot_id=facts.boot_id,
        host=facts.host,
        architecture=facts.architecture,
        operating_system="linux",
        os_image=facts.os_image,
        kernel_version=facts.kernel_version,
        agent_version=facts.agent_version,
        desired_agent_version=desired.agent if (desired := _desired(node)) else "",
        agent_capabilities=facts.capabilities,
        machine_id="",
        system_uuid="",
        container_runtime_version="",
        kubelet_version="",
        kube_proxy_version="",
        boot_fallback=fallback.level,
        boot_fallback_limit=fallback.limit,
    )
    addresses = (
        *(NodeAddress(type="InternalIP", address=address) for address in node.report.addresses),
        NodeAddress(type="Hostname", address=node.name),
    )
    updates = node.report.updates
    return NodeStatus(conditions=(ready,), node_info=info, addresses=addresses, updates=updates)


def config_node(node: NodeState) -> tuple[MachineConfigNode, MachineConfigNodeStatus]:
    metadata, assignment, report = node.resource.metadata, node.assignment, node.report
    current, desired = node.current, _desired(node)
    config = desired.config if desired else NOT_YET
    image = desired.image if desired else ""
    images = Images(desired_image=image, current_image=current.image if current else "")
    resource = MachineConfigNode(
        metadata=ObjectMeta(
            name=metadata.name,
            uid=f"{metadata.uid}-config",
            generation=assignment.serial + 1 if assignment else 1,
            creation_timestamp=metadata.creation_timestamp,
            owner_references=(node.resource.as_owner(),),
        ),
        spec=MachineConfigNodeSpec(
            node=NameReference(name=metadata.name),
            pool=NameReference(name=(assignment.pool if assignment else "") or NOT_YET),
            config_version=Versions(desired=config),
            config_image=Images(desired_image=image) if image else None,
        ),
    )
    make = Conditions((), report.since if report else _created(node))
    return resource, MachineConfigNodeStatus(
        observed_generation=min(report.serial + 1, resource.metadata.generation) if report else 0,
        config_version=Versions(desired=config, current=current.config if current else ""),
        config_image=images if images != Images() else None,
        conditions=(*_progress(node, make), *_pinning(node, make)),
        pinned_image_sets=tuple(
            PinnedSetStatus(
                name=pin.name,
                desired_generation=pin.desired_generation,
                current_generation=pin.current_generation,
                last_failed_generation=pin.failed_generation,
                last_failed_generation_error=pin.error,
            )
            for pin in (report.pins if report else ())
        ),
        drift=report.drift if report else (),
    )


def _created(node: NodeState) -> datetime:
    return node.resource.metadata.creation_timestamp or datetime.fromtimestamp(0, UTC)


def _phase(node: NodeState) -> Phase:
    return node.report.phase if node.report else Phase.IDLE


def _desired(node: NodeState) -> Target | None:
    return (node.assignment.target if node.assignment else None) or node.current


def _state(node: NodeState) -> str:
    if fault := node.fault():
        return "Unreconcilable" if fault.reason == FailureReason.UNSUPPORTED else "Degraded"
    # As in MCO, a node that has staged its target and waits for its turn is not "Working".
    granted = bool(node.assignment and node.assignment.granted and node.current != _desired(node))
    return "Working" if node.disrupting or node.drain or granted else "Done"


def _progress(node: NodeState, conditions: Conditions) -> Iterator[Condition]:
    phase, fault, desired = _phase(node), node.fault(), _desired(node)
    updated = node.runs(desired) and not node.drain
    if updated and desired:
        yield conditions.make(
            "Updated", True, "Updated", f"the node runs {desired.config}{and_agent(desired)}"
        )
    elif blocker := fault or node.outage():
        yield conditions.make("Updated", False, blocker.reason, f"the node {blocker.message}")
    else:
        state = "waits for its turn" if phase == Phase.STAGED else "is not yet on its target"
        yield conditions.make("Updated", False, "Waiting", f"the node {state}")
    steps = {} if updated else _steps(node)
    for kind in (
        *("UpdatePrepared", "UpdateExecuted", "Cordoned", "Drained", "AppliedFilesAndOS"),
        *("UpdatePostActionComplete", "RebootedNode", "Resumed", "UpdateComplete", "Uncordoned"),
    ):
        holds = steps.get(kind, False)
        reason = {True: kind, None: "InProgress", False: "NotYetOccurred"}[holds]
        waits = holds is None and kind in ("Drained", "Uncordoned")
        message = node.drain.blocker if waits and node.drain else ""
        yield conditions.make(kind, holds, reason, message)
    if fault:
        yield conditions.make("NodeDegraded", True, fault.reason, f"the node {fault.message}")
    else:
        yield conditions.make("NodeDegraded", False, "AsExpected")


def _steps(node: NodeState) -> dict[str, bool | None]:
    """True for each step that is done, and None for one under way or stuck."""
    report, drain = node.report, node.drain
    if report is None or report.phase == Phase.ROLLING_BACK:
        return {}
    if report.failure and not report.phase.disrupting:
        return {"UpdatePrepared": None}
    if report.phase == Phase.IDLE and not (drain and report.current == _desired(node)):
        return {}
    reached = _ORDER.index(report.phase)

    def step(begins: Phase, ends: Phase) -> bool | None:
        if reached < _ORDER.index(begins):
            return False
        return True if reached > _ORDER.index(ends) else None

    restoring = None if report.phase == Phase.IDLE else False
    return {
        "UpdatePrepared": step(Phase.STAGING, Phase.STAGING),
        "UpdateExecuted": step(Phase.DRAINING, Phase.APPLYING),
        "Cordoned": drain is not None,
        "Drained": drain is not None and (drain.state != "Draining" or None),
        "AppliedFilesAndOS": step(Phase.APPLYING, Phase.APPLYING),
        "UpdatePostActionComplete": not report.reboots and step(Phase.APPLYING, Phase.APPLYING),
        "RebootedNode": report.reboots and step(Phase.REBOOTING, Phase.REBOOTING),
        "Resumed": step(Phase.VERIFYING, Phase.VERIFYING),
        "UpdateComplete": restoring,
        "Uncordoned": restoring,
    }


def _pinning(node: NodeState, conditions: Conditions) -> Iterator[Condition]:
    reports = node.report.pins if node.report else ()
    errors = [f"{pin.name}: {pin.error}" for pin in reports if pin.error]
    ended = {
        (pin.uid, pin.failed_generation if pin.error else pin.current_generation) for pin in reports
    }
    wanted = node.assignment.pins if node.assignment else ()
    pulling = any((pin.uid, pin.generation) not in ended for pin in wanted)
    reason = "ImagePrefetch" if pulling else "AsExpected"
    yield conditions.make("PinnedImageSetsProgressing", pulling, reason)
    reason = "PrefetchFailed" if errors else "AsExpected"
    yield conditions.make("PinnedImageSetsDegraded", bool(errors), reason, "; ".join(errors))
