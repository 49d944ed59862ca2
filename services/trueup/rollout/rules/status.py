"""A pool's status. The rollout service stores it, and the API checks it again as it serves it."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from trueup.core.domain.conditions import Conditions, is_true
from trueup.core.domain.lookups import status_of
from trueup.core.domain.view import View
from trueup.core.domain.wording import clauses, unrepeated
from trueup.render.rules import inputs
from trueup.render.rules.inputs import NoTargetReason
from trueup.rollout.rules import fleet
from trueup.rollout.rules.blockers import UPDATING, Blocker, Reason
from trueup.rollout.rules.budgets import is_unavailable
from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.node_state import and_agent
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.scheduling import Schedule
from trueup_schemas.configs import Rendering
from trueup_schemas.names import MCO_GROUP, TRUEUP_GROUP
from trueup_schemas.pools import Configuration, MachineConfigPool, PoolStatus, Synchronizer
from trueup_schemas.resource import Condition, NameReference, ObjectReference

READS = (*fleet.READS, PoolStatus)

_UNUSABLE = (NoTargetReason.NEWER_RELEASE, NoTargetReason.AGENT_CONFLICT)
_NOT_RENDERED = (NoTargetReason.RENDERING, NoTargetReason.RENDER_FAILED, *_UNUSABLE)
_STOPPED = (NoTargetReason.RENDER_FAILED, NoTargetReason.BUILD_FAILED, Reason.HALTED, *_UNUSABLE)
_POOL_WIDE = {
    Reason.PAUSED,
    Reason.HALTED,
    Reason.OUTSIDE_WINDOW,
    Reason.QUIET_PERIOD,
    Reason.SOAKING,
    Reason.NO_CANARY,
    Reason.BUDGET_IN_USE,
    Reason.OTHER_ZONE,
    Reason.ASKING_GATES,
    Reason.GATE_CLOSED,
    Reason.EARLIER_POOL,
}


def pool_status(
    pool: Pool, schedule: Schedule, before: PoolStatus | None, now: datetime
) -> PoolStatus:
    metadata, nodes = pool.resource.metadata, pool.nodes
    before = before if before and before.uid == metadata.uid else None
    updated, ready = _updated_and_ready(pool)
    degraded = nodes.where(_is_degraded)
    faults = [fault.of(node.name) for node in degraded if (fault := node.degradation())]
    conditions = Conditions(before.conditions if before else (), now)
    return PoolStatus(
        name=pool.name,
        uid=metadata.uid,
        observed_generation=metadata.generation,
        configuration=_configuration(pool, before),
        machine_count=len(nodes),
        updated_machine_count=updated,
        ready_machine_count=ready,
        unavailable_machine_count=len(nodes.where(_is_unavailable_or_drifted)),
        degraded_machine_count=len(faults),
        conditions=(*_updating(pool, schedule, conditions), *_degraded(pool, faults, conditions)),
        pool_synchronizers_status=_pinning(pool),
        os_image_stream=None if faults else _stream(pool),
    )


def configuration(rendering: Rendering) -> Configuration:
    return Configuration(
        name=rendering.target.config, source=tuple(map(_source, rendering.sources))
    )


def _source(name: str) -> ObjectReference:
    kind, _, name = name.rpartition("/")
    version = f"{TRUEUP_GROUP if kind else MCO_GROUP}/v1"
    return ObjectReference(api_version=version, kind=kind or "MachineConfig", name=name)


def _updated_and_ready(pool: Pool) -> tuple[int, int]:
    if pool.reverted:
        return 0, 0
    by_readiness = pool.nodes.grouped(_readiness_if_updated, awaits_rendering(pool))
    return sum(map(len, by_readiness.values())), len(by_readiness.get("ready", ()))


def awaits_rendering(pool: Pool) -> bool:
    return bool(pool.no_target and pool.no_target.reason in _NOT_RENDERED)


def runs_its_target(node: PoolNode, unrendered: bool) -> bool:
    """While the next config is being rendered, the nodes that run their assigned one count."""
    target = node.desired
    if not target and unrendered and node.assignment:
        target = node.assignment.target
    return not node.owes_reboot and node.runs(target)


def _readiness_if_updated(node: PoolNode, unrendered: bool) -> str | bool:
    return runs_its_target(node, unrendered) and ("ready" if node.ready else "not ready")


def _is_degraded(node: PoolNode) -> bool:
    return node.degradation() is not None


def _is_unavailable_or_drifted(node: PoolNode) -> bool:
    return node.unavailable or node.drifted


def served_status(view: View, pool: MachineConfigPool) -> PoolStatus | None:
    """The stored status, with Updated=True withdrawn if a later write has made it untrue."""
    status = status_of(view, PoolStatus, pool)
    if status is None or not is_true(status.conditions, "Updated"):
        return status
    if target := inputs.goal(view, pool).target:
        present = fleet.read_pool(view, pool.key)
        shown = status.configuration.name, status.machine_count
        if present.updated and shown == (target.config, len(present.nodes)):
            return status
        updated, ready = _updated_and_ready(present)
        status = replace(
            status,
            machine_count=len(present.nodes),
            updated_machine_count=updated,
            ready_machine_count=ready,
        )
    message = "something has changed, and its effect on the pool is being worked out"
    pending = partial(replace, status="False", reason="Pending", message=message)
    conditions = (pending(old) if old.type == "Updated" else old for old in status.conditions)
    return replace(status, conditions=tuple(conditions), os_image_stream=None)


def main_blocker(pool: Pool, schedule: Schedule) -> Blocker | None:
    """The main reason that a pool is not updated."""
    if blocker := pool.no_target or _revert(pool):
        return blocker
    for name, wait in sorted(schedule.waiting.items()):
        # A node that waits for a reason of its own holds up no other node.
        if wait.reason in _POOL_WIDE and name in pool.nodes.by_name:
            return wait
    by_urgency = pool.nodes.grouped(_urgency)
    nodes = by_urgency.get("stuck") or by_urgency.get("routine")
    return blocker.of(nodes[0].name) if nodes and (blocker := _unfinished(nodes[0])) else None


def _urgency(node: PoolNode) -> str | bool:
    return (blocker := _unfinished(node)) is not None and (
        "routine" if blocker.routine else "stuck"
    )


def _revert(pool: Pool) -> Blocker | None:
    message = f"the change was reverted because {pool.reverted}"
    return Blocker(Reason.REVERTED, message) if pool.reverted else None


def _unfinished(node: PoolNode) -> Blocker | None:
    if blocker := node.degradation() or node.outage():
        return blocker
    if node.report and (check := node.report.failing_check):
        return Blocker(Reason.HEALTH_CHECK_FAILING, f"is failing a health check: {check.message}")
    return next(iter(node.pin_blockers()), None) if node.updated else UPDATING


def _configuration(pool: Pool, before: PoolStatus | None) -> Configuration:
    if pool.rolled_out and pool.goal.rendering:
        return configuration(pool.goal.rendering)
    return before.configuration if before else Configuration()


def _stream(pool: Pool) -> NameReference | None:
    name = pool.goal.rendering.stream if pool.updated and pool.goal.rendering else ""
    return NameReference(name=name) if name else None


def _updating(pool: Pool, schedule: Schedule, conditions: Conditions) -> list[Condition]:
    make = conditions.make
    if pool.updated and pool.target:
        message = f"All nodes are updated with MachineConfig {pool.target.config}"
        message += and_agent(pool.target)
        return [make("Updated", True, "", message), make("Updating", False)]
    why = main_blocker(pool, schedule) or Blocker(Reason.UPDATING, "")
    revert_is_done = pool.reverted and not pool.nodes.where(_is_not_updated)
    ended = revert_is_done or pool.ended_with_failures
    stopped = pool.pause or pool.halt or why.reason in _STOPPED or ended
    return [
        make("Updated", False, why.reason, why.message),
        make("Updating", not stopped, why.reason, why.message),
    ]


def _is_not_updated(node: PoolNode) -> bool:
    return not node.updated


def _degraded(pool: Pool, faults: Sequence[Blocker], conditions: Conditions) -> list[Condition]:
    """One condition for each way to be degraded, and last `Degraded`, which sums them up."""

    def make(kind: str, reason: str, messages: Sequence[str]) -> Condition:
        message = clauses(messages)
        return conditions.make(kind, bool(message), reason if message else "", message)

    errors = {pool.no_target.reason: [pool.no_target.message]} if pool.no_target else {}
    failing = pool.nodes.where(_fails_to_pin)
    pins = [pin.of(node.name).message for node in failing for pin in node.pin_failures()]
    parts = [
        make("RenderDegraded", "RenderFailed", errors.get(NoTargetReason.RENDER_FAILED, [])),
        make("ImageBuildDegraded", "BuildFailed", errors.get(NoTargetReason.BUILD_FAILED, [])),
        make(
            "NodeDegraded", faults[0].reason if faults else "", [fault.message for fault in faults]
        ),
        make("PinnedImageSetsDegraded", "PrefetchFailed", pins),
    ]
    causes = [(part.reason, part.message) for part in parts if part.status == "True"]
    if revert := _revert(pool):
        causes.insert(0, (revert.reason, revert.message))
    if pool.no_target and pool.no_target.reason in _UNUSABLE:
        causes.insert(0, (pool.no_target.reason, pool.no_target.message))
    if pool.contested:
        causes.append(
            ("NodeContested", clauses([node.contested_message for node in pool.contested]))
        )
    message = "; ".join(unrepeated(message for _, message in causes))
    reason = causes[0][0] if causes else ""
    return [*parts, conditions.make("Degraded", bool(causes), reason, message)]


def _pinning(pool: Pool) -> tuple[Synchronizer, ...]:
    nodes = pool.nodes
    if not nodes.where(_has_pins):
        return ()
    unavailable = len(nodes.where(is_unavailable))
    synchronizer = Synchronizer(
        pool_synchronizer_type="PinnedImageSets",
        machine_count=len(nodes),
        updated_machine_count=len(nodes) - len(nodes.where(fleet.lacks_pins)),
        ready_machine_count=len(nodes.where(_is_pinned_and_ready)),
        available_machine_count=len(nodes) - unavailable,
        unavailable_machine_count=unavailable,
    )
    return (synchronizer,)


def _has_pins(node: PoolNode) -> bool:
    return bool(node.pins)


def _fails_to_pin(node: PoolNode) -> bool:
    return any(node.pin_failures())


def _is_pinned_and_ready(node: PoolNode) -> bool:
    return node.pinned and node.ready
