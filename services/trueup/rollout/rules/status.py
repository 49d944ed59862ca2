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
    updated = [node for node in nodes if counts_as_updated(pool, node)]
    faults = [fault.of(node.name) for node in nodes if (fault := node.degradation())]
    conditions = Conditions(before.conditions if before else (), now)
    return PoolStatus(
        name=pool.name,
        uid=metadata.uid,
        observed_generation=metadata.generation,
        configuration=_configuration(pool, before),
        machine_count=len(nodes),
        updated_machine_count=len(updated),
        ready_machine_count=sum(node.ready for node in updated),
        unavailable_machine_count=sum(node.unavailable or node.drifted for node in nodes),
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


def counts_as_updated(pool: Pool, node: PoolNode) -> bool:
    """While the next config is being rendered, the nodes that run their assigned one count."""
    target = node.desired
    if not target and pool.no_target and pool.no_target.reason in _NOT_RENDERED and node.assignment:
        target = node.assignment.target
    return not (pool.reverted or node.owes_reboot) and node.runs(target)


def served_status(view: View, pool: MachineConfigPool) -> PoolStatus | None:
    """The stored status, with Updated=True withdrawn if a later write has made it untrue."""
    status = status_of(view, PoolStatus, pool)
    if status is None or not is_true(status.conditions, "Updated"):
        return status
    if target := inputs.goal(view, pool).target:
        present = fleet.read_fleet(view, only=pool.key).pools[pool.key]
        shown = status.configuration.name, status.machine_count
        if present.updated and shown == (target.config, len(present.nodes)):
            return status
        updated = [node for node in present.nodes if counts_as_updated(present, node)]
        status = replace(
            status,
            machine_count=len(present.nodes),
            updated_machine_count=len(updated),
            ready_machine_count=sum(node.ready for node in updated),
        )
    message = "something has changed, and its effect on the pool is being worked out"
    pending = partial(replace, status="False", reason="Pending", message=message)
    conditions = (pending(old) if old.type == "Updated" else old for old in status.conditions)
    return replace(status, conditions=tuple(conditions), os_image_stream=None)


def main_blocker(pool: Pool, schedule: Schedule) -> Blocker | None:
    """The main reason that a pool is not updated."""
    if blocker := pool.no_target or _revert(pool):
        return blocker
    for node in pool.nodes:
        # A node that waits for a reason of its own holds up no other node.
        if (wait := schedule.waiting.get(node.name)) and wait.reason in _POOL_WIDE:
            return wait
    blockers = (blocker.of(node.name) for node in pool.nodes if (blocker := _unfinished(node)))
    return min(blockers, key=lambda blocker: blocker.routine, default=None)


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
    revert_is_done = pool.reverted and all(node.updated for node in pool.nodes)
    ended = revert_is_done or pool.ended_with_failures
    stopped = pool.pause or pool.halt or why.reason in _STOPPED or ended
    return [
        make("Updated", False, why.reason, why.message),
        make("Updating", not stopped, why.reason, why.message),
    ]


def _degraded(pool: Pool, faults: Sequence[Blocker], conditions: Conditions) -> list[Condition]:
    """One condition for each way to be degraded, and last `Degraded`, which sums them up."""

    def make(kind: str, reason: str, messages: Sequence[str]) -> Condition:
        message = clauses(messages)
        return conditions.make(kind, bool(message), reason if message else "", message)

    errors = {pool.no_target.reason: [pool.no_target.message]} if pool.no_target else {}
    pins = [pin.of(node.name).message for node in pool.nodes for pin in node.pin_failures()]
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
    if not any(node.pins for node in nodes):
        return ()
    unavailable = sum(node.unavailable for node in nodes)
    synchronizer = Synchronizer(
        pool_synchronizer_type="PinnedImageSets",
        machine_count=len(nodes),
        updated_machine_count=sum(node.pinned for node in nodes),
        ready_machine_count=sum(node.pinned and node.ready for node in nodes),
        available_machine_count=len(nodes) - unavailable,
        unavailable_machine_count=unavailable,
    )
    return (synchronizer,)
