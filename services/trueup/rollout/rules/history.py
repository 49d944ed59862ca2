"""Notes each of a pool's rollouts, and the inputs that caused it, for `history` and `blame`."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from trueup.builder.rules import layering
from trueup.core.domain import digests
from trueup.core.domain.steps import Put, Step
from trueup.core.domain.view import View
from trueup.render.rules import inputs
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.changes import KeptRollout, Rollout, RolloutHistory
from trueup_schemas.configs import RenderResult
from trueup_schemas.names import PATCH
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource

ROLLOUTS_KEPT = 1000
CAUSES_KEPT = 100
"""With these two limits, a pool's history fits in one record."""


def cause(kind: str, key: str) -> str:
    """How an object is named among a rollout's causes."""
    return _short(kind, key)


def note_rollouts(view: View, pool: Pool, seen: int, now: datetime) -> Iterator[Step]:
    """`seen` is the store revision that the view shows."""
    if not (target := pool.goal.target):
        return
    history = view.get(RolloutHistory, pool.name)
    history = history or RolloutHistory(name=pool.name, rollouts=(), as_of=0, inputs={})
    rollouts, digest = list(history.rollouts), digests.of_values(target)
    is_new = not history.inputs or rollouts[-1].target != digest
    # Inputs may change and leave the target as it is. They are then no cause of the next one.
    if is_new or view.revision(RenderResult, pool.name) > history.as_of:
        before, after = history.inputs, _inputs(view, pool)
        if is_new:
            changed = sorted({name for name, _ in before.items() ^ after.items()})
            rollouts[-1:] = (_superseded(last, pool.nodes, now) for last in rollouts[-1:])
            rollout = Rollout(
                pool=pool.name,
                config=target.config,
                state="InProgress",
                started=now,
                image=target.image,
            )
            rollouts.append(
                KeptRollout(
                    rollout=rollout,
                    target=digest,
                    after=history.as_of
                    if before
                    else view.revision(MachineConfigPool, pool.name) - 1,
                    as_of=seen,
                    causes=tuple(changed[:CAUSES_KEPT]),
                )
            )
        history = replace(history, as_of=seen, inputs=after)
    rollouts[-1] = replace(rollouts[-1], rollout=_present(rollouts[-1].rollout, pool, now))
    yield Put(replace(history, rollouts=tuple(rollouts[-ROLLOUTS_KEPT:])))


def end_rollouts(view: View, fleet: Fleet, now: datetime) -> Iterator[Step]:
    """End the last rollout of each deleted pool. Its history stays, with its inputs cleared."""
    for name, history in view.all(RolloutHistory).items():
        if name not in fleet.pools and history.inputs:
            last = _superseded(history.rollouts[-1], fleet.nodes.values(), now)
            yield Put(replace(history, rollouts=(*history.rollouts[:-1], last), inputs={}))


def _present(rollout: Rollout, pool: Pool, now: datetime) -> Rollout:
    """A completed rollout stays so, even while a node that has joined since is catching up."""
    if rollout.state == "Completed":
        return rollout
    if pool.rolled_out:
        return replace(rollout, state="Completed", ended=now, nodes=len(pool.nodes))
    if pool.reverted:
        return replace(rollout, state="Reverted", ended=rollout.ended or now)
    stopped = pool.halt or pool.ended_with_failures
    return replace(rollout, state="Halted" if stopped else "InProgress", ended=None)


def _superseded(kept: KeptRollout, nodes: Iterable[PoolNode], now: datetime) -> KeptRollout:
    rollout = kept.rollout
    if rollout.ended:
        return kept
    current = (node.current for node in nodes if node.current)
    reached = sum(it.config == rollout.config and rollout.image in ("", it.image) for it in current)
    rollout = replace(rollout, ended=now, nodes=reached)
    return replace(
        kept, rollout=rollout if rollout.state == "Halted" else replace(rollout, state="Superseded")
    )


def _inputs(view: View, pool: Pool) -> dict[str, str]:
    """For each object that has a part in the pool's target, a digest of that part."""
    whole = (*inputs.sources(view, pool.resource), *layering.os_configs(view, pool.name))
    spec, patch_run = pool.resource.spec, pool.resource.metadata.annotations.get(PATCH)
    selector, more = (
        spec.machine_config_selector,
        [*filter(None, (spec.os_image_stream, patch_run))],
    )
    parts: list[tuple[Resource, object]] = [
        (pool.resource, (selector, *more) if more else selector),
        *((each, view.revision(type(each), each.key)) for each in whole),
        *((each, each.spec.agent_version) for each in pool.policies if each.spec.agent_version),
    ]
    return {cause(type(each).__name__, each.key): _short(part) for each, part in parts}


def _short(*values: object) -> str:
    return digests.of_values(*values)[:8]
