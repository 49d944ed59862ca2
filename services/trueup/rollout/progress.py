"""What a pool must remember about its rollout: canary steps passed, and the last good target."""

from datetime import datetime

from msgspec.structs import replace

from trueup.domain.gates import halt, next_step
from trueup.domain.survey import Member, Pool
from trueup_schemas.ledger import Progress


def advance(pool: Pool, now: datetime) -> tuple[Progress, datetime | None]:
    """The pool's progress, and when time alone will move it on."""
    progress = pool.progress
    if not pool.goal.target or pool.reverted:
        return progress, None
    progress = replace(progress, reverted="")
    if pool.arrived or _proven(pool):
        done = replace(progress, passed=0, soaking_since=None)
        return replace(done, last_good=pool.target, variables=pool.variables), None
    failure = halt(pool)
    if failure and pool.reverts and progress.last_good not in (None, pool.target):
        return replace(progress, reverted=failure.message, soaking_since=None), None
    step = next_step(pool)
    changed = [each for each in pool.members if each.wanted and each.current == each.wanted]
    # The soak starts again if any node that has the change falters.
    sound = not failure and all(each.updated and each.ready for each in changed)
    if not (step and sound and len(changed) >= step[0]):
        return replace(progress, soaking_since=None), None
    (count, soak), since = step, progress.soaking_since or now
    if now >= since + soak:
        return replace(progress, passed=count, soaking_since=None), None
    return replace(progress, soaking_since=since), since + soak


def _proven(pool: Pool) -> bool:
    """Whether most nodes run the target, and the rest cannot be given it.

    Otherwise one dead node would make a revert undo every change since it died.
    """
    rest = [each for each in pool.members if not (each.updated and each.ready)]
    return 2 * len(rest) < len(pool.members) and all(map(_out_of_reach, rest))


def _out_of_reach(member: Member) -> bool:
    trouble = member.degradation() or member.outage()
    if trouble is None or member.current == member.wanted:
        return False
    return trouble.reason in ("Silent", "Cordoned", "MissingValue", "StagingFailed", "Unsupported")
