"""Canary steps: a change that has not passed them reaches only as many nodes as its step allows.

A node's target changes in two ways, and each goes through the steps by itself:

- It gets another config, image or agent. That may come from an edit, a build, a move to a pool, or
  joining the fleet. Only the target counts here, so it does not matter which of these it was.
- It keeps its config and gets other per-node values, because its labels or annotations changed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from trueup.core.domain.wording import counted, moment
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.node_state import fingerprint, same_contents
from trueup.rollout.rules.nodes import Nodes, Selection
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.shares import Terms, is_selected
from trueup_schemas.ledger import ValuesProgress
from trueup_schemas.targets import Target


@dataclass(frozen=True)
class NextStep:
    """The step that a change must pass next."""

    size: int
    terms: Terms
    soaking_since: datetime | None
    nodes: Nodes
    """Every node that the change is for."""
    changed: Selection
    """The nodes that report having the change."""
    canaries: set[str]
    """The nodes that have the change or may be taking it. Each further grant adds to them."""
    passed: int
    """The size of the step before."""

    def count(self, nodes: Selection | Sequence[PoolNode]) -> int:
        """How many places in the step these nodes fill.

        Nodes that the step does not select count only up to the size of the step before.
        """
        others = sum(not self.terms.selects(node) for node in nodes) if self.terms.selectors else 0
        return len(nodes) - max(0, others - self.passed)

    @cached_property
    def _uncounted(self) -> int:
        canaries = [self.nodes.by_name[name] for name in self.canaries]
        return len(canaries) - self.count(canaries)

    @cached_property
    def candidates(self) -> Selection:
        return self.nodes.where(is_selected, self.terms)

    def needs_place(self, node: PoolNode) -> bool:
        return node.name in self.nodes.by_name and node.name not in self.canaries

    def has_room(self, node: PoolNode) -> bool:
        is_open = len(self.canaries) - self._uncounted < self.size and self.terms.selects(node)
        return is_open or not self.needs_place(node)

    def blocker(self, node: PoolNode) -> Blocker | None:
        """Why the node must wait for this step, if it must."""
        if self.has_room(node):
            return None
        step, since = f"the canary step of {counted(self.size, 'node')}", self.soaking_since
        if since:
            end = moment(since + self.terms.soak)
            return Blocker(Reason.SOAKING, f"{step} soaks until {end}", since)
        if not self.candidates:
            return Blocker(Reason.NO_CANARY, f"{step} {self.terms.selects_none}")
        return Blocker(Reason.CANARY, f"{step} is not yet updated and ready")


NextSteps = tuple[NextStep | None, NextStep | None]
"""A pool's next step for its config, and its next step for its per-node values."""


def steps_left(pool: Pool, passed: int) -> dict[int, Terms]:
    return {size: terms for size, terms in pool.steps.items() if size > passed}


def for_config(pool: Pool) -> NextStep | None:
    """The next step for the pool's config and image. The last good ones have passed them all."""
    target, progress = pool.target, pool.progress
    left = steps_left(pool, progress.passed)
    if not (target and left) or target == progress.last_good:
        return None
    size, nodes = min(left), pool.nodes
    changed, canaries = nodes.where(_has, target), nodes.where(_may_have, target).names()
    return NextStep(
        size, left[size], progress.soaking_since, nodes, changed, canaries, progress.passed
    )


def _has(node: PoolNode, target: Target) -> bool:
    return bool(node.desired) and same_contents(node.current, target)


def _may_have(node: PoolNode, target: Target) -> bool:
    report, assignment, slot = node.report, node.assignment, node.slot
    if same_contents(node.current, target):
        return True
    if report and node.disrupting and same_contents(report.pending, target):
        return True
    if not (slot and assignment and node.holds_slot):
        return False
    # A node may use a grant that was withdrawn, until it has answered the withdrawal.
    granted = assignment.granted and same_contents(assignment.target, target)
    return granted or slot.granted == fingerprint(target)


def awaiting_values(pool: Pool) -> list[PoolNode]:
    """The nodes that have the pool's config, and are due to get new values for it."""
    if not (pool.variables and any(policy.spec.steps for policy in pool.policies)):
        return []
    return list(pool.nodes.where(_awaits_values))


def _awaits_values(node: PoolNode) -> bool:
    report, current, desired = node.report, node.current, node.desired
    if not (report and current and desired) or current.values == desired.values:
        return False
    # Going back to the values that it had before takes nothing new to the node.
    going_back = report.previous == desired
    return same_contents(current, desired) and not (going_back or node.ahead_of_store)


def _assignment_is_current(node: PoolNode) -> bool:
    """Whether the node's desired target is unchanged since its assignment was written."""
    return bool(node.assignment and node.assignment.target == node.desired)


def _is_values_canary(canary: PoolNode) -> bool:
    """A canary gives up its place if it cannot take its new values, or gets another target."""
    if not _awaits_values(canary):
        return _assignment_is_current(canary)
    return canary.holds_slot or canary.rolled_back or not (canary.degradation() or canary.outage())


def values_progress(pool: Pool) -> ValuesProgress:
    """The stored progress, unless values have changed again since a step was passed."""
    stored = pool.progress.new_values or ValuesProgress()
    changed_again = stored.passed and not all(map(_assignment_is_current, awaiting_values(pool)))
    return ValuesProgress() if changed_again else stored


def for_values(pool: Pool) -> NextStep | None:
    """The next step for a change of per-node values, if one is under way."""
    progress = values_progress(pool)
    granted = filter(None, map(pool.nodes.by_name.get, progress.nodes))
    canaries, left = Nodes(filter(_is_values_canary, granted)), steps_left(pool, progress.passed)
    nodes = Nodes((*canaries.by_name.values(), *awaiting_values(pool)))
    if not (pool.target and nodes and left):
        return None
    size, changed, names = min(left), canaries.where(_has_its_values), set(canaries.by_name)
    terms = terms_for_values(left[size], nodes.by_name.values())
    return NextStep(size, terms, progress.soaking_since, nodes, changed, names, progress.passed)


def _has_its_values(node: PoolNode) -> bool:
    return bool(node.desired) and node.current == node.desired


def terms_for_values(terms: Terms, nodes: Iterable[PoolNode]) -> Terms:
    """New values are for some nodes only. If the step selects none of those, any may go first."""
    return terms if any(map(terms.selects, nodes)) else Terms(terms.soak)
