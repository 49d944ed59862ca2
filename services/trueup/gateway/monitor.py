"""Keeps each node's Presence up to date, from the heartbeats and reports that the gateway hears.

Every copy of the gateway notes every heartbeat, and only the copy whose shard has the node acts on
it, or marks the node as not ready (no heartbeat). A report reaches just one copy, so that copy
records the node as online.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import anyio

from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Step
from trueup.core.domain.view import View
from trueup.core.runtime.cache import Change
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.wakeup import Dirty
from trueup.gateway.rules import presence
from trueup.gateway.rules.duplicates import Agents, record_duplicates
from trueup_schemas.assignments import Presence
from trueup_schemas.nodes import Node


class Monitor:
    def __init__(self, runtime: Runtime, beat_seconds: float) -> None:
        self.heartbeats = presence.Heartbeats(beat_seconds, lambda: len(runtime.cache.all(Node)))
        self._agents = Agents(self.heartbeats)
        self._runtime = runtime
        self._arrived = Dirty()
        self._timeouts_due = False

    def hear(self, name: str, agent: str, waited: float = 0) -> None:
        """`waited` is how many seconds ago the message arrived."""
        now = anyio.current_time()
        self.heartbeats.hear(name, now)
        if agent:
            self._agents.hear(name, agent, now - waited)

    def set_online(self, name: str) -> None:
        if not presence.is_online(self._runtime.cache, name):
            self._arrived.mark(name)

    def own_beat(self, sent: float) -> None:
        self.heartbeats.hear_self(sent, anyio.current_time())
        self._timeouts_due = True
        self._arrived.mark()

    async def run(self) -> None:
        runtime = self._runtime
        for stored in runtime.cache.all(Presence).values():
            self._expect(stored)
        with runtime.cache.listening(self._on_changes):
            while True:
                arrived = await self._arrived.take()
                due, self._timeouts_due = self._timeouts_due, False
                try:
                    await runtime.update(
                        partial(presence.arrivals, heard=arrived, now=runtime.now())
                    )
                    if due:
                        await runtime.update(self._departures)
                        await runtime.update(self._duplicates)
                        self._forget_what_is_over()
                except Failure as error:
                    # Nothing is lost: the next heartbeats lead to the same writes.
                    runtime.log.failure("cannot record presence", error)

    def _departures(self, view: View) -> Iterator[Step]:
        timed_out = filter(self._runtime.sharding.shard.has, self.heartbeats.timed_out())
        return presence.departures(view, timed_out, self.heartbeats.timeout, self._runtime.now())

    def _duplicates(self, view: View) -> Iterator[Step]:
        suspects = filter(self._runtime.sharding.shard.has, self._agents.suspects())
        return record_duplicates(view, self._agents, suspects)

    def _forget_what_is_over(self) -> None:
        """Stop tracking timeouts and duplicates once the store has recorded their outcome.

        Until then they are kept, because the copy of the gateway that should write it may die.
        """
        cache = self._runtime.cache
        for name in self.heartbeats.timed_out():
            if not presence.is_online(cache, name):
                self.heartbeats.forget(name)
        for name in self._agents.suspects():
            stored = cache.get(Presence, name)
            if self._agents.is_alone(name) and not (stored and stored.duplicates):
                self._agents.clear(name)

    def _on_changes(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if isinstance(change.record, Presence):
                self._expect(change.record)
            elif change.kind is Node and change.record is None:
                self.heartbeats.forget(change.key)
                self._agents.forget(change.key)

    def _expect(self, stored: Presence) -> None:
        if stored.online:
            self.heartbeats.expect(stored.name, anyio.current_time())
        if stored.duplicates:
            self._agents.suspect(stored.name)
