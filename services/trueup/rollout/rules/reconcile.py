"""One pass over the fleet: the ledger, then the assignments that it allows, then status.

The order is the safety argument. A grant is written only after the ledger that holds its slot,
and if the ledger's compare-and-set loses, nothing after it is written.

Every copy of the service works out the same schedule. Each then writes only for the nodes and pools
in its own shard, and leaves the other nodes' places in the budget free for their copies to take.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import islice

from trueup.core.domain.events import announce
from trueup.core.domain.shards import WHOLE, Shard
from trueup.core.domain.steps import Address, Delete, Put, Step, Wake
from trueup.core.domain.view import View
from trueup.rollout.rules.assignments import assign, is_outdated, rescheduled
from trueup.rollout.rules.fleet import Fleet, Pool, read_fleet
from trueup.rollout.rules.history import end_rollouts, note_rollouts
from trueup.rollout.rules.nodes import Nodes
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.pool_settings import PoolSettings, settings_for
from trueup.rollout.rules.progress import advance
from trueup.rollout.rules.scheduling import Schedule, make_schedule
from trueup.rollout.rules.status import pool_status
from trueup.rollout.rules.timers import Timers
from trueup_schemas.assignments import Assignment
from trueup_schemas.builds import ImageResult
from trueup_schemas.configs import RenderResult
from trueup_schemas.gates import GateAnswer
from trueup_schemas.ledger import Ledger, Slot
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import PoolStatus

WRITES_IN_A_PASS = 1000
"""A new target reaches a large pool over many passes, so that grants and status need not wait."""


def roll_out(
    view: View,
    _key: str,
    now: datetime,
    elapsed: Callable[[Fleet], Mapping[datetime, timedelta]] = lambda _: {},
    seen: int = 0,
    shard: Shard = WHOLE,
) -> Iterator[Step]:
    fleet = read_fleet(view)
    timers = Timers(now, elapsed(fleet))
    schedule = make_schedule(fleet, now, timers)
    yield from _ledger_and_assignments(view, fleet, schedule, timers, shard)
    yield from map(Wake, (*schedule.wakeups, *timers.wakeups))
    yield from (Delete(Assignment, key) for key in sorted(filter(shard.has, fleet.orphans)))
    for name in filter(shard.has, fleet.pools):
        yield from note_rollouts(view, fleet.pools[name], seen, now)
        yield from _status_and_events(view, fleet.pools[name], schedule, now)
    for kind in (PoolStatus, GateAnswer):
        yield from (Delete(kind, key) for key in view.all(kind) if key not in fleet.pools)
    yield from end_rollouts(view, fleet, now)


def _ledger_and_assignments(
    view: View, fleet: Fleet, schedule: Schedule, timers: Timers, shard: Shard
) -> Iterator[Step]:
    stored = view.get(Ledger, Ledger.NAME) or Ledger(name=Ledger.NAME)
    slots = {node.name: node.slot for node in fleet.where(_holds_slot) if node.slot}
    progress = {name: it for name, it in stored.pools.items() if name in fleet.pools}
    changed = list(_assign(view, fleet.by_pool[""], PoolSettings(), schedule, timers, shard))
    for name, pool in fleet.pools.items():
        # The write that uses a gate's yes also ends it, so one copy writes for all of such a pool.
        if shard.has(name) or not pool.has_gates:
            settings, own = settings_for(view, pool), WHOLE if pool.has_gates else shard
            changed += _assign(view, pool.nodes, settings, schedule, timers, own)
            progress[name] = advance(pool, schedule, timers)
    slots |= {assignment.name: slot for assignment, slot in changed if slot}
    yield Put(Ledger(name=Ledger.NAME, slots=slots, pools=progress))
    for assignment, _ in sorted(changed, key=lambda it: not it[0].granted):
        yield Put(assignment, _cause(fleet, fleet.nodes[assignment.name], assignment))


def _assign(
    view: View,
    nodes: Nodes,
    settings: PoolSettings,
    schedule: Schedule,
    timers: Timers,
    shard: Shard,
) -> Iterator[tuple[Assignment, Slot | None]]:
    """The assignments of one pool that change, or whose slots do."""

    def changes(some: Iterable[PoolNode]) -> Iterator[tuple[Assignment, Slot | None]]:
        for node in some:
            if shard.has(node.name):
                assignment, slot = assign(view, node, settings, schedule, timers)
                if assignment != node.assignment or slot not in (None, node.slot):
                    yield assignment, slot

    urgent = rescheduled(nodes, settings, schedule)
    yield from changes(nodes.by_name[name] for name in sorted(urgent))
    outdated = (node for node in nodes.where(is_outdated, settings) if node.name not in urgent)
    yield from islice(changes(outdated), WRITES_IN_A_PASS)


def _holds_slot(node: PoolNode) -> bool:
    return node.holds_slot


def _cause(fleet: Fleet, node: PoolNode, assignment: Assignment) -> Address | None:
    """A node's update belongs in the trace of the `apply` that led to it, however long after."""
    target = assignment.target
    if target is None or target == node.current:
        return None
    if target.agent and node.report and target.agent != node.report.facts.agent_version:
        for policy in fleet.pools[assignment.pool].policies:
            if policy.spec.agent_version == target.agent:
                return RolloutPolicy, policy.key
    return ImageResult if target.layered else RenderResult, assignment.pool


def _status_and_events(view: View, pool: Pool, schedule: Schedule, now: datetime) -> Iterator[Step]:
    before = view.get(PoolStatus, pool.name)
    status = pool_status(pool, schedule, before, now)
    yield Put(status)
    if before is None or before.uid != status.uid:
        return
    subject = pool.resource.reference()
    if before.configuration.name not in ("", status.configuration.name):
        message = f"every node runs {status.configuration.name}"
        yield announce(subject, "RolloutComplete", message, source="rollout", now=now)
    was, degraded = before.conditions[-1], status.conditions[-1]
    # Render and the builder announce their own failures.
    if degraded.reason not in (was.reason, "", "RenderFailed", "BuildFailed"):
        yield announce(
            subject, degraded.reason, degraded.message, source="rollout", now=now, warning=True
        )
