"""Which nodes may update now, and why the others wait.

A node disrupts itself only while it has a grant. In each pool, the grants that are still valid are
kept first. The other nodes that need one form a queue, and each in order is granted unless its pool
holds it back (see `fleet.Pool`, `windows`, `promotion` and `canary`), a budget is full (see
`budgets`), or its `gates` have yet to say yes.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from trueup.rollout.rules import canary, gates, promotion, queue, windows
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.budgets import Budgets, budgets_by_pool
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.node_state import same_contents
from trueup.rollout.rules.pool_node import ROLLBACKS, PoolNode
from trueup.rollout.rules.targets import target_for
from trueup.rollout.rules.timers import Timers
from trueup_schemas.assignments import FailureReason, Phase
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
    """Why each node in a queue has no grant yet."""
    steps: dict[str, canary.NextSteps] = field(default_factory=dict)
    """Each pool's next canary steps."""
    promoted: set[str] = field(default_factory=set)
    """The pools that come after others, and have begun on their targets."""
    questions: dict[str, GateQuestion | None] = field(default_factory=dict)
    """What each pool must ask its gates."""
    wakeups: list[datetime] = field(default_factory=list)
    """The times at which the schedule will change even if nothing is written."""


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
        has_begun = (node.name in schedule.granted for node in pool.nodes)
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

    def run(self) -> None:
        pool, waiting, repairs, at_gates = self.pool, [], set(), []
        for node in pool.nodes:
            if self._keeps_grant(node):
                self._grant(node)
                continue
            if node.asks_for_repair or self._auto_repair_is_due(node):
                repairs.add(node.name)
            if node.retiring or node.name in repairs or _needs_update(node):
                waiting.append(node)
        has_gates, let_through = gates.gates_of(pool.policies), gates.let_through(pool, self.now)
        for node in queue.in_order(pool, waiting, has_steps=bool(self.steps)):
            repair = node.name in repairs
            if blocker := self._update_blocker(node, repair) or self._budget_blocker(node):
                self.schedule.waiting[node.name] = blocker
            elif has_gates and not (repair or node.name in let_through or gates.spare(pool, node)):
                at_gates.append(node)
            else:
                self._admit(node, repair)
        if at_gates:
            self._ask_gates(at_gates)

    def _ask_gates(self, nodes: list[PoolNode]) -> None:
        """Nodes at the gates take no budget, or a closed gate would hold up a repair after all."""
        with queue.TrialWave(self.budgets, self.steps) as wave:
            names = tuple(node.name for node in nodes if wave.add(node))
        self.schedule.questions[self.pool.name] = gates.next_question(self.pool, names, self.now)
        blocker = gates.blocker(self.pool)
        self.schedule.waiting |= {node.name: blocker for node in nodes}

    def _keeps_grant(self, node: PoolNode) -> bool:
        """Whether the node has a grant, and nothing has happened that withdraws it."""
        pool, slot, assignment, report = self.pool, node.slot, node.assignment, node.report
        if not (slot and node.holds_slot and report and assignment and assignment.granted):
            return False
        outdated = assignment.serial != slot.serial or assignment.target != target_for(pool, node)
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
        target = target_for(self.pool, node)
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
            if node.name in step.nodes:
                step.canaries.add(node.name)


def _needs_update(node: PoolNode) -> bool:
    """Whether a grant would take the node to its desired target, or through a reboot it owes."""
    report, assignment, failure, desired = node.report, node.assignment, node.failure, node.desired
    if not desired or node.ahead_of_store:
        return False
    ignored_it = node.ignored_its_grant and assignment and assignment.target == desired
    failed_on_it = failure and failure.target == desired
    refuses_store = failure and failure.reason == FailureReason.OLDER_STORE
    if ignored_it or failed_on_it or refuses_store:
        return False
    staged = report and report.phase == Phase.STAGED and report.pending == desired
    reboots = node.owes_reboot and node.can_reboot
    return bool(node.rollback_failed or staged or reboots or node.current != desired)


def _node_blocker(node: PoolNode, blocker: Blocker | None) -> Blocker:
    return (blocker or Blocker(Reason.JOINING, "has just joined")).of(node.name)
