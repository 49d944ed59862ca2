"""Whether a target has reached as many of some nodes as it can."""

from collections.abc import Collection

from trueup.rollout.rules.blockers import Reason
from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.assignments import FailureReason

_UNREACHABLE = (Reason.NO_HEARTBEAT, Reason.NOT_RETURNED, Reason.CORDONED, Reason.GRANT_IGNORED)
_CANNOT_STAGE = (Reason.MISSING_VALUE, FailureReason.STAGING_FAILED, FailureReason.UNSUPPORTED)


def all_possible_updated(pool: Pool, nodes: Collection[PoolNode]) -> bool:
    """Whether most of these nodes run their target, and the rest cannot be given it.

    If all were needed, one dead node would make a revert undo every change since it died. With no
    nodes at all the answer is no, because a target that has run nowhere has proved nothing.
    """
    rest = [node for node in nodes if not (node.updated and node.ready)]
    return 2 * len(rest) < len(nodes) and all(_cannot_be_updated(pool, node) for node in rest)


def _cannot_be_updated(pool: Pool, node: PoolNode) -> bool:
    # A node that went down while it took this target may have been brought down by it.
    if node.report and node.disrupting and node.report.pending == node.desired:
        return False
    if node.rolled_back and not pool.halt:
        return True
    blocker = node.degradation() or node.outage()
    stuck = blocker and blocker.reason in (*_UNREACHABLE, *_CANNOT_STAGE)
    return bool(stuck and node.current != node.desired)
