"""The order in which a pool's nodes update, and how many of them fit into the next wave.

Most of a large queue is nodes that no rule can tell apart. They form a run, and when one of them
must wait, so must all behind it. A pass therefore looks at little more than the nodes that start.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from trueup.rollout.rules.budgets import Budgets
from trueup.rollout.rules.canary import NextStep
from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.node_state import contents, same_contents
from trueup.rollout.rules.nodes import Place, Selection
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.shares import Terms
from trueup_schemas.names import ZONE_LABEL
from trueup_schemas.targets import Target

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Order:
    """Nodes that hold a slot go first, then drifted ones, then by zone and oldest first."""

    zone_labels: tuple[str, ...]
    picks_canaries: bool
    has_checks: bool
    last_good: Target | None

    @classmethod
    def of(cls, pool: Pool, *, has_steps: bool) -> "Order":
        keys = tuple(zone_labels(pool)) or (ZONE_LABEL,)
        return cls(keys, has_steps, pool.has_checks, pool.progress.last_good)

    def __call__(self, node: PoolNode) -> Place:
        metadata = node.resource.metadata
        zones = (metadata.labels.get(key, "") for key in self.zone_labels)
        return (
            not node.holds_slot,
            self.picks_canaries and self._is_poor_canary(node),
            not node.drifted,
            *(part for zone in zones for part in (not zone, zone)),
            metadata.creation_timestamp or _LONG_AGO,
            metadata.name,
        )

    def _is_poor_canary(self, node: PoolNode) -> bool:
        # Whatever made a node miss the last change could make it fail this one too.
        good = self.last_good
        is_behind = good and node.current and not same_contents(node.current, good)
        return bool(node.broken or is_behind or (self.has_checks and node.cannot_watch))


def zone_labels(pool: Pool) -> list[str]:
    """The labels that divide the pool. One whose zones take turns comes first."""
    topologies = [policy.spec.topology for policy in pool.policies if policy.spec.topology]
    return [topology.key for topology in sorted(topologies, key=lambda it: not it.one_at_a_time)]


class Run(NamedTuple):
    """Nodes that no rule can tell apart, in order. Those before `start` have left the queue."""

    nodes: Selection | Sequence[PoolNode]
    start: int = 0

    @property
    def first(self) -> PoolNode:
        return self.nodes[self.start]


def is_special(node: PoolNode) -> bool:
    """Whether the node is updating or in trouble, and so must be judged by itself."""
    in_trouble = node.failure or node.drifted or node.unsupported or not node.ready
    return bool(
        in_trouble or node.slot or node.retiring or node.asks_for_repair or not node.assignment
    )


def ordinary_runs(pool: Pool, order: Order, steps: Iterable[NextStep]) -> list[Run]:
    """The nodes that need an update, and are not special."""
    terms = tuple(step.terms for step in steps if step.terms.selectors)
    groups = pool.nodes.grouped(_traits, tuple(zone_labels(pool)), terms, order=order)
    return list(map(Run, groups.values()))


def _traits(node: PoolNode, zone_labels: Sequence[str], steps: Sequence[Terms]) -> Hashable:
    """All that `scheduling` may read of a node that is not special."""
    report, current, desired = node.report, node.current, node.desired
    if not (report and desired and node.needs_update) or is_special(node):
        return False
    return (
        current and (contents(current), current.values == desired.values, current == desired),
        report.previous == desired,
        *map(node.resource.metadata.labels.get, zone_labels),
        *(terms.selects(node) for terms in steps),
    )


def serve(runs: Iterable[Run], order: Order, admits: Callable[[PoolNode], bool]) -> list[Run]:
    """Offer the nodes in order, and return what is left of each run that had one refused."""
    # A node may be in two runs, so its place alone does not settle the order.
    heap = [(order(run.first), number, run) for number, run in enumerate(runs)]
    heapq.heapify(heap)
    left = []
    while heap:
        _, number, run = heapq.heappop(heap)
        if not admits(run.first):
            left.append(run)
        elif (rest := Run(run.nodes, run.start + 1)).start < len(run.nodes):
            heapq.heappush(heap, (order(rest.first), number, rest))
    return left


class TrialWave(ExitStack):
    """Nodes that could start together. They use up budgets and steps only until the block ends."""

    def __init__(self, budgets: Budgets, steps: Sequence[NextStep]) -> None:
        super().__init__()
        self.nodes: list[PoolNode] = []
        self._budgets, self._steps = budgets, steps

    def add(self, node: PoolNode) -> bool:
        """Add the node if there is room for it, and say whether there was."""
        if not (self._budgets.has_room(node) and all(step.has_room(node) for step in self._steps)):
            return False
        self.nodes.append(node)
        for give_back in self._budgets.take(node):
            self.callback(give_back, node)
        for step in self._steps:
            if step.needs_place(node):
                step.canaries.add(node.name)
                self.callback(step.canaries.remove, node.name)
        return True
