"""Follows a path on a node back through the history of changes, to the one that last altered it.

A node's rendered config names a rollout, and that names the store revision whose configs went into
it. Taking back the changes since then, newest first, gives those configs. Taking back more, until
the path comes out differently, gives the change.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from trueup.api.rules.changes.undo import restored
from trueup.core.domain.view import Draft, View
from trueup.core.ignition.changes import effect, entries
from trueup.core.ignition.overlay import overlay
from trueup.render.rules import inputs
from trueup.render.rules.conflicts import Layer, written_paths
from trueup.render.rules.generated import configs as generated
from trueup.render.rules.merge import layer_of, layers
from trueup_schemas.changes import (
    Arrival,
    ChangeContents,
    KeptRollout,
    LoggedChange,
    RolloutHistory,
)
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.ignition import Config, File
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource, resource_key

_KINDS = {
    kind.__name__: kind
    for kind in (MachineConfig, HostConfig, ConfigMap, MachineConfigPool, *generated.READS)
}


@dataclass(frozen=True)
class PathState:
    """What a pool's configs make of one path."""

    winner: str = ""
    overridden: tuple[str, ...] = ()
    effect: object = None


def rollout_of(view: View, config: str, time: datetime) -> KeptRollout | None:
    """The rollout that gave a node this rendered config at this time.

    Its `as_of` is moved on to the last revision whose inputs still gave the same target.
    """
    found = [
        replace(kept, as_of=until)
        for history in view.all(RolloutHistory).values()
        for kept, until in zip(history.rollouts, _ends(history), strict=True)
        if kept.rollout.config == config
    ]
    earlier = [each for each in found if each.rollout.started <= time]
    return earlier[-1] if earlier else next(iter(found), None)  # Two hosts' clocks may differ.


def _ends(history: RolloutHistory) -> Iterator[int]:
    yield from (later.after for later in history.rollouts[1:])
    yield history.as_of


def may_alter_paths(change: LoggedChange) -> bool:
    return any(each.kind in (*_KINDS, Secret.__name__) for each in change.objects)


class Search:
    """Call `take_back` with each change that `may_alter_paths`, until `change` is found."""

    def __init__(
        self, view: View, rollout: KeptRollout, path: str, arrivals: Sequence[Arrival]
    ) -> None:
        self._view, self._path, self._arrivals = Draft(view), path, arrivals
        self._pool, self._as_of = rollout.rollout.pool, rollout.as_of
        self._pools = {self._pool, *(each.pool for each in arrivals)}
        for key, config in view.all(MachineConfig).items():
            if not self._writes_path(config):
                self._view.delete(MachineConfig, key)
        self._states = [(math.inf, self._states_now())]
        """What the path was in each of the node's pools before each revision, newest first."""
        self.change: LoggedChange | None = None
        self.pending: LoggedChange | None = None
        """The newest change to the path that is not in what the node runs."""

    @property
    def state(self) -> PathState:
        """The path in what the node runs."""
        return self._state_at(self._pool, self._as_of)

    def take_back(self, change: LoggedChange, contents: ChangeContents) -> None:
        for each in contents.objects:
            # A pool stays, so that a file that it inherited is traced to the config's own change.
            is_new_pool = each.kind == MachineConfigPool.__name__ and each.action == "create"
            key = resource_key(each.namespace, each.name)
            if (kind := _KINDS.get(each.kind)) and not is_new_pool:
                self._view.delete(kind, key)
                if (old := restored(each.before)) and self._writes_path(old):
                    self._view.put(old)
            elif each.kind == Secret.__name__ and (secret := self._view.get(Secret, key)):
                # History has no Secret's values, so each of its writes counts as changing them all.
                self._view.put(replace(secret, data={k: v + b"?" for k, v in secret.data.items()}))
        after, before = self._states[-1][1], self._states_now()
        self._states.append((change.revision, before))
        if before[self._pool].effect != after[self._pool].effect:
            if change.revision <= self._as_of:
                self.change = change
            else:
                self.pending = self.pending or change

    def arrival(self) -> Arrival | None:
        """The first of the node's latest arrivals that all have the path as it is now."""
        first, since = None, self.change.revision if self.change else 0
        for each in reversed(self._arrivals):
            kept = rollout_of(self._view, each.config, each.time)
            had = kept and kept.as_of >= since and self._state_at(kept.rollout.pool, kept.as_of)
            if not (had and had.effect == self.state.effect):
                return first
            first = each
        # With no change either, the node may have had the path since before anything was noted.
        return first if self.change else None

    def _state_at(self, pool: str, revision: int) -> PathState:
        states = [states for before, states in self._states if revision < before][-1]
        return states.get(pool, PathState())

    def _states_now(self) -> dict[str, PathState]:
        return {pool: self._state(pool) for pool in self._pools}

    def _writes_path(self, resource: Resource) -> bool:
        """Other kinds always count, as they decide which configs there are."""
        return not isinstance(resource, MachineConfig) or self._has_path(layer_of(resource))

    def _has_path(self, layer: Layer) -> bool:
        return any(path == self._path for _, path, _ in written_paths(layer.ignition))

    def _state(self, name: str) -> PathState:
        pool = self._view.get(MachineConfigPool, name)
        writers = [
            *filter(self._has_path, layers(inputs.selected(self._view, pool) if pool else ()))
        ]
        if not writers:
            return PathState()
        # A file with no source only adds to what the others give.
        winner = next((it for it in reversed(writers) if not self._only_adds(it)), writers[-1])
        others = tuple(layer.name for layer in writers if layer is not winner)
        merged = overlay([layer.ignition for layer in writers])
        return PathState(winner.name, others, tuple(_effects(merged, self._path)))

    def _only_adds(self, layer: Layer) -> bool:
        entry = entries(layer.ignition).get(self._path)
        return isinstance(entry, File) and entry.contents.source is None


def _effects(config: Config, path: str) -> Iterator[object]:
    yield effect(entries(config).get(path))
    for unit in config.systemd.units:
        if path.endswith(f"/{unit.name}"):
            yield unit.contents, bool(unit.mask)
        yield from (
            it.contents for it in unit.dropins if path.endswith(f"/{unit.name}.d/{it.name}")
        )
