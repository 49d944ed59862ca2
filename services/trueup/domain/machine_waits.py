"""What a MachineSet or a Machine waits for, in plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from trueup.domain import bootimages
from trueup.domain.machinesets import INSTANCE_EXISTS, READY, TERMINABLE, stem
from trueup.domain.view import View
from trueup_schemas.bootimages import BootImageState, BootImageSummary
from trueup_schemas.machines import (
    SKIP_DRAIN,
    MachinePhase,
    MachineSet,
    MachineSetStatus,
    MachineStatus,
)
from trueup_schemas.resource import Condition, resource_key

READS = (*bootimages.READS, MachineSetStatus, MachineStatus)


@dataclass(frozen=True)
class Wait:
    sentence: str
    since: datetime | None = None
    command: str = ""
    """What would unblock it or say more. Empty if time alone will."""


def machine_set_waits(view: View, machine_set: MachineSet) -> list[Wait]:
    """Empty when the set has its replicas, all ready, and nothing is amiss with its boot image."""
    metadata, waits = machine_set.metadata, []
    status = view.get(MachineSetStatus, machine_set.key)
    seen = status and (status.uid, status.observed_generation, status.replicas)
    if seen != (metadata.uid, metadata.generation, machine_set.spec.replicas):
        sentence = "The machines service has not acted on the latest change; it may not be running."
        waits.append(Wait(sentence, None, "trueup run machines"))
    # By name, as a Machine that was deleted by hand leaves only its status.
    prefix = resource_key(metadata.namespace, stem(machine_set))
    for key, each in sorted(view.all(MachineStatus).items()):
        if key.rpartition("-")[0] == prefix and (wait := machine_wait(each)):
            waits.append(wait)
    return [*waits, *_boot_image_waits(view, machine_set)]


def machine_wait(status: MachineStatus) -> Wait | None:
    namespace, _, name = status.name.partition("/")
    conditions = {each.type: each for each in status.conditions}
    since, subject = status.last_updated, f"Machine {name}"
    match status.phase:
        case MachinePhase.FAILED:
            sentence = f"{subject} has failed: {status.error_message}. Delete it to get another."
            return Wait(sentence, since, f"kubectl delete machine -n {namespace} {name}")
        case MachinePhase.PROVISIONING:
            launch = conditions.get(INSTANCE_EXISTS)
            cause = f": {launch.message}" if launch and launch.message else ""
            return Wait(f"{subject} waits for the provider to make its instance{cause}.", since)
        case MachinePhase.PROVISIONED:
            return Wait(f"{subject} has an instance, and waits for its node to join.", since)
        case MachinePhase.DELETING:
            leave = conditions[TERMINABLE]
            cause = leave.message or "the provider is terminating its instance"
            command = _unblocking(leave, namespace, name)
            return Wait(f"{subject} is being removed, but {cause}.", since, command)
    ready = conditions[READY]
    if ready.status == "True":
        return None
    sentence = f"{subject} is not ready: {ready.message}."
    return Wait(sentence, ready.last_transition_time, f"trueup explain node/{name}")


def _unblocking(leave: Condition, namespace: str, name: str) -> str:
    no_hooks = """--type merge -p '{"spec":{"lifecycleHooks":null}}'"""
    return {
        "HookPresent": f"kubectl patch machine -n {namespace} {name} {no_hooks}",
        "NoBudget": f"trueup explain node/{name}",
        "Draining": f"kubectl annotate node {name} {SKIP_DRAIN}=",
    }.get(leave.reason, "")


def _boot_image_waits(view: View, machine_set: MachineSet) -> Iterator[Wait]:
    summary = view.get(BootImageSummary, BootImageSummary.NAME)
    if not summary or summary.inputs != bootimages.inputs(view):
        sentence = "The bootimage service has not seen the latest change; it may not be running."
        yield Wait(sentence, None, "trueup run bootimage")
        return
    since = {each.type: each.last_transition_time for each in summary.conditions}
    for entry in (each for each in summary.images if each.machine_set == machine_set.key):
        # With no stream at all, nobody has asked for boot images to be kept current.
        if entry.message and entry.reason != "NoStream":
            cause, _, command = entry.message.partition(": kubectl ")
            failed = entry.state is BootImageState.FAILED
            yield Wait(
                f"Its boot image is left as it is: {cause}{':' if command else '.'}",
                since[bootimages.DEGRADED] if failed else None,
                command and f"kubectl {command}",
            )
        if entry.behind:
            sentence = f"Its boot image was {entry.behind}, so new Machines may fail to join."
            yield Wait(sentence, since[bootimages.SKEWED])
