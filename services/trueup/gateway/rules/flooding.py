"""How much a node may send, and what happens to one that sends more.

A node that waits for each answer is only slowed, to `PACE`. One that sends without waiting can make
the gateway do nothing but read its messages, so beyond `FLOOD` NATS is told to shut it out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from trueup.core.domain.events import announce
from trueup.core.domain.steps import Delete, Put, Step, Wake
from trueup.core.domain.view import View
from trueup_schemas.enrolment import Identity, Suspension
from trueup_schemas.nodes import Node

PACE = (50, 200)
"""Messages a second, and how many may come at once. Each kind of request has its own allowance."""
FLOOD = (500, 5000)
"""The same for all of a node's messages together. At `PACE`, no node reaches it."""
BYTES_PER_MESSAGE = 16 * 1024
"""A message counts once more for each this many bytes."""
SUSPENDED_FOR = timedelta(minutes=1)


@dataclass
class Allowance:
    """A token bucket for each caller. Times are seconds on a clock that never goes back."""

    rate: float
    burst: float
    _full_at: dict[str, float] = field(default_factory=dict)

    def spend(self, caller: str, size: int, now: float) -> float:
        """Count a message, and return the seconds until the caller is within its allowance."""
        cost = (1 + size // BYTES_PER_MESSAGE) / self.rate
        full_at = self._full_at[caller] = max(self._full_at.get(caller, now), now) + cost
        return max(0, full_at - now - self.burst / self.rate)

    def forget(self, caller: str) -> None:
        self._full_at.pop(caller, None)

    def forget_idle(self, now: float) -> None:
        self._full_at = {caller: at for caller, at in self._full_at.items() if at > now}


def suspend(view: View, uid: str, now: datetime) -> Iterator[Step]:
    identity = view.get(Identity, uid)
    node = view.get(Node, identity.node) if identity else None
    if identity and node and not view.get(Suspension, identity.public_key):
        yield Put(Suspension(name=identity.public_key, until=now + SUSPENDED_FOR))
        message = f"It flooded the gateway, and is cut off for {SUSPENDED_FOR.seconds} seconds"
        yield announce(
            node.reference(), "Flooding", message, source="gateway", now=now, warning=True
        )


def end_suspension(view: View, key: str, now: datetime) -> Iterator[Step]:
    if suspension := view.get(Suspension, key):
        yield Wake(suspension.until) if now < suspension.until else Delete(Suspension, key)
