"""Takes one Machine through its phases, from creating its join token to allowing termination.

Its status is stored before its instance is created, and deleted after that is gone, so no crash can
leave an instance with no record. `instances` lists the provider calls that a status needs.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from trueup.core.domain.conditions import Conditions, is_true
from trueup.core.domain.events import announce
from trueup.core.domain.membership import membership
from trueup.core.domain.steps import Delete, Put, Step, Wake
from trueup.core.domain.view import View
from trueup.core.objects.deletion import is_terminating
from trueup.core.objects.mirrored import origin_of
from trueup.machines.rules.machinesets import INSTANCE_EXISTS, READY, TERMINABLE, node_metadata
from trueup.machines.rules.records import NAME, machine_of, node_of, token_name
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.node_state import NodeState
from trueup_schemas.assignments import Presence, Report
from trueup_schemas.drains import ClusterNode, DrainResult, DrainSetup
from trueup_schemas.enrolment import JoinToken, JoinTokenSpec
from trueup_schemas.ledger import Ledger
from trueup_schemas.machines import (
    SKIP_DRAIN,
    LifecycleHook,
    LifecycleHooks,
    Machine,
    MachinePhase,
    MachineStatus,
    Retirement,
    Roster,
)
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta, resource_key

JOIN_WITHIN = timedelta(days=1)
PublicKey = Callable[[str], str]
"""Gives the public key of a Machine's join token, from the Machine's uid."""


def reconcile_machine(public_key: PublicKey, view: View, key: str, now: datetime) -> Iterator[Step]:
    before = view.get(MachineStatus, key)
    machine = machine_of(view, before) if before else view.get(Machine, key)
    if origin_of(machine):
        return  # It is a copy, and the cluster's own Machine API manages its instance.
    roster = _roster(view, machine) if machine else None
    if machine and roster and machine.metadata.name in roster.unmade:
        return  # If it were deleted now, the set would create it again with the same uid.
    if before:
        status = before
    elif machine and not is_terminating(machine):
        phase = MachinePhase.PROVISIONING
        status = MachineStatus(name=key, uid=machine.metadata.uid, phase=phase, last_updated=now)
    else:
        # The Machine is gone, or has no instance and is kept only by its finalizers.
        return
    if machine and roster and status.phase is not MachinePhase.DELETING:
        status, steps = _provision(view, machine, status, public_key, now)
    else:
        status, steps = _remove(view, machine, status, now)
    entered = before is None or before.phase is not status.phase
    yield Put(replace(status, last_updated=now.replace(microsecond=0)) if entered else status)
    if entered and machine and status.phase is not MachinePhase.PROVISIONING:
        failed = status.phase is MachinePhase.FAILED
        message = status.error_message if failed else f"the Machine is {status.phase.lower()}"
        yield announce(
            machine.reference(), status.phase.value, message, source=NAME, now=now, warning=failed
        )
    yield from steps


def with_condition(
    status: MachineStatus, kind: str, blocker: Blocker | None, now: datetime
) -> MachineStatus:
    """Set a condition, which is True unless there is a blocker."""
    reason, message = (blocker.reason, blocker.message) if blocker else ("", "")
    made = Conditions(status.conditions, now).make(kind, not blocker, reason, message)
    conditions = {old.type: old for old in status.conditions} | {kind: made}
    return replace(status, conditions=tuple(conditions.values()))


def failed(status: MachineStatus, reason: str, message: str) -> MachineStatus:
    return replace(status, phase=MachinePhase.FAILED, error_reason=reason, error_message=message)


def _roster(view: View, machine: Machine) -> Roster | None:
    """The roster that lists the Machine, if its set still wants it."""
    metadata = machine.metadata
    for owner in metadata.owner_references:
        roster = view.get(Roster, resource_key(metadata.namespace, owner.name))
        if roster and roster.uid == owner.uid and metadata.name in roster.members:
            return roster
    return None


def _provision(
    view: View, machine: Machine, status: MachineStatus, public_key: PublicKey, now: datetime
) -> tuple[MachineStatus, list[Step]]:
    node = node_of(view, status)
    delete_token: list[Step] = [Delete(JoinToken, token_name(status))]
    if status.phase is MachinePhase.FAILED:
        return status, delete_token
    # A node that has not reported may have been cut off as it joined, and need its token again.
    if node and (report := view.get(Report, node.key)):
        status = replace(status, phase=MachinePhase.RUNNING, node_ref=node.reference())
        status = with_condition(status, INSTANCE_EXISTS, None, now)
        return with_condition(status, READY, _unready(view, node, report), now), delete_token
    if status.phase is MachinePhase.RUNNING:
        blocker = Blocker(Reason.NODE_DELETED, "its Node was deleted, which revoked its credential")
        status = with_condition(replace(status, node_ref=None), READY, blocker, now)
        return failed(status, blocker.reason, blocker.message), delete_token
    token = view.get(JoinToken, token_name(status)) or _token(machine, status, public_key, now)
    if token.spec.expires <= now:
        return failed(status, "NeverJoined", "its node did not join before its token expired"), []
    return status, [Put(token), Wake(token.spec.expires)]


def _unready(view: View, node: Node, report: Report) -> Blocker | None:
    # The ledger is not read, or every grant in the fleet would reconcile every Machine.
    presence, cluster = view.get(Presence, node.key), view.get(ClusterNode, node.key)
    state = NodeState(node, report, None, presence, cluster, None, None)
    if not state.online or state.broken:
        blocker = state.outage()
    elif state.current is None:
        configuring = Blocker(Reason.CONFIGURING, "does not have its pool's config yet")
        blocker = state.fault() or configuring
    else:
        return None
    return blocker and Blocker(blocker.reason, f"node {node.key} {blocker.message}")


def _token(
    machine: Machine, status: MachineStatus, public_key: PublicKey, now: datetime
) -> JoinToken:
    marks, owners = node_metadata(machine), (machine.as_owner(),)
    return JoinToken(
        metadata=ObjectMeta(name=token_name(status), owner_references=owners, uid=status.uid),
        spec=JoinTokenSpec(
            public_key=public_key(status.uid),
            expires=now.replace(microsecond=0) + JOIN_WITHIN,
            node_labels=marks.labels,
            node_annotations=marks.annotations,
            node_name=machine.metadata.name,
            provider_id=machine.spec.provider_id,
        ),
    )


def _remove(
    view: View, machine: Machine | None, status: MachineStatus, now: datetime
) -> tuple[MachineStatus, list[Step]]:
    if may_terminate(status):
        return status, []
    steps: list[Step] = [Delete(JoinToken, token_name(status))]
    hooks = (machine and machine.spec.lifecycle_hooks) or LifecycleHooks()
    blocker = _hook("preDrain", hooks.pre_drain)
    if not blocker and (node := node_of(view, status)):
        annotations = node.metadata.annotations | (machine.metadata.annotations if machine else {})
        request = "" if SKIP_DRAIN in annotations else f"retire-{status.uid}"
        retirement = view.get(Retirement, node.key) or Retirement(name=node.key)
        if not (blocker := _no_slot(view, node)):
            retirement = replace(retirement, drain=request)
            blocker = _undrained(view, node, request)
        steps.append(Put(retirement))
    blocker = blocker or _hook("preTerminate", hooks.pre_terminate)
    status = replace(status, phase=MachinePhase.DELETING)
    return with_condition(status, TERMINABLE, blocker, now), steps


def may_terminate(status: MachineStatus) -> bool:
    return is_true(status.conditions, TERMINABLE)


def _hook(stage: str, hooks: tuple[LifecycleHook, ...]) -> Blocker | None:
    if not hooks:
        return None
    return Blocker(Reason.HOOK_PRESENT, f"{hooks[0].owner} holds the {stage} hook {hooks[0].name}")


def _no_slot(view: View, node: Node) -> Blocker | None:
    ledger = view.get(Ledger, Ledger.NAME)
    slot = ledger.slots.get(node.key) if ledger else None
    pool = membership(node, view.all(MachineConfigPool).values()).pool
    if not pool or (slot and slot.retiring):
        return None
    message = f"pool {pool} has not yet let node {node.key} go out of service"
    return Blocker(Reason.NO_BUDGET, message)


def _undrained(view: View, node: Node, request: str) -> Blocker | None:
    if not (request and view.get(DrainSetup, DrainSetup.NAME)):
        return None
    result = view.get(DrainResult, node.key)
    if result and (result.request, result.state) == (request, "Drained"):
        return None
    detail = result and (result.blocker or result.waiting)
    cause = f": {detail}" if detail else ""
    return Blocker(Reason.DRAINING, f"node {node.key} is not yet drained{cause}")
