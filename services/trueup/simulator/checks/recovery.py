"""Once faults stop, the fleet must go idle, report what is wrong, and recover when it is fixed."""

import asyncio

from msgspec.structs import replace

from trueup.core.domain import conditions
from trueup.rollout.rules import status
from trueup.rollout.rules.pool_settings import REBOOT_TIMEOUT
from trueup.simulator import manifests
from trueup.simulator.checks import expected, tags
from trueup.simulator.checks.expected import BadAgent, BadContent
from trueup.simulator.checks.safety import has_condition
from trueup.simulator.fleet import SimulatedFleet
from trueup.simulator.operator import Operator
from trueup.simulator.policy_author import WINDOWS
from trueup.simulator.world import World
from trueup_schemas import names
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Secret
from trueup_schemas.drains import DrainResult
from trueup_schemas.history import Transaction
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.ledger import Ledger
from trueup_schemas.machines import Machine, MachineSet, MachineSetStatus, Retirement
from trueup_schemas.nodes import Node
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool

QUIET_SECONDS = 65
"""This is longer than any timer on which a service may act, such as a lease or a soak."""
LONGEST_SECONDS = 600
MAX_REPAIR_ROUNDS = 4


async def check(fleet: SimulatedFleet, operator: Operator) -> None:
    world = fleet.world
    await _wait_until_idle(world)
    _check_agents(fleet)
    _check_conditions(fleet)
    await _check_lost_nodes(fleet)
    if _fix_inputs(fleet, operator):
        await _wait_until_idle(world)
    # This comes after the other fixes, as a Machine that they replace may bring a released agent.
    if _fix_agent_version(fleet, operator):
        await _wait_until_idle(world)
    for _ in range(MAX_REPAIR_ROUNDS):
        if not _request_repairs(fleet, operator):
            break
        await _wait_until_idle(world)
    if problem := _unfinished_pools(fleet) or _unfinished_machines(fleet, operator):
        world.broke("way-back", f"every input is fixed and the fleet is idle, but {problem}")
    if leftover := _leftovers(fleet):
        world.broke("undo", f"every input is fixed and the fleet is idle, but {leftover}")


async def _wait_until_idle(world: World) -> None:
    began = world.loop.time()
    while (wait := max(began, world.last_activity) + QUIET_SECONDS - world.loop.time()) > 1e-6:
        if world.loop.time() - began > LONGEST_SECONDS:
            world.broke("quiet", f"the fleet is still busy {LONGEST_SECONDS} s after it was left")
        await asyncio.sleep(wait)


def _check_agents(fleet: SimulatedFleet) -> None:
    """No fix could reach a node whose agent is broken, so it must have gone back by itself."""
    for name, host in fleet.hosts.items():
        if not host.gone and host.builds.running in tuple(BadAgent):
            fleet.world.broke("way-back", f"{name} is left with the agent {host.builds.running}")


def _check_conditions(fleet: SimulatedFleet) -> None:
    records = fleet.world.records
    for name, pool in records.all(MachineConfigPool).items():
        served, desired = status.served_status(records, pool), expected.desired_state(records, name)
        hosts = [fleet.hosts[node.key] for node in expected.members(records, name)]
        wanted = {"RenderDegraded": not desired.renders}
        if desired.renders:
            wanted["ImageBuildDegraded"] = not desired.builds
        if any(host.drifted and not host.gone for host in hosts):
            wanted["NodeDegraded"] = True
        if any(wanted.values()):
            wanted["Degraded"] = True
        if any(host.gone or host.drifted for host in hosts):
            wanted["Updated"] = False
        if pool.spec.paused:
            wanted["Updating"] = False
        for condition, value in wanted.items():
            if has_condition(served, condition) != value:
                fleet.world.broke("true-status", f"pool {name} should have {condition}={value}")


