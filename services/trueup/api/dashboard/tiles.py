"""The tile of each node. A tile is worked out again only when its node or its pool has changed."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from trueup.api.dashboard.limits import Limits
from trueup.rollout.rules import status
from trueup.rollout.rules.blockers import Reason
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.nodes import Selection
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.shares import Terms, is_selected
from trueup_schemas.assignments import Phase


class TileState(StrEnum):
    UPDATED = "updated"
    UPDATING = "updating"
    WAITING = "waiting"
    BLOCKED = "blocked"
    NO_HEARTBEAT = "silent"
    DEGRADED = "degraded"
    UNPOOLED = "unpooled"


class Tile(NamedTuple):
    """One node. It has no messages, so it changes only when the node itself moves on."""

    pool: str
    state: TileState
    reason: str = ""
    zone: str | None = None
    canary: bool = False
    """Whether a canary step selects the node by its labels."""


class _PoolFacts(NamedTuple):
    """All that a tile needs to know of its node's pool."""

    name: str
    reverted: bool
    unrendered: bool
    zone_label: str
    labelled_steps: tuple[Terms, ...]


def tiles_of(pool: Pool, limits: Limits) -> dict[str, Tile]:
    facts = _PoolFacts(
        pool.name,
        bool(pool.reverted),
        status.awaits_rendering(pool),
        limits.zones.keys[0] if limits.zones and limits.zones.items else "",
        tuple(terms for terms in pool.steps.values() if terms.selectors),
    )
    return _by_name(pool.nodes.grouped(_tile, facts))


def unpooled_tiles(fleet: Fleet) -> dict[str, Tile]:
    return _by_name(fleet.by_pool[""].grouped(_unpooled))


def _by_name(groups: Mapping[Tile, Selection]) -> dict[str, Tile]:
    return {name: tile for tile, nodes in groups.items() for name in nodes.names()}


def _tile(node: PoolNode, pool: _PoolFacts) -> Tile:
    zone = node.resource.metadata.labels.get(pool.zone_label)
    return Tile(pool.name, *_state(node, pool), zone, is_selected(node, *pool.labelled_steps))


def _unpooled(node: PoolNode) -> Tile:
    return Tile("", TileState.UNPOOLED, "Contested" if node.membership.contested else "")


def _state(node: PoolNode, pool: _PoolFacts) -> tuple[TileState, str]:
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
    if pool.reverted or not status.runs_its_target(node, pool.unrendered):
        return TileState.WAITING, Reason.REVERTED if pool.reverted and node.updated else doing
    if any(node.pin_failures()):
        return TileState.BLOCKED, Reason.PIN_FAILED
    return (TileState.UPDATED, "") if node.pinned else (TileState.UPDATING, Reason.PINNING)
