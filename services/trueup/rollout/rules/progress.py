"""What a pool must remember about its rollout: canary steps passed, and the last good target."""

from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace

from trueup.rollout.rules import canary, lineage, patching
from trueup.rollout.rules.coverage import all_possible_updated
from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.node_state import same_contents
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.scheduling import Schedule
from trueup.rollout.rules.timers import Timers
from trueup_schemas.ledger import Progress, ValuesProgress
from trueup_schemas.targets import Target

_P = TypeVar("_P", Progress, ValuesProgress)


def advance(pool: Pool, schedule: Schedule, timers: Timers) -> Progress:
    progress = replace(pool.progress, gate_question=schedule.questions.get(pool.name))
    if not pool.goal.target:
        return progress
    patch_run, ask_again = patching.scheduled_run(pool, timers.now)
    timers.wakeups += filter(None, [ask_again])
    config_step, values_step = schedule.steps[pool.name]
    progress = replace(
        progress,
        new_values=_advance_values(pool, values_step, timers),
        quiet_since=_quiet_since(pool, timers),
        good_since=progress.good_since if _mostly_on_last_good(pool) else None,
        promoted=progress.promoted or pool.name in schedule.promoted,
        tolerated=_tolerated(pool),
        patch_run=patch_run,
    )
    if pool.reverted:
        return progress
    progress = replace(progress, reverted="")
    if pool.halt and pool.reverts and progress.last_good not in (None, pool.target):
        return replace(progress, reverted=pool.halt.message, soaking_since=None)
    if config_step:
        return _soak(pool, config_step, progress, timers)
    if all_possible_updated(pool, pool.nodes):
        since = progress.good_since if progress.last_good == pool.target else None
        progress = replace(
            lineage.reached(progress, pool.goal.target), good_since=since or timers.now
        )
        progress = replace(progress, last_good=pool.target, variables=pool.variables, passed=0)
    return replace(progress, soaking_since=None)


def _mostly_on_last_good(pool: Pool) -> bool:
    return 2 * len(pool.nodes.where(_is_up_on, pool.progress.last_good)) > len(pool.nodes)


def _is_up_on(node: PoolNode, target: Target | None) -> bool:
    return node.online and not node.broken and same_contents(node.current, target)


def _tolerated(pool: Pool) -> tuple[str, ...]:
    names = (node.name for node in pool.failed)
    return tuple(name for name in names if not pool.halt or name in pool.progress.tolerated)


def _quiet_since(pool: Pool, timers: Timers) -> datetime | None:
    since = timers.now if pool.retargeted else pool.progress.quiet_since
    return since if since and not timers.has_passed(pool.quiet_time, since) else None


def _advance_values(
    pool: Pool, step: canary.NextStep | None, timers: Timers
) -> ValuesProgress | None:
    progress = canary.values_progress(pool)
    if step and step.canaries:
        return _soak(pool, step, replace(progress, nodes=tuple(sorted(step.canaries))), timers)
    if progress.passed and canary.awaiting_values(pool):
        return ValuesProgress(passed=progress.passed)
    return None


def _soak(pool: Pool, step: canary.NextStep, progress: _P, timers: Timers) -> _P:
    """The soak starts when the step is full, and starts again whenever a canary is not healthy."""
    full = step.count(step.changed) >= step.size
    full = full or all_possible_updated(pool, step.nodes, step.terms)
    if pool.halt or not (full and all(map(_is_healthy, step.changed))):
        return replace(progress, soaking_since=None)
    since: datetime = progress.soaking_since or timers.now
    if timers.has_passed(step.terms.soak, since):
        return replace(progress, passed=step.size, soaking_since=None)
    return replace(progress, soaking_since=since)


def _is_healthy(node: PoolNode) -> bool:
    return node.updated and node.ready and not (node.report and node.report.failing_check)
