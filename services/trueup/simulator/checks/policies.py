"""Checks a policy's zones, gates, `maxFailures`, `after` and quiet period, as rollout writes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from trueup.core.domain.conditions import find
from trueup.core.runtime.store import Entry
from trueup.simulator.checks import expected
from trueup.simulator.checks.expected import Contents, contents
from trueup.simulator.parts.gates import FakeGate
from trueup.simulator.records import Past
from trueup.simulator.world import START, World
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.base import Record
from trueup_schemas.ledger import Ledger, Progress
from trueup_schemas.names import REPAIR
from trueup_schemas.nodes import Node
from trueup_schemas.policies import RolloutPolicy, RolloutPolicySpec
from trueup_schemas.pools import PoolStatus
from trueup_schemas.targets import Target


@dataclass
class Policies:
    """Observes every write to the store."""

    world: World
    gate: FakeGate
    _first_run: dict[Contents, float] = field(default_factory=dict)
    _ran: set[tuple[str, Contents]] = field(default_factory=set)
    _quiet_from: dict[Contents, float] = field(default_factory=dict)
    """When rollout first saw each target, if a quiet period has been in force ever since."""
    _good: set[Contents] = field(default_factory=set)
    _earned: set[Contents] = field(default_factory=set)
    """The targets that infra has had at a time when worker had run its own for long enough."""
    _gated: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """By pool, the revision that rollout had seen at each grant that needed a yes."""

    def __call__(self, entry: Entry, before: Record | None, after: Record | None) -> None:
        seen = self.world.records.at(entry.provenance.as_of)
        match after:
            case Report(current=Target() as current):
                self._first_run.setdefault(contents(current), self.world.loop.time())
                self._ran.add((after.name, contents(current)))
            case RolloutPolicy() | None if entry.kind == RolloutPolicy.__name__:
                self._quiet_from = dict.fromkeys(self._quiet_from, -math.inf)
            case Ledger():
                was = before if isinstance(before, Ledger) else Ledger(name=Ledger.NAME)
                self._note_progress(after, seen, (entry.provenance.time - START).total_seconds())
                self._check_zones(was, after, seen)
                self._check_questions(was, after, seen)
            case Assignment(granted=True, target=Target() as target):
                if not (
                    isinstance(before, Assignment) and before.granted and before.target == target
                ):
                    self._check_grant(after, target, seen)
            case PoolStatus() if (allowed := _max_failures(seen)) and not expected.has_steps(seen):
                updated = find(after.conditions, "Updated")
                if (
                    updated
                    and updated.reason == "Halted"
                    and len(_failed(seen, after.name)) <= allowed
                ):
                    self.world.broke("way-back", f"pool {after.name} halted within its maxFailures")

    def _note_progress(self, ledger: Ledger, seen: Past, decided: float) -> None:
        began = decided if any(spec.quiet_time for spec in _specs(seen)) else -math.inf
        for name, progress in ledger.pools.items():
            self._good |= {contents(progress.last_good)} if progress.last_good else set()
            if progress.target:
                self._quiet_from.setdefault(contents(progress.target), began)
                if name == "infra" and self._worker_has_proved(seen):
                    self._earned.add(contents(progress.target))

    def _worker_has_proved(self, seen: Past) -> bool:
        if not (after := next((spec.after for spec in _specs(seen) if spec.after), None)):
            return False
        desired, nodes = expected.desired_state(seen, "worker"), expected.members(seen, "worker")
        latest = self.world.loop.time() - after.delay_time.total_seconds()
        blobs, proved = self.world.store.blobs.data, 0
        for report in filter(None, (seen.get(Report, node.key) for node in nodes)):
            if (current := report.current) and self._first_run[contents(current)] <= latest:
                proved += expected.files_in(blobs[current.blob]) == desired.files
        return 2 * proved > len(nodes)

    def _check_zones(self, was: Ledger, ledger: Ledger, seen: Past) -> None:
        if not any(spec.topology and spec.topology.one_at_a_time for spec in _specs(seen)):
            return
        nodes = seen.all(Node)
        new = ledger.slots.keys() - was.slots.keys()
        broken = {name for name in new if expected.known_to_be_out(seen, nodes[name])}
        zones = {nodes[n].metadata.labels.get(expected.ZONE) for n in ledger.slots.keys() - broken}
        self.world.tally["grants one zone at a time"] += len(new - broken)
        if new - broken and len(zones) > 1:
            self.world.broke("budget", f"{min(new - broken)} got a slot beside another zone's node")

    def _check_questions(self, was: Ledger, ledger: Ledger, seen: Past) -> None:
        for pool, progress in ledger.pools.items():
            earlier, question = was.pools.get(pool, Progress(uid="")), progress.gate_question
            for name in question.nodes if question and question != earlier.gate_question else ():
                asked = seen.all(Node)[name].metadata.annotations.get(REPAIR, "")
                is_repair = asked not in ("", seen.all(Assignment)[name].repair_asked)
                report = seen.all(Report)[name]
                runs = report.current
                is_unproven = (
                    runs and f"-{pool}-" in runs.config and contents(runs) not in self._good
                )
                is_undo = is_unproven and report.previous == progress.target == earlier.last_good
                is_revert = earlier.reverted and progress.reverted and report.current
                if is_repair or is_undo or is_revert:
                    self.world.broke("way-back", f"a gate holds a repair or a revert of {name}")

    def _check_grant(self, assignment: Assignment, target: Target, seen: Past) -> None:
        name, pool, report = assignment.name, assignment.pool, seen.get(Report, assignment.name)
        is_fix = expected.known_to_be_out(seen, seen.all(Node)[name]) or (report and report.failure)
        if is_fix or (report and report.current == target):
            return
        is_new = contents(target) not in self._good and (name, contents(target)) not in self._ran
        self._check_failures(assignment, target, seen)
        for spec in _specs(seen) if is_new else ():
            if spec.gates and assignment.repair != str(assignment.serial):
                self._check_gate(name, pool, seen)
            if spec.after and pool == "infra":
                self.world.tally["grants after an earlier pool"] += 1
                if contents(target) not in self._earned:
                    self.world.broke("canary-first", f"{name} went ahead of the pool worker")
            waited = self.world.loop.time() - self._quiet_from.get(contents(target), -math.inf)
            if waited < spec.quiet_time.total_seconds():
                self.world.broke("quiet", f"{name} was granted a target in its quiet period")

    def _check_gate(self, name: str, pool: str, seen: Past) -> None:
        self.world.tally["grants through a gate"] += 1
        last = max((at for at in self._gated[pool] if at < seen.at), default=0)
        self._gated[pool].add(seen.at)
        if not any(last < asked < seen.at for asked in self.gate.yeses):
            self.world.broke("budget", f"{name} was granted with no new yes from its gate")

    def _check_failures(self, assignment: Assignment, target: Target, seen: Past) -> None:
        name, pool = assignment.name, assignment.pool
        failed = {n for n, tried in _failed(seen, pool).items() if tried == target}
        if not failed:
            return
        self.world.tally["grants after a rollback"] += 1
        if len(failed) > _max_failures(seen):
            self.world.broke("budget", f"{name} was granted what {len(failed)} nodes rolled back")
        earlier = seen.all(Ledger)[Ledger.NAME].pools.get(pool, Progress(uid="")).tolerated
        untried = contents(target) not in self._first_run
        if untried and expected.has_steps(seen) and failed - {*earlier}:
            self.world.broke("canary-first", f"{name} was granted what its canary rolled back")


def _specs(view: Past) -> Iterator[RolloutPolicySpec]:
    return (policy.spec for policy in view.all(RolloutPolicy).values())


def _max_failures(view: Past) -> int:
    return next((int(spec.max_failures) for spec in _specs(view) if spec.max_failures), 0)


def _failed(view: Past, pool: str) -> dict[str, Target | None]:
    """The pool's nodes that rolled back, and what each tried, unless it now has another value."""
    failed: dict[str, Target | None] = {}
    for node in expected.members(view, pool):
        failure = report.failure if (report := view.get(Report, node.key)) else None
        if failure and failure.reason in expected.ROLLBACKS and failure.target:
            tried = failure.target.values.values()
            if all(node.metadata.labels.get(expected.RACK, value) == value for value in tried):
                failed[node.key] = failure.target
    return failed
