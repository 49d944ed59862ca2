"""A policy's `after`: a pool starts on a new target only once another pool has proved its own.

Two pools seldom share a target, so what counts is that the earlier pool runs all that its manifests
call for now. A change to both therefore reaches that one first.
"""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from trueup.core.domain.lookups import policies_for
from trueup.core.domain.view import Draft, View
from trueup.core.domain.wording import moment
from trueup.rollout.rules import lineage
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.coverage import all_possible_updated
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.timers import Timers
from trueup_schemas.base import Problem
from trueup_schemas.policies import After, RolloutPolicy
from trueup_schemas.pools import MachineConfigPool


def applies(pool: Pool) -> bool:
    has_after = any(policy.spec.after for policy in pool.policies)
    return bool(has_after and pool.target and not lineage.is_good(pool.progress, pool.target))


def blocker(fleet: Fleet, pool: Pool, timers: Timers) -> Blocker | None:
    """A rollout that has begun goes on, whatever happens to the earlier pool next."""
    if pool.progress.promoted or not applies(pool):
        return None
    waits = (
        _wait(fleet, policy.spec.after, timers) for policy in pool.policies if policy.spec.after
    )
    return next(filter(None, waits), None)


def _wait(fleet: Fleet, after: After, timers: Timers) -> Blocker | None:
    earlier, subject = fleet.pools.get(after.pool), f"it comes after pool {after.pool}"
    if earlier is None or not earlier.nodes:
        lack = "has no nodes" if earlier else "does not exist"
        return Blocker(Reason.EARLIER_POOL, f"{subject}, which {lack}")
    target, since = earlier.goal.target, earlier.progress.good_since
    has_proved = target and target == earlier.progress.last_good and not earlier.halt
    if not (has_proved and since and all_possible_updated(earlier, earlier.nodes)):
        then = f", and must then run its target for {after.delay}" if after.delay_time else ""
        return Blocker(Reason.EARLIER_POOL, f"{subject}, which is not yet updated and ready{then}")
    if timers.has_passed(after.delay_time, since):
        return None
    message = f"{subject}, which must run its target until {moment(since + after.delay_time)}"
    return Blocker(Reason.EARLIER_POOL, message, since)


def cycle_problems(view: View, new: RolloutPolicy | MachineConfigPool) -> Iterator[Problem]:
    """A cycle that is stored already must not block the edits that undo it."""
    order, known = _order(Draft(view, [new])), _order(view)
    adds_a_wait = any(earlier - known.get(name, set()) for name, earlier in order.items())
    try:
        TopologicalSorter(order if adds_a_wait else {}).prepare()
    except CycleError as error:
        message = f"would make a cycle of pools: {' after '.join(reversed(error.args[1]))}"
        path = "spec.after.pool" if isinstance(new, RolloutPolicy) else "metadata.labels"
        yield Problem(path, message, "no policy may select a pool that it waits for")


def _order(view: View) -> dict[str, set[str]]:
    """The pools that each pool comes after."""
    return {
        name: {policy.spec.after.pool for policy in policies_for(view, pool) if policy.spec.after}
        for name, pool in sorted(view.all(MachineConfigPool).items())
    }
