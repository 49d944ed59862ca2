"""How long soaks and reboots have lasted, measured so that setting the clock changes nothing.

The store holds the wall-clock time at which each began. A running service times it on the
monotonic clock, from when it first sees it. Only what began before the service did is judged by
the wall clock, once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from trueup.core.domain.view import View
from trueup_schemas.assignments import Presence
from trueup_schemas.ledger import Ledger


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

    def read(self, view: View, now: datetime, monotonic: float) -> dict[datetime, timedelta]:
        """How long each of a pool's waits, and each gap in a node's heartbeats, has lasted."""
        if self._starts is None:
            ages = {since: max(0, (now - since).total_seconds()) for since in _starts(view)}
            self._starts = {since: monotonic - age for since, age in ages.items()}
        self._starts = {since: self._starts.get(since, monotonic) for since in _starts(view)}
        return {since: timedelta(seconds=monotonic - at) for since, at in self._starts.items()}


def _starts(view: View) -> Iterator[datetime]:
    ledger = view.get(Ledger, Ledger.NAME)
    for progress in ledger.pools.values() if ledger else ():
        yield from filter(None, (progress.quiet_since, progress.good_since))
        for change in (progress, progress.new_values):
            if change and change.soaking_since:
                yield change.soaking_since
    yield from (presence.since for presence in view.all(Presence).values() if not presence.online)
