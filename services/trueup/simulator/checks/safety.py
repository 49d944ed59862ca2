"""Checks the promises that must always hold, at each write and each change to a host.

A writer is judged by the store as it had seen it, since no reader can be up to date. Hosts are
judged as they really are.
"""

from collections.abc import Mapping

from trueup.agent.control import Goal
from trueup.core.domain.conditions import is_true
from trueup.core.runtime.store import Entry
from trueup.core.runtime.tracing import trace_id, traceparent
from trueup.rollout.rules import status
from trueup.simulator import manifests
from trueup.simulator.checks import expected, tags
from trueup.simulator.checks.canaries import Canaries
from trueup.simulator.checks.expected import BadContent, DesiredState, Files
from trueup.simulator.checks.images import Images
from trueup.simulator.checks.patching import Patching
from trueup.simulator.parts.cluster import FakeCluster
from trueup.simulator.parts.hosts import FakeHost
from trueup.simulator.parts.registry import FakeRegistry
from trueup.simulator.records import Past
from trueup.simulator.world import Feature, World
from trueup_schemas.assignments import Assignment, Delivery, Report
from trueup_schemas.base import Record
from trueup_schemas.configs import MachineConfig
from trueup_schemas.ledger import Ledger
from trueup_schemas.machines import MachineSet
from trueup_schemas.names import REBOOT
from trueup_schemas.nodes import Node
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool, PoolStatus
from trueup_schemas.targets import Target

OPERATOR = "operator"


