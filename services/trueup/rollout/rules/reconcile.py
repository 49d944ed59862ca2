"""One pass over the fleet: the ledger, then the assignments that it allows, then status.

The order is the safety argument. A grant is written only after the ledger that holds its slot,
and if the ledger's compare-and-set loses, nothing after it is written.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from trueup.core.domain.events import announce
from trueup.core.domain.steps import Address, Delete, Put, Step, Wake
from trueup.core.domain.view import View
from trueup.rollout.rules.assignments import assign
from trueup.rollout.rules.fleet import Fleet, Pool, read_fleet
from trueup.rollout.rules.history import end_rollouts, note_rollouts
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
from trueup_schemas.ledger import Ledger
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import PoolStatus


def roll_out(
    view: View,
    _key: str,
    now: datetime,
    elapsed: Mapping[datetime, timedelta] | None = None,
    seen: int = 0,
) -> Iterator[Step]:
    fleet, timers = read_fleet(view), Timers(now, elapsed or {})
    schedule = make_schedule(fleet, now, timers)
    yield from _ledger_and_assignments(view, fleet, schedule, timers)
    yield from map(Wake, (*schedule.wakeups, *timers.wakeups))
    yield from (Delete(Assignment, key) for key in view.all(Assignment) if key not in fleet.nodes)
    for pool in fleet.pools.values():
        yield from note_rollouts(view, pool, seen, now)
        yield from _status_and_events(view, pool, schedule, now)
    for kind in (PoolStatus, GateAnswer):
        yield from (Delete(kind, key) for key in view.all(kind) if key not in fleet.pools)
    yield from end_rollouts(view, fleet, now)


def _ledger_and_assignments(
    view: View, fleet: Fleet, schedule: Schedule, timers: Timers
) -> Iterator[Step]:
    settings = {name: settings_for(view, pool) for name, pool in fleet.pools.items()}
    settings[""] = PoolSettings()
    slots, writes = {}, []
    for name, node in fleet.nodes.items():
        assignment, slot = assign(view, node, settings[node.membership.pool], schedule, timers)
        if slot:
            slots[name] = slot
        if assignment is not node.assignment:
            writes.append(
                (not assignment.granted, Put(assignment, _cause(fleet, node, assignment)))
            )
    progress = {name: advance(pool, schedule, timers) for name, pool in fleet.pools.items()}
    yield Put(Ledger(name=Ledger.NAME, slots=slots, pools=progress))
    yield from (write for _, write in sorted(writes, key=lambda entry: entry[0]))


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