async def _check_lost_nodes(fleet: SimulatedFleet) -> None:
    """A node that went down in an update, and never returns, must be named in its pool's status."""
    world, records = fleet.world, fleet.world.records
    lost = [
        (records.all(Node)[name], report.pending.config)
        for name, report in records.all(Report).items()
        if fleet.hosts[name].gone and report.phase.disrupting and report.pending
    ]
    if not lost:
        return
    if not any(policy.spec.reboot_timeout for policy in records.all(RolloutPolicy).values()):
        await asyncio.sleep(REBOOT_TIMEOUT.total_seconds())
        await _wait_until_idle(world)
    for node, config in lost:
        world.tally["nodes lost in an update"] += 1
        pool = expected.pool_of(records, node)
        served = status.served_status(records, pool)
        degraded = conditions.find(served.conditions if served else (), "Degraded")
        message = degraded.message if degraded and degraded.status == "True" else ""
        if not (node.key in message and config in message):
            world.broke("true-status", f"{node.key} never returned, and pool {pool.key} hides that")


def _fix_inputs(fleet: SimulatedFleet, operator: Operator) -> bool:
    """Take back each input that is meant to stop a rollout. No host is touched."""
    records, before = fleet.world.records, len(fleet.world.timeline)
    for config in list(records.all(MachineConfig).values()):
        path, text = expected.file_of(config)
        if path == expected.CLASHING_FILE or text in tuple(BadContent):
            operator.delete(config)
    for layered in list(records.all(MachineOSConfig).values()):
        if layered.spec.container_file[0].content in expected.BROKEN_CONTAINERFILES:
            good = manifests.os_config(layered.key, expected.GOOD_CONTAINERFILES[0])
            operator.apply(good, f"fixes the Containerfile of {layered.key}")
    for pins in list(records.all(PinnedImageSet).values()):
        if any(image.name == expected.UNPINNABLE for image in pins.spec.pinned_images):
            operator.delete(pins)
    for pool in list(records.all(MachineConfigPool).values()):
        if pool.spec.paused:
            operator.set_spec(pool, paused=False)
    _fix_nodes(fleet, operator)
    _fix_policies(fleet, operator)
    if records.all(HostConfig) and not records.get(Secret, expected.KEY_SECRET):
        operator.rotate_key()
    return len(fleet.world.timeline) > before


def _fix_policies(fleet: SimulatedFleet, operator: Operator) -> None:
    records = fleet.world.records
    for policy in list(records.all(RolloutPolicy).values()):
        if policy.spec.windows == WINDOWS[1:]:
            operator.set_spec(policy, windows=())
        # Machines come and go, so a pool of nothing else may yet be left empty.
        hosts = [node for node in expected.members(records, "worker") if not node.spec.provider_id]
        if policy.spec.after and not hosts:
            operator.delete(policy)
        # A node that is yet to join would have no label.
        if policy.spec.steps:
            steps = (replace(policy.spec.steps[0], node_selector=None),)
            operator.set_spec(records.all(RolloutPolicy)[policy.key], steps=steps)
    if fleet.gate.state != "open":
        fleet.world.note("operator", "opens the gate", notable=True)
        fleet.gate.state = "open"


def _fix_agent_version(fleet: SimulatedFleet, operator: Operator) -> bool:
    """Take back a bad agent version, and whatever a released agent cannot do."""
    before, records = len(fleet.world.timeline), fleet.world.records
    has_released = any(it.builds.running == expected.RELEASED_AGENT for it in fleet.hosts.values())
    if has_released and (config := records.get(HostConfig, "key")):
        operator.delete(config)
    for pool in list(records.all(MachineConfigPool).values()):
        if has_released and names.PATCH in pool.metadata.annotations:
            operator.set_metadata(pool, "annotations", names.PATCH, None)
    if policy := records.get(RolloutPolicy, expected.AGENT_POLICY):
        if has_released:
            operator.delete(policy)
        elif policy.spec.agent_version in tuple(BadAgent):
            operator.set_spec(policy, agent_version=expected.GOOD_AGENTS[1])
    return len(fleet.world.timeline) > before


