"""Decides whether a target has reached every node that it can reach, in a pool or a canary step."""

from trueup.rollout.rules.blockers import Reason
from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.nodes import Nodes
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.shares import ANY_NODE, Terms, is_selected
from trueup_schemas.assignments import FailureReason

_UNREACHABLE = (Reason.NO_HEARTBEAT, Reason.NOT_RETURNED, Reason.CORDONED, Reason.GRANT_IGNORED)
_CANNOT_STAGE = (Reason.MISSING_VALUE, FailureReason.STAGING_FAILED, FailureReason.UNSUPPORTED)


def all_possible_updated(pool: Pool, nodes: Nodes, terms: Terms = ANY_NODE) -> bool:
    """Whether most of the selected nodes run their target, and the rest cannot be given it.

    If all were needed, one dead node would make a revert undo every change since it died. With no
    nodes at all the answer is no, because a target that has run nowhere has proved nothing.
    """
    count = len(nodes.where(is_selected, terms) if terms.selectors else nodes)
    rest = nodes.where(_is_left, terms)
    return 2 * len(rest) < count and all(_cannot_be_updated(pool, node) for node in rest)


def _is_left(node: PoolNode, terms: Terms) -> bool:
    return not (node.updated and node.ready) and terms.selects(node)


def _cannot_be_updated(pool: Pool, node: PoolNode) -> bool:
    # A node that went down while it took this target may have been brought down by it.
    if node.report and node.disrupting and node.report.pending == node.desired:
        return False
    if node.rolled_back and not pool.halt:
        return True
    blocker = node.degradation() or node.outage()
    stuck = blocker and blocker.reason in (*_UNREACHABLE, *_CANNOT_STAGE)
    return bool(stuck and node.current != node.desired)
