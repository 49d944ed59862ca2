"""Which nodes may update now, and why the others wait.

A node disrupts itself only while it has a grant. In each pool, the grants that are still valid are
kept first. The other nodes that need one form a queue, and each in order is granted unless its pool
holds it back (see `fleet.Pool`, `windows`, `promotion` and `canary`), a budget is full (see
`budgets`), or its `gates` have yet to say yes.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial

from trueup.rollout.rules import canary, gates, promotion, queue, windows
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.budgets import Budgets, budgets_by_pool
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.node_state import same_contents
from trueup.rollout.rules.pool_node import ROLLBACKS, PoolNode
from trueup.rollout.rules.timers import Timers
from trueup_schemas.assignments import Phase
from trueup_schemas.gates import GateQuestion
from trueup_schemas.targets import Target

AUTO_REPAIR_GAP = timedelta(minutes=1)
"""Repairs are spaced out, as something on the host may undo each one, and each may be a reboot."""


@dataclass
class Schedule:
    granted: set[str] = field(default_factory=set)
    """The nodes that may disrupt themselves."""
    repairing: set[str] = field(default_factory=set)
    """The granted nodes whose repair starts now."""
    leaving: set[str] = field(default_factory=set)
    """The retiring nodes that have room in the budget."""
    waiting: dict[str, Blocker] = field(default_factory=dict)
    """Why each node that was looked at has no grant yet. For the others, ask `wait_of`."""
    refused: list[queue.Run] = field(default_factory=list)
    """What is left of the queues. Each run waits for the same reason as its first node."""
    steps: dict[str, canary.NextSteps] = field(default_factory=dict)
    """Each pool's next canary steps."""
    promoted: set[str] = field(default_factory=set)
    """The pools that come after others, and have begun on their targets."""
    questions: dict[str, GateQuestion | None] = field(default_factory=dict)
    """What each pool must ask its gates."""
    wakeups: list[datetime] = field(default_factory=list)
    """The times at which the schedule will change even if nothing is written."""

    def wait_of(self, node: PoolNode) -> Blocker | None:
        """Why the node has no grant yet, if it is in a queue."""
        if node.name in self.waiting or node.name in self.granted:
            return self.waiting.get(node.name)
        runs = (run for run in self.refused if any(other is node for other in run.nodes))
        return next((self.waiting[run.first.name] for run in runs), None)


def make_schedule(fleet: Fleet, now: datetime, timers: Timers | None = None) -> Schedule:
    schedule, budgets = Schedule(), budgets_by_pool(fleet)
    proven = [pool.progress.last_good for pool in fleet.pools.values()]
    for name, pool in fleet.pools.items():
        schedule.steps[name] = canary.for_config(pool), canary.for_values(pool)
        steps = [step for step in schedule.steps[name] if step]
        closed_window, changes = windows.state(pool.policies, now)
        earlier_pool = promotion.blocker(fleet, pool, timers or Timers(now, {}))
        _PoolScheduler(
            pool, closed_window, earlier_pool, steps, budgets[name], proven, schedule, now
        ).run()
        if changes and not pool.rolled_out:
            schedule.wakeups.append(changes)
        has_begun = (name in pool.nodes.by_name for name in schedule.granted)
        if not earlier_pool and promotion.applies(pool) and any(has_begun):
            schedule.promoted.add(name)
    return schedule


