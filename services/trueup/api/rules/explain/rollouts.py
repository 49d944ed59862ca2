"""Pools and nodes, explained from the same fleet and schedule that rollout acts on."""

from datetime import datetime

from trueup.api.rules.explain import advice
from trueup.builder.rules import following
from trueup.core.domain.conditions import find
from trueup.core.domain.lookups import status_of
from trueup.core.domain.view import View
from trueup.render.rules.inputs import NoTargetReason
from trueup.rollout.rules.blockers import Blocker
from trueup.rollout.rules.fleet import Fleet, Pool, read_fleet
from trueup.rollout.rules.node_state import and_agent
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.scheduling import Schedule, make_schedule
from trueup.rollout.rules.status import main_blocker
from trueup_schemas.builds import Build
from trueup_schemas.explanations import Cause, Explanation
from trueup_schemas.pools import PoolStatus

CAUSES_SHOWN = 10


def explain_pool(view: View, name: str, now: datetime) -> Explanation:
    fleet = read_fleet(view)
    pool, schedule = fleet.pools[name], make_schedule(fleet, now)
    main = None if pool.updated else main_blocker(pool, schedule)
    blockers = [main] if main else []
    if pool.pause and pool.no_target:
        blockers.append(pool.pause)
    for node in pool.nodes.where(_has_trouble):
        blockers += (own for own in _blockers(node) if not (own.routine or _covers(main, own)))
    shown, left_out = blockers[:CAUSES_SHOWN], blockers[CAUSES_SHOWN:]
    found = [_cause(view, fleet, schedule, pool, blocker) for blocker in shown]
    found += map(_contested, pool.contested)
    found += following.notices(view, name)
    return Explanation(
        kind="MachineConfigPool",
        name=name,
        summary=_summary(pool, main),
        causes=tuple(found[:CAUSES_SHOWN]),
        omitted=len(found[CAUSES_SHOWN:]) + len(left_out),
    )


def _summary(pool: Pool, main: Blocker | None) -> str:
    if not pool.target or pool.reverted:
        return f"Pool {pool.name} is not updated."
    size, done = len(pool.nodes), len(pool.nodes.where(_is_updated))
    tally = f"{done} of {size} nodes run {pool.target.config}{and_agent(pool.target)}"
    if pool.updated:
        return f"Pool {pool.name} is updated: {tally}."
    if pool.failed and not pool.halt:
        tally += f", and {len(pool.failed)} rolled back (maxFailures allows {pool.max_failures})"
    if main and done == size:
        # The count alone would read as if nothing were left to do.
        return f"Pool {pool.name} is not updated, because {main.message}. {tally}."
    return f"Pool {pool.name} is not updated: {tally}."


def explain_node(view: View, name: str, now: datetime) -> Explanation:
    fleet = read_fleet(view)
    node = fleet.nodes[name]
    pool, current = fleet.pools.get(node.membership.pool), node.current
    runs = f"runs {current.config}{and_agent(current)}" if current else "has no config yet"
    if pool is None:
        causes = [_contested(node) if node.membership.contested else _unselected(node)]
        summary = f"Node {name} is in no pool, and {runs}."
    else:
        schedule = make_schedule(fleet, now)
        blockers, wait = _blockers(node), schedule.wait_of(node)
        if wait is None and (pool.no_target or pool.reverted):
            wait = main_blocker(pool, schedule)
        if wait and not any(_covers(wait, own) for own in blockers):
            blockers.append(wait)
        causes = [_cause(view, fleet, schedule, pool, blocker) for blocker in blockers]
        state = "is updated" if node.updated else "is not updated"
        summary = f"Node {name} of pool {pool.name} {state}: it {runs}."
    return Explanation(kind="Node", name=name, summary=summary, causes=tuple(causes))


def _blockers(node: PoolNode) -> list[Blocker]:
    distinct = dict.fromkeys([node.degradation(), node.outage(), *node.pin_blockers()])
    return [blocker.of(node.name) for blocker in distinct if blocker]


def _has_trouble(node: PoolNode) -> bool:
    return not all(blocker.routine for blocker in _blockers(node))


def _is_updated(node: PoolNode) -> bool:
    return node.updated


def _covers(main: Blocker | None, other: Blocker) -> bool:
    """Whether the main blocker's message already includes the other's."""
    return bool(main and main.node == other.node and other.message in main.message)


def _cause(view: View, fleet: Fleet, schedule: Schedule, pool: Pool, blocker: Blocker) -> Cause:
    words, command = advice.for_blocker(view, fleet, schedule, pool, blocker)
    return Cause(
        reason=blocker.reason,
        message=blocker.message,
        since=blocker.since or _recorded_start(view, pool, blocker),
        advice=words,
        command=command,
        node=blocker.node,
    )


def _recorded_start(view: View, pool: Pool, blocker: Blocker) -> datetime | None:
    """When a pool's own blocker began. For some, such as a pause, no time is recorded."""
    build = view.get(Build, pool.goal.image.build) if pool.goal.image else None
    match blocker.reason:
        case NoTargetReason.BUILDING if build:
            return build.started or build.created
        case NoTargetReason.BUILD_FAILED:
            return (build and build.ended) or _true_since(view, pool, "ImageBuildDegraded")
        case NoTargetReason.RENDER_FAILED:
            return _true_since(view, pool, "RenderDegraded")
    return None


def _true_since(view: View, pool: Pool, kind: str) -> datetime | None:
    status = status_of(view, PoolStatus, pool.resource)
    condition = find(status.conditions, kind) if status else None
    return condition.last_transition_time if condition and condition.status == "True" else None


def _contested(node: PoolNode) -> Cause:
    return Cause(
        reason="NodeContested",
        message=node.contested_message,
        advice="Remove a label, so that one custom pool selects it.",
        command=f"kubectl edit node {node.name}",
    )


def _unselected(node: PoolNode) -> Cause:
    return Cause(
        reason="NoPool",
        message=f"no pool selects {node.name}, so it keeps what it has",
        advice="Give it a role.",
        command=f"kubectl label node {node.name} node-role.kubernetes.io/worker=",
    )
