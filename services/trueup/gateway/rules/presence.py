"""From heartbeats to Presence, which is written only when it changes.

A missed heartbeat counts against a node only while the gateway is known to be listening. The
gateway sends beats of its own down the same path: they come back behind any backlog, and stop when
the path is broken. Every gateway hears every beat, so any of them can take over a node at once.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from trueup.core.domain.events import announce
from trueup.core.domain.steps import Put, Step
from trueup.core.domain.view import View
from trueup_schemas.assignments import Presence
from trueup_schemas.nodes import Node


class Pace(NamedTuple):
    """How often a fleet's nodes beat. The times are multiples of a small fleet's interval."""

    least_nodes: int
    beat: float
    timeout: float


PACES = (Pace(20_000, 5, 11), Pace(5_000, 2.5, 7.5), Pace(0, 1, 4))
"""A larger fleet beats less often. Each timeout allows for a lost beat."""


@dataclass
class Heartbeats:
    """When each node was last heard. Times are seconds on a clock that never goes back."""

    shortest_beat: float
    """The seconds between the beats of a small fleet."""
    fleet_size: Callable[[], int] = lambda: 0
    listening: tuple[float, float] = (math.inf, -math.inf)
    """The last period in which the gateway is sure to have heard every beat. It starts empty."""
    _heard: dict[str, float] = field(default_factory=dict)
    """This is in order of time, so the nodes that timed out are found without reading the rest."""
    _longest: tuple[float, float] = (0, 0)
    """The longest recent timeout, and when it stops applying.

    When a fleet shrinks, its nodes keep to the slower pace until they are told of the new one.
    """

    @property
    def beat_seconds(self) -> float:
        return self._pace().beat * self.shortest_beat

    @property
    def timeout(self) -> float:
        return max(self._pace().timeout * self.shortest_beat, self._longest[0])

    def hear(self, name: str, at: float) -> None:
        self._heard.pop(name, None)
        self._heard[name] = at

    def expect(self, name: str, at: float) -> None:
        """The store says that the node is online, so it can time out even if it is never heard."""
        self._heard.setdefault(name, at)

    def forget(self, name: str) -> None:
        self._heard.pop(name, None)

    def hear_self(self, sent: float, at: float) -> None:
        """The gateway's own beat came back, so every beat sent before it has been heard."""
        since, until = self.listening
        # A beat that was held up says nothing of the time between: the link may have been down.
        broken = at - until > 2 * self.shortest_beat
        self.listening = (at if broken else since, sent)
        timeout, (longest, ends) = self._pace().timeout * self.shortest_beat, self._longest
        if timeout >= longest or at > ends:
            self._longest = timeout, at + timeout

    def timed_out(self) -> list[str]:
        since, until = self.listening
        oldest = until - self.timeout
        if since >= oldest:
            return []
        return list(itertools.takewhile(lambda name: self._heard[name] < oldest, self._heard))

    def _pace(self) -> Pace:
        size = self.fleet_size()
        for pace in PACES:
            if size >= pace.least_nodes:
                break
        return pace


def is_online(view: View, name: str) -> bool:
    presence = view.get(Presence, name)
    return presence is not None and presence.online


def arrivals(view: View, heard: Iterable[str], now: datetime) -> Iterator[Step]:
    for name in heard:
        if not is_online(view, name) and view.get(Node, name):
            yield Put(Presence(name=name, online=True, since=now))


def departures(
    view: View, timed_out: Iterable[str], timeout: float, now: datetime
) -> Iterator[Step]:
    # A node that another gateway has only just heard may not have spoken to this one yet.
    settled = now - timedelta(seconds=timeout)
    gone = [
        node
        for name in timed_out
        if (presence := view.get(Presence, name)) and presence.online
        if not settled < presence.since <= now and (node := view.get(Node, name))
    ]
    for node in gone:
        yield Put(Presence(name=node.key, online=False, since=now))
    message = f"No heartbeat for {timeout:g} seconds"
    for node in gone:
        yield announce(
            node.reference(), "NodeNotReady", message, source="gateway", now=now, warning=True
        )
