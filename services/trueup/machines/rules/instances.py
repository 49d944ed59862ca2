"""Decides which calls to the provider are due, and what to write after each of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from trueup.core.domain.conditions import find
from trueup.core.domain.events import announce
from trueup.core.domain.failure import Failure
from trueup.core.domain.membership import membership
from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import ChangedKeys, View
from trueup.machines.rules.lifecycle import failed, may_terminate, with_condition
from trueup.machines.rules.machinesets import INSTANCE_EXISTS, TERMINABLE, base_role
from trueup.machines.rules.records import NAME, machine_of, node_name, node_of, token_name
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup_schemas.base import Json, Record
from trueup_schemas.enrolment import JoinToken, JoinTokenSpec
from trueup_schemas.machines import Machine, MachinePhase, MachineStatus, Retirement
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta


class CannotLaunch(Failure):
    """The instance cannot be created, and trying again will not help."""


@dataclass(frozen=True)
class Launch:
    """An instance to create. It uses the token to fetch `/config/POOL`, and then to join."""

    uid: str
    name: str
    pool: str
    provider_spec: Json
    token: JoinTokenSpec


@dataclass(frozen=True)
class Termination:
    uid: str
    name: str


class _InTransition:
    """The Machines that are being provisioned or deleted, as only they can need the provider."""

    def __init__(self) -> None:
        self._changed = ChangedKeys()

    def note(self, kind: type[Record], key: str) -> None:
        if kind is MachineStatus:
            self._changed.add(key)

    def statuses(self, view: View) -> dict[str, MachineStatus]:
        found = {}
        for status in self._changed.take_from(view.all(MachineStatus)):
            if status.phase in (MachinePhase.PROVISIONING, MachinePhase.DELETING):
                found[status.key] = status
                self._changed.add(status.key)  # The next call must find it too.
        return found


def due(view: View) -> dict[str, Launch | Termination]:
    calls: dict[str, Launch | Termination] = {}
    for key, status in view.index(_InTransition).statuses(view).items():
        if status.phase is MachinePhase.DELETING and may_terminate(status):
            calls[key] = Termination(status.uid, node_name(status))
        elif status.phase is MachinePhase.PROVISIONING and (launch := _launch(view, status)):
            calls[key] = launch
    return calls


def _launch(view: View, status: MachineStatus) -> Launch | None:
    machine, token = machine_of(view, status), view.get(JoinToken, token_name(status))
    if not (machine and token):
        return None
    node = Node(metadata=ObjectMeta(name=node_name(status), labels=token.spec.node_labels))
    pool = membership(node, view.all(MachineConfigPool).values()).pool or base_role(machine)
    return Launch(status.uid, node.key, pool, machine.spec.provider_spec.value, token.spec)


def launched(
    key: str, uid: str, error: Failure | None, now: datetime, view: View
) -> Iterator[Step]:
    status = view.get(MachineStatus, key)
    if not status or (status.uid, status.phase) != (uid, MachinePhase.PROVISIONING):
        return
    blocker = Blocker(Reason.LAUNCH_FAILED, str(error)) if error else None
    status = with_condition(status, INSTANCE_EXISTS, blocker, now)
    entered = now.replace(microsecond=0)
    provisioned = replace(status, phase=MachinePhase.PROVISIONED, last_updated=entered)
    if isinstance(error, CannotLaunch):
        yield Put(failed(provisioned, "InvalidConfiguration", str(error)))
        if machine := machine_of(view, status):
            subject = machine.reference()
            yield announce(subject, "Failed", str(error), source=NAME, now=now, warning=True)
    else:
        yield Put(status if error else provisioned)


def terminated(
    key: str, uid: str, error: Failure | None, now: datetime, view: View
) -> Iterator[Step]:
    """The status is deleted last, so that after a crash the whole removal is repeated."""
    status = view.get(MachineStatus, key)
    if not (status and status.uid == uid and (terminable := find(status.conditions, TERMINABLE))):
        return
    if error:
        with_error = replace(terminable, reason="TerminateFailed", message=str(error))
        conditions = tuple(with_error if old is terminable else old for old in status.conditions)
        yield Put(replace(status, conditions=conditions))
        return
    name, decided_at = node_name(status), view.revision(MachineStatus, key)
    yield Delete(JoinToken, token_name(status), decided_at)
    if node_of(view, status) or not view.get(Node, name):
        yield Delete(Node, name, decided_at)
    yield Delete(Retirement, name, decided_at)
    if machine_of(view, status):
        yield Delete(Machine, key)
    yield Delete(MachineStatus, key)