class Safety:
    """Observes every host and every write to the store."""

    def __init__(self, world: World, hosts: Mapping[str, FakeHost], cluster: FakeCluster) -> None:
        self.registry = FakeRegistry(world, self._on_prune)
        self._world, self._records, self._broke = world, world.records, world.broke
        self._hosts, self._cluster = hosts, cluster
        self._slot_views: dict[str, Past] = {}
        """By node, what rollout had seen when it last gave it a slot."""
        self._traces: set[tuple[str, str]] = set()
        self._desired: dict[str, DesiredState] = {}
        self._patching = Patching(world)
        self._images = Images(world, self.registry)
        world.write_observers += [self._written, self._images, Canaries(world, hosts)]
        world.write_observers.append(tags.Tags(world, self.registry))

    def difference(self, pool: str) -> str:
        """How a pool's hosts really differ from what its manifests call for, if they do."""
        if pool not in self._desired:
            self._desired[pool] = expected.desired_state(self._records, pool)
        desired = self._desired[pool]
        if not (desired.renders and desired.builds):
            return "its inputs cannot be rendered or built"
        for node in expected.members(self._records, pool):
            host = self._hosts[node.key]
            if not desired.files_on(node) == host.disk == host.running:
                return f"{host.name} does not run the files that its configs call for"
            if self._containerfile(host.image) != desired.containerfile:
                return f"{host.name} does not run the image that its pool calls for"
            if expected.agent_version(self._records) not in ("", host.builds.chosen):
                return f"{host.name} does not have the agent that its policy calls for"
            if host.must_leave_boot == host.boots and REBOOT in node.metadata.annotations:
                return f"{host.name} has not rebooted since it was asked to"
            if not desired.pins <= host.storage.held:
                return f"{host.name} lacks a pinned image"
        return ""

    def on_disruption(self, host: FakeHost) -> None:
        out_now = {name for name in self._hosts if self._is_out(name)}
        if host.name not in self._slot_views:
            self._broke("budget", f"{host.name} was disrupted and has never had a slot")
        for name in sorted(out_now & self._slot_views.keys() & self._records.all(Node).keys()):
            self._check_budget(name, out_now)

    def on_write(self, host: FakeHost, goal: Goal) -> None:
        self._images.check_pairing(host.name, goal.target)
        unsupported = BadContent.UNSUPPORTED in expected.files_of(goal.spec).values()
        if unsupported or goal.target.image not in host.images:
            self._broke("early-refusal", f"{host.name} was disrupted for what it had not staged")
        if (host.name, trace_id(traceparent())) not in self._traces:
            self._broke("traceable", f"{host.name} was changed outside its assignments' traces")

    def on_upgrade(self, host: FakeHost, target: Target) -> None:
        self._patching.on_upgrade(host, target)
        self._check_drained(host, "upgraded")

    def on_reboot(self, host: FakeHost) -> None:
        if not (host.needs_boot or host.forced or host.met_fault):
            self._world.tally["reboots on request"] += 1
            host.reboots_allowed -= 1
            if host.reboots_allowed < 0:
                self._broke("quiet", f"{host.name} was rebooted though nothing on it had changed")
        self._check_drained(host, "rebooted")

    def on_terminate(self, host: FakeHost) -> None:
        # One that is removed as it joins has never been in service.
        if not host.gone and self._records.get(Node, host.name) and host.disk:
            host.busy = True
            self.on_disruption(host)
            self._check_drained(host, "terminated")

    def on_report(self, host: FakeHost, report: Report) -> None:
        self._patching.on_report(host, report)
        failure, current = report.failure, report.current
        if failure and not (host.met_fault or host.builds.trial_failed):
            self._broke("quiet", f"{host.name} met no fault, and reports: {failure.message}")
        if host.trial and not (report.phase.disrupting or expected.rollback_failed(report)):
            self._broke("way-back", f"{host.name} is at rest, and its next boot would undo that")
        if not host.storage.refused and any(pin.error for pin in report.pins):
            self._broke("quiet", f"{host.name} reports a failed pin, though no pull failed")
        if len({pin.name for pin in report.pins}) < len(report.pins):
            self._broke("true-status", f"{host.name} lists a PinnedImageSet twice")
        if not (report.phase.disrupting or expected.rollback_failed(report)):
            reported = (self._files(current), current.image) if current else ({}, "")
            if not reported == (host.disk, host.next_image) == (host.running, host.image):
                promise = "undo" if failure else "true-status"
                self._broke(promise, f"{host.name} is at rest, and not on the target it reports")

    def on_delivery(self, host: FakeHost, delivery: Delivery) -> None:
        self._patching.on_delivery(host, delivery)
        given = delivery.assignment
        if given and host.builds.running == expected.RELEASED_AGENT:
            self._world.tally["deliveries to old agents"] += 1
            target = given.target
            if (
                given.soaking
                or given.agent_build
                or (target and (target.agent or target.built_from))
            ):
                self._broke("early-refusal", f"{host.name} was sent what its agent would ignore")

    def on_change(self, host: FakeHost) -> None:
        self._cluster.changed.notify()
        self._check_status()

    def _written(self, entry: Entry, before: Record | None, after: Record | None) -> None:
        by = entry.provenance
        if by.writer == OPERATOR:
            self._desired.clear()
        elif entry.revision > 1 and not (by.traceparent and by.as_of):
            self._broke("traceable", f"{by.writer} wrote {entry.kind} with no provenance")
        if expected.SECRET.encode() in entry.data and not isinstance(after, MachineConfig):
            self._broke("contained", f"{entry.kind} {entry.key} holds a file's contents")
        match after:
            case Ledger():
                had = before.slots if isinstance(before, Ledger) else {}
                for name in after.slots.keys() - had.keys():
                    self._slot_views[name] = self._records.at(by.as_of)
            case Assignment():
                self._traces.add((after.name, trace_id(by.traceparent)))
                self._check_assignment(before, after, self._records.at(by.as_of))
            case Report():
                self._count(before, after)
            case MachineSet() if by.writer != OPERATOR and isinstance(before, MachineSet):
                self._check_patch(before, after)
        self._check_status()

    def _check_status(self) -> None:
        records = self._records
        for name, stored in records.all(PoolStatus).items():
            pool = records.get(MachineConfigPool, name)
            if pool and has_condition(stored, "Updated") and (difference := self.difference(name)):
                self._world.tally["stale statuses masked"] += 1
                if has_condition(status.served_status(records, pool), "Updated"):
                    self._broke("true-status", f"pool {name} is Updated, but {difference}")

    def _is_out(self, name: str) -> bool:
        """Whether trueup has the node out of service, or has told it that it may go."""
        granted = expected.open_grant(self._records, name)
        host = self._hosts[name]
        return bool(granted or host.busy or host.builds.trial or name in self._cluster.held)

    def _check_budget(self, name: str, out_now: set[str]) -> None:
        """When a node got its slot, there must have been room beside all that were out by then."""
        seen = self._slot_views[name]
        node = seen.all(Node)[name]
        if expected.known_to_be_out(seen, node):
            return
        earlier = out_now & {n for n, view in self._slot_views.items() if view.at <= seen.at}
        for owner, limit, nodes in expected.budgets(seen, node):
            out = [n.key for n in nodes if n.key in earlier or expected.known_to_be_out(seen, n)]
            if len(out) > limit:
                names = ", ".join(sorted(out))
                self._broke("budget", f"{names} are out of service, and {owner} allows {limit}")

    def _check_assignment(self, before: Record | None, after: Assignment, seen: Past) -> None:
        name, target = after.name, after.target
        if target is None:
            return
        self._images.check_pairing(name, target)
        was = before if isinstance(before, Assignment) else None
        if not after.granted or (was and was.granted and was.target == target):
            return
        self._world.tally["grants"] += 1
        self.on_disruption(self._hosts[name])
        node, report = seen.all(Node)[name], seen.get(Report, name)
        pool = expected.pool_of(seen, node)
        if pool.spec.paused:
            self._broke("budget", f"{name} got a grant while its pool was paused")
        if expected.is_cordoned(seen, node):
            self._broke("hands-off", f"{name} got a grant while someone else had it cordoned")
        desired = expected.desired_state(seen, pool.key)
        got = self._files(target), self._containerfile(target.image), target.agent
        called_for = desired.files_on(node), desired.containerfile, expected.agent_version(seen)
        reverts = "Revert" in (p.spec.on_failure for p in seen.all(RolloutPolicy).values())
        repairs = report and report.current == target
        stale = self._images.has_stale_input(seen, pool.key, target)
        if (stale or got != called_for) and not (reverts or repairs):
            self._broke("one-target", f"{name} was granted what its inputs did not call for")

    def _check_drained(self, host: FakeHost, verb: str) -> None:
        if Feature.CLUSTER in self._world.features and host.name not in self._cluster.empty:
            self._broke("budget", f"{host.name} was {verb} with pods on it")

    def _check_patch(self, before: MachineSet, after: MachineSet) -> None:
        self._world.tally["boot images updated"] += 1
        if manifests.boot_image(before) == manifests.CUSTOM_IMAGE:
            self._broke("hands-off", f"the custom boot image of {before.key} was replaced")
        if before.spec.replicas != after.spec.replicas:
            self._broke("hands-off", f"a patch of {before.key} undid someone else's edit")

    def _on_prune(self, image: str) -> None:
        for name in self._records.all(Node):
            if self._hosts[name].image == image:
                self._broke("way-back", f"the image that {name} runs was pruned")

    def _count(self, before: Record | None, after: Report) -> None:
        had = before.failure if isinstance(before, Report) else None
        if after.failure and not (had and had.reason == after.failure.reason):
            self._world.tally[f"nodes that reported {after.failure.reason}"] += 1

    def _files(self, target: Target) -> Files:
        blob = self._world.store.blobs.data[target.blob]
        return expected.files_in(blob, tuple(target.values.items()))

    def _containerfile(self, image: str) -> str | None:
        return self.registry.made[image].containerfile if image else None


def has_condition(pool: PoolStatus | None, condition: str) -> bool:
    return pool is not None and is_true(pool.conditions, condition)
