"""The order in which a pool's nodes update, and how many of them fit into the next wave."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime

from trueup.rollout.rules.budgets import Budgets
from trueup.rollout.rules.canary import NextStep
from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.node_state import same_contents
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.names import ZONE_LABEL

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def in_order(pool: Pool, nodes: Iterable[PoolNode], *, has_steps: bool) -> list[PoolNode]:
    """Nodes that hold a slot go first, then drifted ones, then by zone and oldest first."""
    keys = zone_labels(pool) or [ZONE_LABEL]

    def is_behind(node: PoolNode) -> bool:
        """It missed the last change, perhaps for a fault of its own that would fail this one."""
        good = pool.progress.last_good
        return bool(good and node.current and not same_contents(node.current, good))

    def place(node: PoolNode) -> tuple[object, ...]:
        metadata = node.resource.metadata
        zones = [(not (zone := metadata.labels.get(key, "")), zone) for key in keys]
        poor_canary = has_steps and (node.broken or pool.cannot_watch(node) or is_behind(node))
        priority = not node.holds_slot, poor_canary, not node.drifted
        return *priority, zones, metadata.creation_timestamp or _LONG_AGO, metadata.name

    return sorted(nodes, key=place)


def zone_labels(pool: Pool) -> list[str]:
    """The labels that divide the pool. One whose zones take turns comes first."""
    topologies = [policy.spec.topology for policy in pool.policies if policy.spec.topology]
    return [topology.key for topology in sorted(topologies, key=lambda it: not it.one_at_a_time)]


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
