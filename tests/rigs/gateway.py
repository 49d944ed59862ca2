"""A gateway in the test's own event loop, on a NATS that has production's accounts and TLS."""

import asyncio
import contextlib
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from anyio.to_thread import run_sync

from rigs.programs import require
from rigs.services import WRITES_ANYTHING, World
from rigs.waiting import cancel
from trueup.agent.link import Link
from trueup.cli.local_fleet import nats_process
from trueup.core.protocol import joining
from trueup.core.protocol.credentials import Invitation
from trueup.core.runtime.bus import connect
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.trust import init, nats_server, service_keys
from trueup.core.trust.keys import Key
from trueup.core.trust.state import Site
from trueup.gateway.service import WITHOUT_NATS, service
from trueup_schemas import names
from trueup_schemas.enrolment import JoinToken, JoinTokenSpec
from trueup_schemas.resource import ObjectMeta


class GatewayRig(World):
    def __init__(self, store, state, server):
        super().__init__(store)
        self.state, self.server = state, server
        self.links = {}
        self.clients = contextlib.AsyncExitStack()

    async def open(self, beat_seconds=10):
        """Start a gateway, and return its runtime."""
        keys = await run_sync(service_keys.issue, self.state, "gateway", [WITHOUT_NATS])
        return await self.start(service(keys, beat_seconds=beat_seconds))

    async def invite(self, name=None, lasts=timedelta(hours=1), **spec):
        key = Key.new()
        spec.setdefault("node_labels", {names.NODE_ROLE_PREFIX + "worker": ""})
        spec = JoinTokenSpec(public_key=key.public, expires=datetime.now(UTC) + lasts, **spec)
        await self.put(JoinToken(metadata=ObjectMeta(name=name or uuid.uuid4().hex), spec=spec))
        return Invitation(entrance=self.state.entrance(spec), seed=key.seed, expires=spec.expires)

    async def join(self, name, invitation=None, *, disk=None):
        folder = self.state.path / "nodes" / (disk or name)
        credential = await joining.join(folder, invitation or await self.invite(), name, seconds=30)
        await self.hand.sync()
        return credential

    async def node(self, name):
        """Enrol a node, and give its link."""
        link = Link(await self.join(name))
        self.links[name] = asyncio.create_task(link.keep_up())
        await link.changed()
        return link

    async def unplug(self, name):
        task = self.links.pop(name)
        await cancel(task)


@pytest.fixture
async def gate(tmp_path, nats_program, monkeypatch):
    """No gateway runs until `await gate.open()`."""
    monkeypatch.setenv(nats_server.VARIABLE, require(nats_program))
    program = nats_server.require()
    with nats_process.reserved_port() as port, nats_process.locked(tmp_path) as lock:
        site = Site(api="https://127.0.0.1:1", nats=(f"tls://127.0.0.1:{port}",))
        state = init.create_state(tmp_path, site, program)
        server = nats_process.Server(program, state.nats, port, lock)
        await server.start()
        try:
            async with connect(state.bus("store"), "test") as client:
                gate = GatewayRig(JetStreamStore(client), state, server)
                gate.hand = await gate.start(WRITES_ANYTHING)
                yield gate
                for name in list(gate.links):
                    await gate.unplug(name)
                await gate.stop()
                await gate.clients.aclose()
        finally:
            server.stop()
