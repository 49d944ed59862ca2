"""How fast a pool's rollout would go, and what it would wait for."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby, pairwise

from trueup.core.domain.wording import counted, few, moment
from trueup.rollout.rules import canary, gates, promotion, queue, windows
from trueup.rollout.rules.budgets import Budget, Budgets
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.pool_settings import PoolSettings
from trueup.rollout.rules.timers import Timers


def is_stuck(node: PoolNode) -> bool:
    """Whether the node uses up budget for some other reason than an update, which would end."""
    return bool(node.unavailable and node.report and not (node.holds_slot and node.online))


def waves(pool: Pool, moving: Sequence[PoolNode], budgets: Budgets, unhindered: Budgets) -> int:
    """How many groups of nodes would update one after another. Each canary step ends a group.

    `budgets` count the stuck nodes. A node that is stuck, or waits for budget that they use, is in
    no wave. If that leaves no waves, they are counted as if nothing were stuck.
    """
    free = [node for node in moving if not node.cordoned and (node.online or not node.report)]
    return _count_waves(pool, free, budgets) or _count_waves(pool, moving, unhindered)


def _count_waves(pool: Pool, nodes: Sequence[PoolNode], budgets: Budgets) -> int:
    steps, labels, count = _steps_left(pool), queue.zone_labels(pool), 0

    def traits(node: PoolNode) -> object:
        zones = [node.resource.metadata.labels.get(label) for label in labels]
        return (
            zones,
            node.unavailable,
            [(s.terms.selects(node), s.needs_place(node)) for s in steps],
        )

    # Neighbours with the same traits form a run. Once one does not fit into a wave, the rest of its
    # run need not be tried, which keeps this fast.
    ordered = sorted(nodes, key=queue.Order.of(pool, has_steps=bool(steps)))
    runs = [deque(run) for _, run in groupby(ordered, traits)]
    for in_force in (*([step] for step in steps), []):
        while wave := _next_wave(runs, budgets, in_force):
            count, runs = count + 1, [run for run in runs if run]
            for step in steps:
                step.canaries.update(node.name for node in wave)
    return count


def _next_wave(
    runs: Sequence[deque[PoolNode]], budgets: Budgets, steps: Sequence[canary.NextStep]
) -> list[PoolNode]:
    with queue.TrialWave(budgets, steps) as wave:
        for run in runs:
            while run and wave.add(run[0]):
                run.popleft()
            if wave.nodes and any(len(it.unavailable) >= it.limit for it in budgets.whole):
                break
    return wave.nodes


def _steps_left(pool: Pool) -> list[canary.NextStep]:
    """The canary steps still to pass, except any that takes every node and so delays none."""
    if not (first := canary.for_config(pool) or canary.for_values(pool)):
        return []
    left = canary.steps_left(pool, first.size)
    later = [
        replace(first, size=size, terms=left[size], soaking_since=None, passed=passed)
        for passed, size in pairwise([first.size, *left])
    ]
    return [
        step for step in (first, *later) if min(step.size, len(step.candidates)) < len(step.nodes)
    ]


def _step_delays(pool: Pool) -> Iterator[str]:
    for step in _steps_left(pool):
        subject, soak = f"the canary step of {counted(step.size, 'node')}", step.terms.soak
        if not step.candidates:
            yield f"{subject} {step.terms.selects_none}"
        if soak:
            since = step.soaking_since
            yield f"{subject} soaks " + (
                f"until {moment(since + soak)}" if since else f"for {soak}"
            )


def delays(
    fleet: Fleet, pool: Pool, budgets: Budgets, settings: PoolSettings, now: datetime
) -> Iterator[str]:
    """Everything that the rollout would wait for, each as a clause."""
    not_retried = [
        node
        for node in pool.failed
        if node.rollback_failed or not settings.cause_retry(node.assignment)
    ]
    closed_window, _ = windows.state(pool.policies, now)
    blockers = [pool.pause, closed_window, pool.quiet_period, pool.halt_by(not_retried)]
    updating = [node for node in pool.nodes if not (node.updated or pool.goes_back(node))]
    if updating:
        blockers.append(promotion.blocker(fleet, pool, Timers(now, {})))
    yield from (blocker.message for blocker in blockers if blocker)
    yield from _step_delays(pool)
    if not all(gates.spare(pool, node) for node in updating):
        yield from _gate_delays(pool)
    if pool.reverted:
        yield f"the pool went back to its last good target: {pool.reverted}"
    yield from _budget_delays(budgets)


def _gate_delays(pool: Pool) -> Iterator[str]:
    """A plan asks no gate, so it knows only what one has said to a rollout that is under way."""
    for policy in pool.policies:
        if policy.spec.gates:
            yield f"each wave needs a yes from the gates of RolloutPolicy {policy.key}"
    if refusal := gates.refusal(pool):
        yield refusal.message


def _budget_delays(budgets: Budgets) -> Iterator[str]:
    zones = (budget for _, by_zone in budgets.by_zone for budget in by_zone.values())
    every: list[Budget] = [*budgets.whole, *zones]
    outages = {name: node.outage() for it in every for name, node in it.unavailable.items()}
    yield from few([f"{name} {outage.message}" for name, outage in outages.items() if outage])
    full = [budget for budget in every if len(budget.unavailable) >= budget.limit]
    yield from few([f"the budget of {it.owner} ({it.limit}) is used up" for it in full])
