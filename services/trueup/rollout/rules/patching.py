"""Patch runs. Each is part of its pool's target, so it rolls out as any other change does."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from trueup.rollout.rules import windows
from trueup.rollout.rules.fleet import Pool
from trueup_schemas.policies import RolloutPolicy

_EPOCH = datetime(1970, 1, 5, tzinfo=UTC)
"""Intervals are counted from this Monday. Counting from the last run would make each one later."""


def scheduled_run(pool: Pool, now: datetime) -> tuple[datetime | None, datetime | None]:
    """The start of the interval of the pool's latest run, and when to ask again.

    A run waits for the pool's last change to be over, or it would retry one that has failed.
    """
    last = pool.progress.patch_run
    if not (interval := _interval(pool.policies)) or not pool.target or pool.target.image:
        return last, None
    start = now - (now - _EPOCH) % interval
    if last and last >= start:
        return last, start + interval
    closed, opens = windows.state(pool.policies, now)
    is_settled = pool.target == pool.progress.last_good and not (pool.reverted or pool.halt)
    return (start, None) if is_settled and not (closed or pool.pause) else (last, opens)


def _interval(policies: Sequence[RolloutPolicy]) -> timedelta | None:
    given = (policy.spec.patching for policy in policies)
    return min((patching.interval_time for patching in given if patching), default=None)
