"""One node's assignment, and the slot that must be in the ledger before it.

A slot names the serial of its node's newest assignment, and is given back only once the node has
answered that serial. So a grant cannot outlive its slot, however late a stalled copy of this
service delivers it: by then the assignment has moved on, and the late write loses.
"""

from msgspec.structs import replace

from trueup.core.domain.view import View
from trueup.core.versions import capabilities
from trueup.rollout.rules.node_state import fingerprint
from trueup.rollout.rules.nodes import Nodes
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.pool_settings import PoolSettings
from trueup.rollout.rules.scheduling import Schedule
from trueup.rollout.rules.timers import Timers, is_down_in_update
from trueup_schemas.agent_builds import AgentBuildSpec
from trueup_schemas.assignments import Assignment
from trueup_schemas.ledger import Slot
from trueup_schemas.names import REPAIR
from trueup_schemas.nodes import Node
from trueup_schemas.targets import Target


def rescheduled(nodes: Nodes, settings: PoolSettings, schedule: Schedule) -> set[str]:
    """The nodes for which the schedule or the clock may call for another assignment."""
    names = nodes.where(_has_grant).names() ^ (schedule.granted & nodes.by_name.keys())
    names |= (schedule.leaving | schedule.repairing) & nodes.by_name.keys()
    names |= nodes.where(_has_stale_grant).names() | nodes.where(is_down_in_update).names()
    canaries = _canaries(settings, schedule) if settings.checks else ()
    return names | nodes.where(_is_soaking).names() ^ {name for some in canaries for name in some}


def is_outdated(node: PoolNode, settings: PoolSettings) -> bool:
    """Whether the node may need another assignment or slot, for a reason `rescheduled` misses."""
    before, slot = node.assignment, node.slot
    if before is None or node.ahead_of_assignment or capabilities.unknown(before.needs):
        return True
    if slot and (slot.serial != before.serial or node.retiring > slot.retiring):
        return True
    overdue = before.overdue and node.down_in_update
    return before != _desired(node, settings, before.granted, before.soaking, overdue)


def _has_grant(node: PoolNode) -> bool:
    return bool(node.assignment and node.assignment.granted)


def _has_stale_grant(node: PoolNode) -> bool:
    """Whether the node's grant no longer matches its slot or target, so it may need a new one."""
    given, slot = node.assignment, node.slot if node.holds_slot else None
    if not (given and given.granted):
        return False
    return not (slot and slot.serial == given.serial and given.target == node.target)


def _is_soaking(node: PoolNode) -> bool:
    return bool(node.assignment and node.assignment.soaking)


def _canaries(settings: PoolSettings, schedule: Schedule) -> list[set[str]]:
    return [step.canaries for step in schedule.steps.get(settings.pool, ()) if step]


def assign(
    view: View, node: PoolNode, settings: PoolSettings, schedule: Schedule, timers: Timers
) -> tuple[Assignment, Slot | None]:
    name, before, now = node.name, node.assignment, timers.now
    slot = node.slot if node.holds_slot else None
    if slot and node.retiring:
        slot = replace(slot, retiring=True)
    canary = any(name in canaries for canaries in _canaries(settings, schedule))
    overdue = _is_overdue(node, settings, timers)
    desired = _desired(node, settings, name in schedule.granted, canary, overdue)
    if desired != before or capabilities.unknown(desired.needs):
        desired = _with_needs(desired, node, keeps_unknown=settings.is_newer)
    takes_slot = slot is None and (desired.granted or name in schedule.leaving)
    repairing = name in schedule.repairing
    if before and not (takes_slot or repairing):
        # An older agent takes a new target as consent to follow a restored store, so it gets none.
        # But a node must not keep a secret that its pool does not have by claiming to be ahead.
        if node.ahead_of_store:
            return replace(before, pull_secrets=desired.pull_secrets), slot
        if (
            desired == before
            and not node.ahead_of_assignment
            and (slot is None or slot.serial == before.serial)
        ):
            return before, slot
    # A node that is deleted and enrols again may remember serials, but none above its revision.
    floor = before.serial if before else view.revision(Node, name)
    serial = max(floor, node.report.serial if node.report else 0) + 1
    serial = max(serial, slot.serial if slot else 0)
    desired = replace(desired, serial=serial)
    if repairing:
        asked = node.resource.metadata.annotations.get(REPAIR, desired.repair_asked)
        desired = replace(desired, repair=str(serial), repair_asked=asked, repaired_at=now)
    if takes_slot:
        slot = Slot(pool=desired.pool, serial=serial, since=now, retiring=node.retiring)
    if slot and desired.granted and desired.target:
        slot = replace(slot, granted=fingerprint(desired.target))
    return desired, slot and replace(slot, serial=serial)


def _desired(
    node: PoolNode, settings: PoolSettings, granted: bool, canary: bool, overdue: bool
) -> Assignment:
    """The assignment as it should be, except for its serial and any new repair."""
    before, target = node.assignment or Assignment(name=node.name, serial=0), node.target
    return replace(
        before,
        pool=settings.pool,
        target=target,
        granted=granted,
        policy=settings.policy,
        checks=settings.checks,
        boot_fallback=settings.boot_fallback,
        agent_build=_agent_build(settings, node, target),
        reverted_agent=settings.reverted_agent,
        pins=node.pins,
        reboot_from=node.reboot_from,
        # The old object is kept, as msgspec leaves a default out only if it is the same object.
        reboot_asked=before.reboot_asked
        if before.reboot_asked == node.reboot_asked
        else node.reboot_asked,
        pull_secrets=settings.pull_secrets,
        # While the pool is rendered again, its canaries go on with their checks.
        soaking=bool(settings.checks) and (canary if node.desired else before.soaking),
        overdue=overdue,
        grant_ignored=node.ignored_its_grant and target == before.target and not granted,
    )


def why_unsupported(node: PoolNode, settings: PoolSettings) -> str:
    """Why the node's agent would not be given its desired target, once the pool gets to it."""
    if not node.report:
        return ""
    assignment = Assignment(
        name=node.name,
        serial=0,
        target=node.desired,
        policy=settings.policy,
        checks=settings.checks,
        agent_build=_agent_build(settings, node, node.desired),
    )
    return capabilities.why_unsupported(_with_needs(assignment, node), node.report.facts)


def _agent_build(
    settings: PoolSettings, node: PoolNode, target: Target | None
) -> AgentBuildSpec | None:
    if not (target and target.agent and node.report):
        return None
    return settings.agent_builds.get(f"{target.agent}-{node.report.facts.architecture}")


def _with_needs(
    assignment: Assignment, node: PoolNode, *, keeps_unknown: bool = False
) -> Assignment:
    """Name the capabilities that it needs. A node that lacks one is never granted it."""
    needs = capabilities.needed_for(assignment)
    if keeps_unknown:
        needs += capabilities.unknown(assignment.needs)
    assignment = replace(assignment, needs=needs)
    report = None if node.disrupting else node.report
    refused = report and capabilities.why_unsupported(assignment, report.facts)
    return replace(assignment, granted=False) if refused else assignment


def _is_overdue(node: PoolNode, settings: PoolSettings, timers: Timers) -> bool:
    if not (node.down_in_update and node.presence):
        return False
    # Once one copy of this service has found the node late, a copy that started later must agree.
    already = bool(node.assignment and node.assignment.overdue)
    return already or timers.has_passed(settings.reboot_timeout, node.presence.since)
