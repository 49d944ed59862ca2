"""A short summary of the fleet, from the same rules that make a pool's status.

One summary serves every viewer, so it holds nothing that a read-only token may not see.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from trueup.api.dashboard import machine_sets
from trueup.api.dashboard.limits import Limits, limits_of
from trueup.api.dashboard.machine_sets import MachineSetSummary, summarise_sets
from trueup.api.dashboard.tiles import Tile, tiles_of, unpooled_tiles
from trueup.api.resources.redaction import without_output
from trueup.builder.rules import following
from trueup.core.domain.view import View
from trueup.rollout.rules import status
from trueup.rollout.rules.budgets import budgets_by_pool
from trueup.rollout.rules.fleet import Fleet, Pool, read_fleet
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.scheduling import Schedule, make_schedule
from trueup_schemas.base import Struct
from trueup_schemas.builds import Build, BuildState
from trueup_schemas.os_images import MachineOSBuild
from trueup_schemas.pools import PoolStatus
from trueup_schemas.resource import Condition

READS = (*status.READS, *following.READS, *machine_sets.READS, Build, MachineOSBuild)


class PoolSummary(Struct, omit_defaults=False):
    name: str
    image: str
    paused: bool
    nodes: int
    updated: int
    conditions: tuple[Condition, ...]
    build: str
    """The build that the pool waits for, or that made its target's image."""
    keeps_image: bool
    """Whether that image was built from an earlier config."""
    notices: dict[str, str]
    """By reason, what `explain` says about a tag that the pool follows."""
    limits: Limits


class BuildSummary(Struct, omit_defaults=False):
    name: str
    pool: str
    config: str
    state: BuildState
    created: datetime
    started: datetime | None
    ended: datetime | None
    is_target: bool
    nodes: int
    """How many nodes run the build's image."""


@dataclass(frozen=True)
class Summary:
    pools: tuple[PoolSummary, ...]
    nodes: Mapping[str, Tile]
    builds: tuple[BuildSummary, ...]
    machine_sets: tuple[MachineSetSummary, ...]


def summarise(view: View, now: datetime) -> Summary:
    fleet = read_fleet(view)
    schedule, budgets = make_schedule(fleet, now), budgets_by_pool(fleet)
    pools, tiles = [], dict[str, Tile]()
    for name, pool in fleet.pools.items():
        limits = limits_of(fleet, pool, schedule, budgets[name], now)
        pools.append(_pool(view, pool, schedule, limits, now))
        tiles |= tiles_of(pool, limits)
    tiles |= unpooled_tiles(fleet)
    return Summary(tuple(pools), tiles, tuple(_builds(view, fleet)), summarise_sets(view))


def _pool(view: View, pool: Pool, schedule: Schedule, limits: Limits, now: datetime) -> PoolSummary:
    # The status is computed again, because the stored one may lag behind the tiles beside it.
    present = status.pool_status(pool, schedule, view.get(PoolStatus, pool.name), now)
    image = pool.goal.image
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
        build=image.build if image and not pool.reverted else "",
        keeps_image=bool(pool.target and pool.target.built_from),
        notices={
            notice.reason: without_output(notice.message)
            for notice in following.notices(view, pool.name)
        },
        limits=limits,
    )


def _image(node: PoolNode) -> str:
    return node.current.image if node.current else ""


def _builds(view: View, fleet: Fleet) -> Iterator[BuildSummary]:
    running = Counter[str]()
    for nodes in fleet.by_pool.values():
        running.update({image: len(some) for image, some in nodes.grouped(_image).items()})
    targets = {(name, pool.target.image) for name, pool in fleet.pools.items() if pool.target}
    listed = (build for build in view.all(Build).values() if view.get(MachineOSBuild, build.name))
    for build in sorted(listed, key=lambda build: build.created, reverse=True):
        yield BuildSummary(
            name=build.name,
            pool=build.recipe.pool,
            config=build.recipe.config,
            state=build.state,
            created=build.created,
            started=build.started,
            ended=build.ended,
            is_target=bool(build.image) and (build.recipe.pool, build.image) in targets,
            nodes=running[build.image] if build.image else 0,
        )