@dataclass
class _PoolScheduler:
    pool: Pool
    closed_window: Blocker | None
    earlier_pool: Blocker | None
    steps: list[canary.NextStep]
    budgets: Budgets
    proven: list[Target | None]
    """The last good target of every pool."""
    schedule: Schedule
    now: datetime
    repairs: set[str] = field(default_factory=set)
    at_gates: set[str] = field(default_factory=set)

    def run(self) -> None:
        pool, order = self.pool, queue.Order.of(self.pool, has_steps=bool(self.steps))
        let_through = gates.let_through(pool, self.now)
        special = [node for node in pool.nodes.where(queue.is_special) if self._joins_queue(node)]
        # These may go ahead of others that are like them, so each also has a run of its own.
        values = pool.progress.new_values
        names = sorted({*let_through, *(values.nodes if values else ())})
        named = filter(None, map(pool.nodes.by_name.get, names))
        special += (node for node in named if node.needs_update and not queue.is_special(node))
        runs = [queue.Run([node]) for node in special]
        runs += queue.ordinary_runs(pool, order, self.steps)
        refused = queue.serve(runs, order, partial(self._admits, let_through))
        self.schedule.refused += refused
        if self.at_gates:
            self._ask_gates([run for run in refused if run.first.name in self.at_gates], order)

    def _joins_queue(self, node: PoolNode) -> bool:
        if self._keeps_grant(node):
            self._grant(node)
            return False
        if node.asks_for_repair or self._auto_repair_is_due(node):
            self.repairs.add(node.name)
        return node.retiring or node.name in self.repairs or node.needs_update

    def _admits(self, let_through: Collection[str], node: PoolNode) -> bool:
        pool, repair = self.pool, node.name in self.repairs
        if blocker := self._update_blocker(node, repair) or self._budget_blocker(node):
            self.schedule.waiting[node.name] = blocker
        elif pool.has_gates and not (repair or node.name in let_through or gates.spare(pool, node)):
            self.schedule.waiting[node.name] = self._gate_blocker
            self.at_gates.add(node.name)
        else:
            self._admit(node, repair)
        return node.name not in self.schedule.waiting

    @cached_property
    def _gate_blocker(self) -> Blocker:
        return gates.blocker(self.pool)

    def _ask_gates(self, runs: list[queue.Run], order: queue.Order) -> None:
        """Ask the gates about the nodes that could start next.

        Those nodes take no budget while they wait, or a closed gate could hold up a repair.
        """
        granted = self.schedule.granted
        with queue.TrialWave(self.budgets, self.steps) as wave:
            queue.serve(runs, order, lambda node: node.name in granted or wave.add(node))
        names = tuple(dict.fromkeys(node.name for node in wave.nodes))
        self.schedule.questions[self.pool.name] = gates.next_question(self.pool, names, self.now)

    def _keeps_grant(self, node: PoolNode) -> bool:
        """Whether the node has a grant, and nothing has happened that withdraws it."""
        pool, slot, assignment, report = self.pool, node.slot, node.assignment, node.report
        if not (slot and node.holds_slot and report and assignment and assignment.granted):
            return False
        outdated = assignment.serial != slot.serial or assignment.target != node.target
        if outdated:
            return False
        too_late_to_stop = node.disrupting and report.phase != Phase.DRAINING
        if too_late_to_stop:
            return True
        if node.unsupported:
            return False
        answered = report.serial >= assignment.serial and not node.disrupting
        # A grant that has failed is no use, and one that cannot stage keeps the others waiting.
        used_up = answered and (report.failure or node.asks_for_repair)
        left_pool = node.retiring or slot.pool != pool.name
        halted = pool.halt and not node.repair_started
        lost_target = node.desired is None and not (node.disrupting or node.repair_started)
        outside_window = self.closed_window and not node.broken
        return not (used_up or left_pool or pool.pause or halted or lost_target or outside_window)

    def _auto_repair_is_due(self, node: PoolNode) -> bool:
        assignment = node.assignment
        if not (node.drifted and assignment and self.pool.repairs_drift) or node.failure:
            return False
        due = assignment.repaired_at + AUTO_REPAIR_GAP if assignment.repaired_at else self.now
        clock_was_set_back = due > self.now + AUTO_REPAIR_GAP
        if due <= self.now or clock_was_set_back:
            return True
        self.schedule.wakeups.append(due)
        return False

    def _update_blocker(self, node: PoolNode, repair: bool) -> Blocker | None:
        """Why the node may not update, whatever room the budgets have."""
        if node.retiring:
            return None
        if self.pool.pause:
            return self.pool.pause
        target = node.target
        repair_in_place = repair and target is not None and target == node.current
        if not repair_in_place and (node.desired is None or target != node.desired):
            return self.pool.no_target or _node_blocker(node, node.degradation())
        if node.unsupported and node.assignment and node.assignment.target == target:
            return node.refusal().of(node.name)
        # A node that failed may be asked to try again, but no repair may spread the change.
        retry = (node.rolled_back or node.rollback_failed) and node.asks_for_repair
        if self.pool.halt and not (repair_in_place or retry):
            return self.pool.halt
        unreachable = node.assignment is None or not (node.online or node.holds_slot)
        if unreachable or node.cordoned:
            return _node_blocker(node, node.outage())
        if self.closed_window and not node.broken:
            return self.closed_window
        if self.pool.quiet_period and not repair_in_place:
            return self.pool.quiet_period
        return self._unproven_blocker(node, target) if self.steps or self.earlier_pool else None

    def _unproven_blocker(self, node: PoolNode, target: Target | None) -> Blocker | None:
        """Why the node must wait for other nodes to try the change first."""
        # A step cannot pass while a rollback halts the pool, so the retry must not wait for one.
        if node.current == target or node.rolled_back or self._broken_by_update(node):
            return None
        if self.earlier_pool and not self.pool.goes_back(node):
            return self.earlier_pool
        return next(filter(None, (step.blocker(node) for step in self.steps)), None)

    def _broken_by_update(self, node: PoolNode) -> bool:
        """Whether an unproven change may have broken the node. The fix then waits for no canary."""
        current, failure = node.current, node.failure
        on_unproven = current and not any(same_contents(current, good) for good in self.proven)
        return node.broken and bool(on_unproven or (failure and failure.reason in ROLLBACKS))

    def _budget_blocker(self, node: PoolNode) -> Blocker | None:
        """Why the node cannot be given a slot in its pool's budgets."""
        # A broken node may be unable to give its old slot back until it has been fixed.
        if node.slot and node.slot.pool != self.pool.name and node.holds_slot and not node.broken:
            return Blocker(Reason.UPDATING, f"{node.name} is leaving the pool {node.slot.pool}")
        # A drain may be stored just after its request was withdrawn. That earns the node no slot.
        drained_without_slot = node.drain and not (node.holds_slot or node.broken)
        if drained_without_slot:
            return _node_blocker(node, node.outage())
        return self.budgets.blocker(node)

    def _admit(self, node: PoolNode, repair: bool) -> None:
        self.budgets.take(node)
        if node.retiring:
            self.schedule.leaving.add(node.name)
            return
        self._grant(node)
        if repair:
            self.schedule.repairing.add(node.name)

    def _grant(self, node: PoolNode) -> None:
        self.schedule.granted.add(node.name)
        for step in self.steps:
            if node.name in step.nodes.by_name:
                step.canaries.add(node.name)


def _node_blocker(node: PoolNode, blocker: Blocker | None) -> Blocker:
    return (blocker or Blocker(Reason.JOINING, "has just joined")).of(node.name)
