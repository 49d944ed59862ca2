"""Nodes that send what the real agent sends, and have no task while they wait.

They know one kind of change, which needs a drain and a reboot, and it never fails. Their requests
go through the real `Link`. A test holds them to the real agent's sequence of writes.
"""

import asyncio
import base64
import contextlib
import random
import ssl
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace

from benchmarks.load_generator import wire
from benchmarks.load_generator.agents import TimedLink, boot_id
from trueup.agent.link import RENEWAL_BEATS, pause
from trueup.agent.staging import QUICK_SECONDS
from trueup.core.domain.failure import Failure
from trueup.core.protocol import renewal
from trueup.core.protocol.credentials import Credential
from trueup.core.protocol.gateway_client import GatewayClient
from trueup.core.runtime import backoff
from trueup.core.trust import subjects
from trueup.core.trust.keys import Key, uid_of
from trueup.core.trust.subjects import Verb
from trueup_schemas.assignments import Phase

NODES_FOR_EACH_CONNECTION = 1000
_UNUSED = Path("/nonexistent")
"""A node's folder is written to only if its credential changes, which no benchmark makes it do."""


class LightNode:
    def __init__(self, report, seed, public, issuer):
        self.report, self.boots, self.writes = report, 0, 0
        self._seed, self._public, self._issuer = seed, public, issuer
        self.link = TimedLink(SimpleNamespace(name=report.name, key=SimpleNamespace(public=public)))
        self._client = self._delivery = self._working = self._next_beat = None
        self._fetched, self._has_news = "", False
        self._beats = random.randrange(RENEWAL_BEATS)

    @property
    def config(self):
        return self.report.current.config

    async def start(self, connection):
        """Report once. From then on it beats, and follows its assignment."""
        uid = uid_of(self._public)
        self._client = wire.Client(connection, subjects.inbox(uid))
        self.link._client = GatewayClient(self._client, uid)
        await self.link._client.on_notify(self._notified)
        self._notified()
        await self._working
        # The nodes of a fleet that has run for long beat at all times.
        self._beat_after(random.random())

    def _beat(self):
        link = self.link
        subject = subjects.request_subject(link._uid, Verb.BEAT)
        self._client.send(subject, f"{link._mark} {link._agent}".encode())

    def stop(self):
        self._next_beat.cancel()
        self._client.unsubscribe()
        if self._working:
            self._working.cancel()

    def stop_after_a_beat(self):
        """That is when a node's death takes longest to notice."""
        self._beat()
        self.stop()

    def _beat_after(self, beats):
        seconds = pause(beats, self.link._beat_seconds, time.time())
        self._next_beat = asyncio.get_running_loop().call_later(seconds, self._on_time)

    def _on_time(self):
        self._beat()
        self._beat_after(1)
        self._beats += 1
        if self._beats % RENEWAL_BEATS == 0:
            asyncio.get_running_loop().create_task(self._renew())

    async def _renew(self):
        await _retried(renewal.renew, self.link._client, _UNUSED, self._credential())

    def _credential(self):
        entrance = self._issuer.for_node(self.report.name, self._public)
        return Credential(name=self.report.name, entrance=entrance, seed=self._seed)

    def _notified(self):
        self._has_news = True
        self._working = self._working or asyncio.create_task(self._work())

    async def _work(self):
        while self._has_news:
            await self._send()
            while await self._take_a_step():
                pass
        self._working = self._delivery = None

    async def _take_a_step(self):
        """Answer the last delivery, and say whether there was anything to do."""
        report, assignment = self.report, self._delivery.assignment
        if report.phase == Phase.DRAINING:
            if drained := self._delivery.drained == report.drain:
                await self._reboot()
            return drained
        if assignment is None or assignment.serial == report.serial:
            return False
        target, serial = assignment.target, assignment.serial
        if target in (None, report.current):
            await self._send(Phase.IDLE, serial=serial, pending=None, reboots=False)
        elif target.blob != self._fetched and target != report.previous:
            await self._fetch(target)
        elif assignment.granted:
            drain = f"{target.config}-{serial}"
            await self._send(
                Phase.DRAINING, serial=serial, pending=target, reboots=True, drain=drain
            )
        else:
            await self._send(Phase.STAGED, serial=serial, pending=target, reboots=True)
        return True

    async def _fetch(self, target):
        fetching = asyncio.create_task(_retried(self.link.fetch, target.blob))
        await asyncio.wait([fetching], timeout=QUICK_SECONDS)
        if not fetching.done():
            await self._send(Phase.STAGING, pending=target, reboots=False)
        await fetching
        self._fetched = target.blob

    async def _reboot(self):
        report = self.report
        self.writes += 1
        await self._send(Phase.REBOOTING)
        self.boots += 1
        await self._send(Phase.VERIFYING, facts=replace(report.facts, boot_id=boot_id(self.boots)))
        done = {"pending": None, "reboots": False, "drain": ""}
        await self._send(Phase.IDLE, current=report.pending, previous=report.current, **done)

    async def _send(self, phase=None, **changes):
        """Without a phase, send the last report again."""
        moved_on = phase not in (None, self.report.phase)
        if moved_on:
            changes |= {"phase": phase, "since": datetime.now(UTC)}
        traced = moved_on or changes.get("pending")
        traceparent = self._delivery.traceparent if traced else ""
        self.report, self._has_news = replace(self.report, **changes), False
        self._delivery = await _retried(self.link.exchange, self.report, traceparent)


@contextlib.asynccontextmanager
async def shared_connections(issuer):
    """Give a function that starts light nodes, on connections that may speak for any node."""
    key, connections, started = Key.new(), [], []
    jwt = issuer.account.user_jwt(key.public, "load", {"subs": -1, "data": -1, "payload": -1})
    tls = ssl.create_default_context(cadata=issuer.authority)

    async def start(nodes):
        for first in range(0, len(nodes), NODES_FOR_EACH_CONNECTION):
            connections.append(connection := wire.Connection(partial(asyncio.sleep, 0)))
            await connection.open(
                issuer.servers[0],
                tls,
                jwt.encode(),
                lambda nonce: base64.b64encode(key.sign(nonce.encode())),
            )
            some = nodes[first : first + NODES_FOR_EACH_CONNECTION]
            await asyncio.gather(*(node.start(connection) for node in some))
            started.extend(some)

    try:
        yield start
    finally:
        for node in started:
            node.stop()
        for connection in connections:
            connection.close()


async def _retried(request, *arguments):
    async for _ in backoff.Attempts():
        with contextlib.suppress(Failure):
            return await request(*arguments)
    raise AssertionError