def _fix_nodes(fleet: SimulatedFleet, operator: Operator) -> None:
    records = fleet.world.records
    for machine in list(records.all(Machine).values()):
        host = fleet.hosts.get(machine.metadata.name)
        if host and host.gone:
            operator.delete(machine)
    for name in list(records.all(Node)):
        if expected.RACK not in records.all(Node)[name].metadata.labels:
            operator.set_metadata(records.all(Node)[name], "labels", expected.RACK, "1")
        if (node := records.all(Node)[name]).spec.unschedulable:
            operator.set_spec(node, unschedulable=False)
        # A join that its host gave up on can land late, and then blocks the name for the next.
        unused = fleet.hosts[name].gone or not records.get(Report, name)
        if unused and not node.spec.provider_id:
            operator.delete(records.all(Node)[name])
    for host in fleet.hosts.values():
        if (
            host.reboots_allowed
            and host.builds.running == expected.RELEASED_AGENT
            and not host.gone
        ):
            fleet.world.note("operator", f"reboots {host.name} by hand", notable=True)
            host.go_down()
    if fleet.cluster.cordoned:
        fleet.world.note("operator", "lifts every cordon in the cluster", notable=True)
        fleet.cluster.cordoned.clear()
        fleet.cluster.changed.notify()


def _request_repairs(fleet: SimulatedFleet, operator: Operator) -> bool:
    """Ask for what trueup never does unasked: repair drift, or retry a good target that failed."""
    records, before = fleet.world.records, len(fleet.world.timeline)
    failures = {n: r.failure for n, r in records.all(Report).items() if r.failure}
    undone = {n: it.target for n, it in failures.items() if it.reason in expected.ROLLBACKS}
    halted = any(target == records.all(Assignment)[n].target for n, target in undone.items())
    for name, node in list(records.all(Node).items()):
        annotations = expected.pool_of(records, node).metadata.annotations
        unattended = fleet.hosts[name].drifted and names.AUTO_REPAIR not in annotations
        if unattended or (halted and name in undone):
            operator.repair(node)
    if any(progress.reverted for progress in records.all(Ledger)[Ledger.NAME].pools.values()):
        text = f"{expected.SECRET} {before}"
        operator.apply(manifests.config("90-again", "worker", "/etc/again", text), "tries again")
    return len(fleet.world.timeline) > before


def _unfinished_pools(fleet: SimulatedFleet) -> str:
    records = fleet.world.records
    for name, pool in records.all(MachineConfigPool).items():
        served = status.served_status(records, pool)
        why = served.conditions[0].message if served and served.conditions else "no status"
        if difference := fleet.safety.difference(name):
            return f"{difference} ({why})"
        if not has_condition(served, "Updated") or has_condition(served, "Degraded"):
            return f"pool {name} is not Updated, or is Degraded ({why})"
    for name, host in fleet.hosts.items():
        if not host.gone and (host.drifted or host.forced or not records.get(Node, name)):
            return f"{name} is not repaired, or has no Node"
        if not host.gone and tags.is_behind(records, fleet.registry, host.image):
            return f"{name} does not run an image of the base that has the tag"
    return ""


def _unfinished_machines(fleet: SimulatedFleet, operator: Operator) -> str:
    records = fleet.world.records
    for key, machines in records.all(MachineSet).items():
        counted, wanted = records.get(MachineSetStatus, key), machines.spec.replicas
        if not (counted and counted.ready_replicas == len(fleet.cloud.instances) == wanted):
            return f"{key} wants {wanted} machines, and the cloud has {len(fleet.cloud.instances)}"
        image = manifests.boot_image(machines)
        if image not in (manifests.CUSTOM_IMAGE, manifests.stock_image(operator.release)):
            return f"{key} is left on the old stock image {image}"
    return ""


def _leftovers(fleet: SimulatedFleet) -> str:
    records = fleet.world.records
    for name, node in records.all(Node).items():
        if name in fleet.cluster.held:
            return f"{name} is still cordoned"
        pins = expected.desired_state(records, expected.pool_of(records, node).key).pins
        if set(fleet.hosts[name].storage.kept) != pins:
            return f"{name} does not keep exactly the images that are pinned"
    for kind in (DrainResult, Retirement, Transaction):
        for name in records.all(kind):
            return f"there is a {kind.__name__} for {name}"
    for name in sorted({*records.all(Assignment), *records.all(Report)} - {*records.all(Node)}):
        return f"the deleted node {name} still has records"
    return ""
