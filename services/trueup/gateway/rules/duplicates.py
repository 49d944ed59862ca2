"""Finding two agents that use one credential, as a machine and its clone do.

Each agent process gives an ID with its heartbeats and reports. After a restart the old ID is never
heard again, apart from late messages. So two IDs that are both heard for a while are two agents.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from trueup.core.domain.steps import Put, Step
from trueup.core.domain.view import View
from trueup.gateway.rules.presence import Heartbeats
from trueup_schemas.assignments import Presence

OVERLAP_BEATS = 1.5
"""Two agents must both be heard for this many heartbeats. No delayed message is this late."""
FRESH_BEATS = 2
AGENTS_KEPT = 4
ID_LIMIT = 80


@dataclass
class Agents:
    """Which agents speak for each node. Times are on the clock of `heartbeats`."""

    heartbeats: Heartbeats
    _latest: dict[str, str] = field(default_factory=dict)
    """The agent that was last heard, which is all that is kept of most nodes."""
    _heard: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    """When each agent was first and last heard, for the nodes that may have more than one."""

    def hear(self, node: str, agent: str, at: float) -> None:
        agent = agent[:ID_LIMIT]
        if (latest := self._latest.setdefault(node, agent)) != agent:
            self._latest[node] = agent
            self._heard.setdefault(node, {}).setdefault(latest, (at, at))
        if (heard := self._heard.get(node)) is not None:
            first, last = heard.pop(agent, (at, at))
            heard[agent] = min(first, at), max(last, at)
            if len(heard) > AGENTS_KEPT:
                del heard[next(iter(heard))]

    def suspect(self, node: str) -> None:
        self._heard.setdefault(node, {})

    def suspects(self) -> list[str]:
        return list(self._heard)

    def clear(self, node: str) -> None:
        self._heard.pop(node, None)

    def forget(self, node: str) -> None:
        self.clear(node)
        self._latest.pop(node, None)

    def duplicates(self, node: str) -> tuple[str, ...]:
        live = self._recent(node, FRESH_BEATS * self.heartbeats.beat_seconds)
        overlap = OVERLAP_BEATS * self.heartbeats.beat_seconds
        return tuple(
            agent
            for agent, (first, last) in sorted(live.items())
            if any(
                other != agent and min(last, ended) - max(first, began) > overlap
                for other, (began, ended) in live.items()
            )
        )

    def is_alone(self, node: str) -> bool:
        """Whether one agent is left. This takes longer than finding two, so gateways agree."""
        since, until = self.heartbeats.listening
        timeout = self.heartbeats.timeout
        return until - since > timeout and len(self._recent(node, timeout)) < 2

    def _recent(self, node: str, seconds: float) -> dict[str, tuple[float, float]]:
        oldest = self.heartbeats.listening[1] - seconds
        return {
            agent: span for agent, span in self._heard.get(node, {}).items() if span[1] > oldest
        }


def record_duplicates(view: View, agents: Agents, suspects: Iterable[str]) -> Iterator[Step]:
    for name in suspects:
        if (presence := view.get(Presence, name)) is None:
            continue
        if presence.duplicates:
            if agents.is_alone(name):
                yield Put(replace(presence, duplicates=()))
        elif found := agents.duplicates(name):
            yield Put(replace(presence, duplicates=found))
