"""How long soaks and reboots have lasted, measured so that setting the clock changes nothing.

The store holds the wall-clock time at which each began. A running service times it on the
monotonic clock, from when it first sees it. Only what began before the service did is judged by
the wall clock, once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from trueup.rollout.rules.fleet import Fleet
from trueup.rollout.rules.pool_node import PoolNode


@dataclass
class Timers:
    """The time limits that one pass of the rollout rule checks."""

    now: datetime
    elapsed: Mapping[datetime, timedelta]
    """How long ago each stored start time was. A time that is not here is compared with `now`."""
    wakeups: list[datetime] = field(default_factory=list)
    """The times at which the limits that were checked will run out."""

    def has_passed(self, limit: timedelta, since: datetime) -> bool:
        left = limit - self.elapsed.get(since, self.now - since)
        if left > timedelta():
            self.wakeups.append(self.now + left)
        return left <= timedelta()


class Stopwatch:
    def __init__(self) -> None:
        self._starts: dict[datetime, float] | None = None

    def read(self, fleet: Fleet, now: datetime, monotonic: float) -> dict[datetime, timedelta]:
        """How long each of a pool's waits, and each update's gap in heartbeats, has lasted."""
        starts = list(_starts(fleet))
        if self._starts is None:
            ages = {since: max(0, (now - since).total_seconds()) for since in starts}
            self._starts = {since: monotonic - age for since, age in ages.items()}
        self._starts = {since: self._starts.get(since, monotonic) for since in starts}
        return {since: timedelta(seconds=monotonic - at) for since, at in self._starts.items()}


def is_down_in_update(node: PoolNode) -> bool:
    return node.down_in_update


def _starts(fleet: Fleet) -> Iterator[datetime]:
    for progress in (pool.progress for pool in fleet.pools.values()):
        yield from filter(None, (progress.quiet_since, progress.good_since))
        for change in (progress, progress.new_values):
            if change and change.soaking_since:
                yield change.soaking_since
    yield from (node.presence.since for node in fleet.where(is_down_in_update) if node.presence)
