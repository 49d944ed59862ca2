"""A short summary of the fleet, from the same rules that make a pool's status.

One summary serves every viewer, so it holds nothing that a read-only token may not see.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from trueup.api.resources.redaction import without_output
from trueup.core.domain.view import View
from trueup.rollout.rules import status
from trueup.rollout.rules.blockers import Reason
from trueup.rollout.rules.fleet import Pool, read_fleet
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.scheduling import Schedule, make_schedule
from trueup_schemas.assignments import Phase
from trueup_schemas.base import Struct
from trueup_schemas.builds import Build, BuildState
from trueup_schemas.os_images import MachineOSBuild
from trueup_schemas.pools import PoolStatus
from trueup_schemas.resource import Condition

READS = (*status.READS, Build, MachineOSBuild)


class TileState(StrEnum):
    UPDATED = "updated"
    UPDATING = "updating"
    WAITING = "waiting"
    BLOCKED = "blocked"
    NO_HEARTBEAT = "silent"
    DEGRADED = "degraded"
    UNPOOLED = "unpooled"


class Tile(NamedTuple):
    """One node. It has no free text, so it changes only when the node itself moves on."""

    pool: str
    state: TileState
    reason: str = ""


class PoolSummary(Struct, omit_defaults=False):
    name: str
    image: str
    paused: bool
    nodes: int
    updated: int
    conditions: tuple[Condition, ...]


class BuildSummary(Struct, omit_defaults=False):
    name: str
    pool: str
    config: str
    state: BuildState
    created: datetime
    started: datetime | None
    ended: datetime | None


@dataclass(frozen=True)
class Summary:
    pools: tuple[PoolSummary, ...]
    nodes: Mapping[str, Tile]
    builds: tuple[BuildSummary, ...]


def summarise(view: View, now: datetime) -> Summary:
    fleet = read_fleet(view)
    schedule = make_schedule(fleet, now)
    listed = (build for build in view.all(Build).values() if view.get(MachineOSBuild, build.name))
    return Summary(
        pools=tuple(_pool(view, pool, schedule, now) for pool in fleet.pools.values()),
        nodes={
            name: _tile(fleet.pools.get(node.membership.pool), node)
            for name, node in fleet.nodes.items()
        },
        builds=tuple(map(_build, sorted(listed, key=lambda build: build.created, reverse=True))),
    )


def _tile(pool: Pool | None, node: PoolNode) -> Tile:
    if pool is None:
        return Tile("", TileState.UNPOOLED, "Contested" if node.membership.contested else "")
    return Tile(pool.name, *_state(pool, node))


def _state(pool: Pool, node: PoolNode) -> tuple[TileState, str]:
    """A node can be in several states at once, and its tile shows the most urgent."""
    phase = node.report.phase if node.report else Phase.IDLE
    doing = "" if phase == Phase.IDLE else phase.value
    if fault := node.degradation():
        return TileState.DEGRADED, fault.reason
    if outage := node.outage():
        if outage.reason in (Reason.UPDATING, Reason.DRAINING, Reason.ROLLING_BACK):
            return TileState.UPDATING, doing
        if outage.reason == Reason.NO_HEARTBEAT:
            return TileState.NO_HEARTBEAT, ""
        return TileState.BLOCKED, outage.reason
    if not status.counts_as_updated(pool, node):
        return TileState.WAITING, Reason.REVERTED if pool.reverted and node.updated else doing
    if any(node.pin_failures()):
        return TileState.BLOCKED, Reason.PIN_FAILED
    return (TileState.UPDATED, "") if node.pinned else (TileState.UPDATING, Reason.PINNING)


def _pool(view: View, pool: Pool, schedule: Schedule, now: datetime) -> PoolSummary:
    # The status is computed again, because the stored one may lag behind the tiles beside it.
    present = status.pool_status(pool, schedule, view.get(PoolStatus, pool.name), now)
    return PoolSummary(
        name=pool.name,
        image=pool.target.image if pool.target else "",
        paused=bool(pool.pause),
        nodes=present.machine_count,
        updated=present.updated_machine_count,
        conditions=tuple(
            replace(condition, message=without_output(condition.message))
            for condition in present.conditions
        ),
    )


def _build(build: Build) -> BuildSummary:
    return BuildSummary(
        name=build.name,
        pool=build.recipe.pool,
        config=build.recipe.config,
        state=build.state,
        created=build.created,
        started=build.started,
        ended=build.ended,
    )
