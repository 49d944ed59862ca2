"""Decides which pools a new machine joins, and which config it is given for its first boot."""

from trueup.core.domain.lookups import policies_for
from trueup.core.domain.membership import Membership, membership
from trueup.core.domain.view import View
from trueup.render.rules import inputs
from trueup.rollout.rules import canary, fleet
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.ledger import Ledger
from trueup_schemas.names import OS_LABEL
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta
from trueup_schemas.targets import Target


def token_node(token: JoinToken) -> Node:
    """A Node with the labels that the gateway gives one that joins with this token."""
    labels = {OS_LABEL: "linux"} | token.spec.node_labels
    return Node(metadata=ObjectMeta(name=token.key, labels=labels))


def token_membership(view: View, token: JoinToken) -> Membership:
    return membership(token_node(token), view.all(MachineConfigPool).values())


def safe_target(view: View, pool: MachineConfigPool) -> Target | None:
    """The newest target once it is known to work, and until then the last that every node ran."""
    ledger, newest = view.get(Ledger, Ledger.NAME), inputs.goal(view, pool).target
    progress = ledger.pools.get(pool.key) if ledger else None
    last_good = progress.last_good if progress and progress.uid == pool.metadata.uid else None
    if not newest or newest == last_good:
        return last_good
    policies = policies_for(view, pool)
    steps = any(policy.spec.steps for policy in policies)
    if not last_good:
        return None if steps and _step_is_full(view, pool) else newest
    nodes = fleet.read_pool(view, pool.key).nodes
    if not (steps or nodes):
        return newest
    # A new machine must not be a way round a pause, a canary or a window.
    if pool.spec.paused or policies:
        return last_good
    works = nodes.where(_runs, newest.config) and not nodes.where(_failed_on, newest.config)
    return newest if works else last_good


def _step_is_full(view: View, pool: MachineConfigPool) -> bool:
    step = canary.for_config(fleet.read_pool(view, pool.key))
    return bool(step and len(step.canaries) >= step.size)


def _runs(node: PoolNode, config: str) -> bool:
    return bool(node.current and node.current.config == config)


def _failed_on(node: PoolNode, config: str) -> bool:
    failure = node.report.failure if node.report else None
    return bool(failure and failure.target and failure.target.config == config)
