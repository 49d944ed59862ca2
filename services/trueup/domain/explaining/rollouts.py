"""Pools and nodes, explained from the same survey and turns that rollout acts on."""

from collections.abc import Iterator
from datetime import datetime

from trueup.domain.explaining import advice
from trueup.domain.standing import Trouble
from trueup.domain.status import holdup
from trueup.domain.survey import Fleet, Member, Pool, survey
from trueup.domain.turns import turns
from trueup.domain.view import View
from trueup_schemas.explanations import Cause, Explanation
from trueup_schemas.pools import PoolStatus

CAUSES_SHOWN = 10


def explain_pool(view: View, name: str, now: datetime) -> Explanation:
    fleet = survey(view)
    pool = fleet.pools[name]
    main = None if pool.updated else holdup(pool, turns(fleet, now))
    found = [_cause(view, fleet, pool, main)] if main else []
    if pool.paused and main and main.reason != "Paused" and pool.goal.lack:
        found.append(_cause(view, fleet, pool, Trouble("Paused", "the pool is paused")))
    found += [
        _cause(view, fleet, pool, trouble)
        for member in pool.members
        for trouble in _troubles(member)
        if trouble.reason not in ("Updating", "Pinning") and not _covers(main, trouble)
    ]
    found += map(_contest, pool.contested)
    size, done = len(pool.members), sum(each.updated for each in pool.members)
    if pool.updated and pool.target:
        summary = f"Pool {name} is updated: {done} of {size} nodes run {pool.target.config}."
    elif pool.target and not pool.reverted:
        summary = f"Pool {name} is not updated: {done} of {size} nodes run {pool.target.config}."
    else:
        summary = f"Pool {name} is not updated."
    return Explanation(
        kind="MachineConfigPool",
        name=name,
        summary=summary,
        causes=tuple(found[:CAUSES_SHOWN]),
        omitted=len(found[CAUSES_SHOWN:]),
    )


def explain_node(view: View, name: str, now: datetime) -> Explanation:
    fleet = survey(view)
    member = fleet.members[name]
    pool = fleet.pools.get(member.membership.pool)
    runs = f"runs {member.current.config}" if member.current else "has no config yet"
    if pool is None:
        causes = [_contest(member) if member.membership.contested else _unselected(member)]
        summary = f"Node {name} is in no pool, and {runs}."
    else:
        troubles, wait = list(_troubles(member)), turns(fleet, now).waiting.get(name)
        if wait is None and (pool.goal.lack or pool.reverted):
            wait = holdup(pool, turns(fleet, now))
        if wait and not any(_covers(wait, each) for each in troubles):
            troubles.append(wait)
        causes = [_cause(view, fleet, pool, each) for each in troubles]
        state = "is updated" if member.updated else "is not updated"
        summary = f"Node {name} of pool {pool.name} {state}: it {runs}."
    return Explanation(kind="Node", name=name, summary=summary, causes=tuple(causes))


def _troubles(member: Member) -> Iterator[Trouble]:
    pins = [Trouble("PinFailed", each) for each in member.pin_failures()]
    if not (pins or member.pinned):
        pins = [Trouble("Pinning", "is pulling its pinned images")]
    for each in dict.fromkeys([member.degradation(), member.outage(), *pins]):
        if each:
            yield each.of(member.name)


def _covers(main: Trouble | None, other: Trouble) -> bool:
    return bool(main and main.about == other.about and other.message in main.message)


def _cause(view: View, fleet: Fleet, pool: Pool, trouble: Trouble) -> Cause:
    if member := fleet.members.get(trouble.about):
        root = member.outage() if trouble.reason == "BudgetInUse" else trouble
        words, command = advice.for_node(member, root or trouble)
    else:
        words, command = advice.for_pool(view, pool, trouble)
    # Nothing records when these began, and it may be long after the pool fell behind.
    timeless = trouble.reason in ("Cordoned", "NotReady", "BudgetInUse", "Drift")
    return Cause(
        reason=trouble.reason,
        message=trouble.message,
        since=trouble.since or (None if timeless else _not_updated_since(view, pool)),
        advice=words,
        command=command,
    )


def _not_updated_since(view: View, pool: Pool) -> datetime | None:
    status = view.get(PoolStatus, pool.name)
    conditions = status.conditions if status else ()
    behind = (each for each in conditions if (each.type, each.status) == ("Updated", "False"))
    return next((each.last_transition_time for each in behind), None)


def _contest(member: Member) -> Cause:
    words, command = advice.for_contest(member)
    return Cause(reason="NodeContested", message=member.contest, advice=words, command=command)


def _unselected(member: Member) -> Cause:
    return Cause(
        reason="NoPool",
        message=f"no pool selects {member.name}, so it keeps what it has",
        advice="Give it a role.",
        command=f"kubectl label node {member.name} node-role.kubernetes.io/worker=",
    )
