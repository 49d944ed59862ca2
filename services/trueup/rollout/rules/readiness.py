"""The conditions `Reconciling` and `Stalled`, by which Helm, Flux and Argo CD judge a pool.

These tools look as soon as their write returns, and take a pool with neither condition as ready.
The conditions are therefore worked out as the pool is served, and are never stored.
"""

from datetime import UTC, datetime

from msgspec.structs import replace

from trueup.core.domain.conditions import Conditions, find, is_true
from trueup.core.domain.view import View
from trueup.render.rules.inputs import NoTargetReason
from trueup.rollout.rules import fleet
from trueup.rollout.rules.status import served_status
from trueup_schemas.pools import Configuration, MachineConfigPool, PoolStatus

_FAILURES = (NoTargetReason.RENDER_FAILED, NoTargetReason.BUILD_FAILED)
_PENDING = ("Pending", "the pool's rollout has not caught up with the last change")


def status_with_readiness(view: View, pool: MachineConfigPool) -> PoolStatus:
    """Both conditions are False once the pool is updated. Until then, exactly one is True."""
    status = served_status(view, pool) or _first_status(pool)
    updated, degraded = find(status.conditions, "Updated"), find(status.conditions, "Degraded")
    if updated is None:
        return status
    make = Conditions((), updated.last_transition_time).make
    reconciling, stalled = make("Reconciling", False), make("Stalled", False)
    stopped = is_true(status.conditions, "Degraded") and not is_true(status.conditions, "Updating")
    if updated.status != "True":
        if degraded and stopped and _needs_a_fix(view, pool):
            stalled = replace(degraded, type="Stalled")
        elif stopped and not pool.spec.paused:
            reconciling = make("Reconciling", True, *_PENDING)
        else:
            reconciling = make("Reconciling", True, updated.reason, updated.message)
    return replace(status, conditions=(*status.conditions, reconciling, stalled))


def _needs_a_fix(view: View, pool: MachineConfigPool) -> bool:
    """This is asked afresh, because the last write may have fixed what the status is about."""
    present = fleet.read_pool(view, pool.key)
    failed = present.reverted or present.halt or present.ended_with_failures
    return bool(failed or present.goal.lack in _FAILURES)


def _first_status(pool: MachineConfigPool) -> PoolStatus:
    """What a new pool shows until the rollout service has seen it."""
    created = pool.metadata.creation_timestamp or datetime.fromtimestamp(0, UTC)
    return PoolStatus(
        name=pool.key,
        uid=pool.metadata.uid,
        observed_generation=0,
        configuration=Configuration(),
        machine_count=0,
        updated_machine_count=0,
        ready_machine_count=0,
        unavailable_machine_count=0,
        degraded_machine_count=0,
        conditions=(Conditions((), created).make("Updated", False, *_PENDING),),
    )
