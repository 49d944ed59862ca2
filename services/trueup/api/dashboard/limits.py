"""What a pool's RolloutPolicies ask of its rollout, and how far the rollout has come with each."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from trueup.api.resources.redaction import without_output
from trueup.rollout.rules import gates, promotion, queue
from trueup.rollout.rules.budgets import Budgets, zone_of
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.scheduling import Schedule
from trueup.rollout.rules.timers import Timers
from trueup_schemas.base import Struct
from trueup_schemas.policies import After

StepState = Literal["idle", "passed", "current", "later"]

MOST_ZONES = 500
"""Tiles are not grouped by a label that has more values than this, such as a host's name."""


class Zone(Struct, omit_defaults=False):
    name: str | None
    """None for the nodes that lack the label."""
    unavailable: int
    budget: int | None
    """This and `unavailable` count the nodes of every pool that shares the budget."""
    has_turn: bool


class Zones(Struct, omit_defaults=False):
    keys: tuple[str, ...]
    """The labels that the policies name. Tiles are grouped by the first one."""
    one_at_a_time: bool
    items: tuple[Zone, ...]


class Step(Struct, omit_defaults=False):
    nodes: int
    soak_seconds: float
    labelled: bool
    state: StepState
    reached: int = 0
    soaks_until: datetime | None = None


class Gates(Struct, omit_defaults=False):
    urls: tuple[str, ...]
    asking: bool
    refusal: str


class Failures(Struct, omit_defaults=False):
    failed: int
    allowed: int
    halted: bool


class Promotion(Struct, omit_defaults=False):
    after: tuple[After, ...]
    wait: str
    let_go: bool


class Limits(Struct):
    """A limit that no policy sets is left out."""

    promotion: Promotion | None = None
    steps: tuple[Step, ...] = ()
    gates: Gates | None = None
    zones: Zones | None = None
    failures: Failures | None = None


def limits_of(
    fleet: Fleet, pool: Pool, schedule: Schedule, budgets: Budgets, now: datetime
) -> Limits:
    return Limits(
        promotion=_promotion(fleet, pool, now),
        steps=tuple(_steps(pool, schedule)) if pool.nodes else (),
        gates=_gates(pool, schedule),
        zones=_zones(pool, budgets),
        failures=_failures(pool),
    )


def _promotion(fleet: Fleet, pool: Pool, now: datetime) -> Promotion | None:
    if not (after := tuple(it.spec.after for it in pool.policies if it.spec.after)):
        return None
    held = any(not (node.updated or pool.goes_back(node)) for node in pool.nodes)
    wait = promotion.blocker(fleet, pool, Timers(now, {})) if held else None
    let_go = promotion.applies(pool) and pool.progress.promoted
    return Promotion(after=after, wait=wait.message if wait else "", let_go=let_go)


def _steps(pool: Pool, schedule: Schedule) -> Iterator[Step]:
    current = next(filter(None, schedule.steps[pool.name]), None)
    under_way = pool.target not in (None, pool.progress.last_good)
    for size, terms in pool.steps.items():
        since, reached = None, 0
        state: StepState = "passed" if under_way else "idle"
        if current and size == current.size:
            state, since, reached = "current", current.soaking_since, len(current.changed)
        elif current:
            state = "passed" if size < current.size else "later"
        yield Step(
            nodes=size,
            soak_seconds=terms.soak.total_seconds(),
            labelled=bool(terms.selectors),
            state=state,
            reached=reached,
            soaks_until=since + terms.soak if since else None,
        )


def _gates(pool: Pool, schedule: Schedule) -> Gates | None:
    # A query string may hold a token.
    if not (urls := [gate.url.partition("?")[0] for _, gate in gates.gates_of(pool.policies)]):
        return None
    asking = bool(schedule.questions.get(pool.name))
    refusal = gates.refusal(pool) if asking else None
    message = without_output(refusal.message) if refusal else ""
    return Gates(urls=tuple(dict.fromkeys(urls)), asking=asking, refusal=message)


def _zones(pool: Pool, budgets: Budgets) -> Zones | None:
    if not (keys := tuple(dict.fromkeys(queue.zone_labels(pool)))):
        return None
    names = pool.nodes.grouped(_label, keys[0])
    turns = [rule for rule in budgets.one_zone if rule.topology.key == keys[0]]
    busy = {zone_of(node, rule.topology) for rule in turns for node in rule.unavailable.values()}
    shares = [zones for topology, zones in budgets.by_zone if topology.key == keys[0]]

    def zone(name: str | None) -> Zone:
        own = (zones[name] for zones in shares)
        tightest = min(own, key=lambda it: it.limit - len(it.unavailable), default=None)
        return Zone(
            name=name,
            unavailable=len(tightest.unavailable) if tightest else 0,
            budget=tightest.limit if tightest else None,
            has_turn=name in busy,
        )

    # This is the order in which the zones update.
    shown = sorted(names, key=lambda it: (not it, it or "", it is None))
    items = tuple(map(zone, shown)) if len(shown) <= MOST_ZONES else ()
    return Zones(keys=keys, one_at_a_time=bool(turns), items=items)


def _label(node: PoolNode, key: str) -> str | None:
    return node.resource.metadata.labels.get(key)


def _failures(pool: Pool) -> Failures | None:
    if all(policy.spec.max_failures is None for policy in pool.policies):
        return None
    return Failures(failed=len(pool.failed), allowed=pool.max_failures, halted=bool(pool.halt))
