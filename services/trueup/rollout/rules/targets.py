"""Which target a node is given. It stages the target at once, and applies it only with a grant."""

from dataclasses import dataclass

from msgspec.structs import replace

from trueup.core.domain.refusal import Refused
from trueup.core.ignition.variables import values_for
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.targets import Target


@dataclass(frozen=True)
class Intent:
    """What a pool wants of every node. When it changes, it is applied to each of them again."""

    pool: str
    target: Target | None
    variables: tuple[str, ...]
    last_good: Target | None
    last_good_variables: tuple[str, ...]
    reboot_asked: str
    paused: bool
    repairs_drift: bool
    repairs_in_place: bool

    def apply(self, node: PoolNode) -> None:
        node.note_reboot_requests(self.pool, self.reboot_asked)
        node.desired, node.unfilled, node.missing_values = self.target, None, ""
        if self.target and self.variables:
            try:
                values = values_for(node.resource, self.variables)
                node.desired = replace(self.target, values=values)
            except Refused as refusal:
                node.desired, node.unfilled = None, self.target
                node.missing_values = "; ".join(map(str, refusal.problems))
        node.target = self._target(node)

    def _target(self, node: PoolNode) -> Target | None:
        assignment, failure = node.assignment, node.failure
        if node.desired is None:
            kept = assignment and assignment.pool == self.pool and assignment.target
            return kept or self._unchanged_target(node)
        if self.paused and not (node.holds_slot or (failure and failure.target == node.desired)):
            return self._unchanged_target(node)
        if self.repairs_in_place and self._is_being_repaired(node):
            return self._unchanged_target(node) or node.desired
        return node.desired

    def _is_being_repaired(self, node: PoolNode) -> bool:
        if node.failure or node.broken or not (node.current and node.assignment):
            return False
        if node.holds_slot:
            return node.repair_started and node.assignment.target == node.current
        return node.asks_for_repair or (node.drifted and self.repairs_drift)

    def _unchanged_target(self, node: PoolNode) -> Target | None:
        """The target that leaves a node as it is. A node that is given None also keeps what it has.

        A node may read its target, so what it reports is handed back only if it may read it anyway.
        """
        last_good, variables = self.last_good, self.last_good_variables
        if node.current is None:
            # A new node may have booted with this already, and can then take it over with no grant.
            return node.desired if last_good is None else None if variables else last_good
        if last_good and variables and node.desired:
            values = {name: it for name, it in node.desired.values.items() if name in variables}
            last_good = replace(last_good, values=values)
        readable = last_good, node.desired, node.assignment and node.assignment.target
        return node.current if node.current in readable else None
