"""Which target a node is given. It stages the target at once, and applies it only with a grant."""

from msgspec.structs import replace

from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.targets import Target


def target_for(pool: Pool, node: PoolNode) -> Target | None:
    assignment, failure = node.assignment, node.failure
    if node.desired is None:
        kept = assignment and assignment.pool == pool.name and assignment.target
        return kept or _unchanged_target(pool, node)
    if pool.pause and not (node.holds_slot or (failure and failure.target == node.desired)):
        return _unchanged_target(pool, node)
    if pool.repairs_in_place and _is_being_repaired(pool, node):
        return _unchanged_target(pool, node) or node.desired
    return node.desired


def _is_being_repaired(pool: Pool, node: PoolNode) -> bool:
    if node.failure or node.broken or not (node.current and node.assignment):
        return False
    if node.holds_slot:
        return node.repair_started and node.assignment.target == node.current
    return node.asks_for_repair or (node.drifted and pool.repairs_drift)


def _unchanged_target(pool: Pool, node: PoolNode) -> Target | None:
    """The target that leaves a node as it is. A node that is given None also keeps what it has.

    A node may read its target, so what it reports is handed back only if it may read that anyway.
    """
    last_good, variables = pool.progress.last_good, pool.progress.variables
    if node.current is None:
        # A new node may have booted with this already, and can then take it over with no grant.
        return node.desired if last_good is None else None if variables else last_good
    if last_good and variables and node.desired:
        values = {name: value for name, value in node.desired.values.items() if name in variables}
        last_good = replace(last_good, values=values)
    readable = last_good, node.desired, node.assignment and node.assignment.target
    return node.current if node.current in readable else None
