"""What holds back a whole pool, apart from its budget."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from trueup.domain import budget, windows
from trueup.domain.standing import Trouble
from trueup.domain.survey import Pool
from trueup.domain.wording import moment


@dataclass(frozen=True)
class Gates:
    """Each is None while it is open. A message here is a whole clause."""

    paused: Trouble | None
    lack: Trouble | None
    halt: Trouble | None
    window: Trouble | None
    step: tuple[int, timedelta] | None
    """The next canary step: how many nodes may have the change, and how long they must soak."""
    window_changes: datetime | None


def gates(pool: Pool, now: datetime) -> Gates:
    schedules = {each.key: each.spec.windows for each in pool.policies if each.spec.windows}
    shut = [name for name, each in schedules.items() if not windows.is_open(each, now)]
    changes = windows.next_change(list(schedules.values()), now)
    opens = f"it opens at {moment(changes)}" if changes else "the pool's windows never overlap"
    outside = f"it is outside the maintenance window of RolloutPolicy {', '.join(shut)}; {opens}"
    return Gates(
        paused=Trouble("Paused", "the pool is paused") if pool.paused else None,
        lack=Trouble(pool.goal.lack, pool.goal.message) if pool.goal.lack else None,
        halt=halt(pool),
        window=Trouble("OutsideWindow", outside) if shut else None,
        step=next_step(pool),
        window_changes=changes,
    )


def halt(pool: Pool) -> Trouble | None:
    for member in pool.members:
        if member.rolled_back and (fault := member.fault()):
            return replace(fault.of(member.name), reason="Halted")
    return None


def next_step(pool: Pool) -> tuple[int, timedelta] | None:
    # A target that has been on every node needs no canary, least of all on the way back to it.
    if pool.target == pool.progress.last_good:
        return None
    steps = budget.steps(pool.policies, len(pool.members)).items()
    return next((each for each in steps if each[0] > pool.progress.passed), None)
