"""The load generator: many nodes in one process.

Each has its own key, credential and TLS connection, and runs the agent's own link and state
machine. Only the host is made up: its disk is a dict, and it reboots in no time.
"""

import contextlib
from datetime import UTC, datetime
from functools import partial
from unittest import mock

import anyio
from msgspec.structs import replace

from builders import NOW, node
from trueup.agent.control import Host, Inspection
from trueup.agent.link import Link
from trueup.agent.loop import Agent
from trueup.core.domain.steps import Put
from trueup.core.ignition.changes import Changes
from trueup.core.protocol import gateway_client
from trueup.core.protocol.credentials import Credential
from trueup.core.runtime.service import Service
from trueup.core.runtime.tracing import Tracer
from trueup.core.trust.keys import Key, uid_of
from trueup_schemas.assignments import HostFacts
from trueup_schemas.enrolment import Identity
from trueup_schemas.nodes import Node

ARRIVALS_AT_ONCE = 200
HANDSHAKES_AT_ONCE = 250
"""The nodes share one core. If all shook hands together, they would all time out together."""
POLL_SECONDS = 0.05


class InMemoryHost(Host):
    def __init__(self):
        self.boots = 0
        self.writes = 0
        self.goal = None
        self._kept = {}

    async def facts(self):
        return HostFacts(host="sandbox", boot_id=f"boot-{self.boots}", architecture="amd64")

    async def load(self, name):
        return self._kept.get(name)

    async def save(self, name, data):
        self._kept[name] = data

    async def stage(self, goal, auth):
        return Changes()  # The agent adds what differs between the two specs.

    async def write(self, goal):
        self.goal = goal
        self.writes += 1

    async def try_out(self, goal, deadline_seconds):
        await self.write(goal)

    async def reboot(self):
        self.boots += 1

    async def addresses(self):
        return ()

    async def inspect(self):
        return Inspection()

    async def disturbed(self):
        await anyio.sleep_forever()


class NoPins:
    def want(self, sets, auth, settings):
        assert not sets

    async def run(self, tell):
        pass


class TimedLink(Link):
    answered = 0.0
    """When the gateway last answered a report."""

    async def exchange(self, report, traceparent=""):
        delivery = await super().exchange(report, traceparent)
        self.answered = anyio.current_time()
        return delivery


class FakeNodes:
    def __init__(self, tasks):
        self.hosts, self.links = [], []
        self._tasks = tasks
        self._tracer = Tracer("agent")

    async def start(self, credentials):
        """Start a node for each, and return once all have reported."""
        for first in range(0, len(credentials), ARRIVALS_AT_ONCE):
            links = list(map(TimedLink, credentials[first : first + ARRIVALS_AT_ONCE]))
            for link in links:
                host, now = InMemoryHost(), partial(datetime.now, UTC)
                self._tasks.start_soon(link.keep_up)
                self._tasks.start_soon(
                    Agent(link.name, host, link, NoPins(), self._tracer, now).run
                )
                self.hosts.append(host)
            self.links += links
            await answered_since(links, 0)

    def touches(self):
        """For each host, how often it has been written to or rebooted."""
        return [host.writes + host.boots for host in self.hosts]


@contextlib.asynccontextmanager
async def fake_nodes():
    connect, handshakes = gateway_client._connect, anyio.Semaphore(HANDSHAKES_AT_ONCE)

    async def connect_in_turn(*arguments):
        async with handshakes:
            await connect(*arguments)

    with mock.patch.object(gateway_client, "_connect", connect_in_turn):
        async with anyio.create_task_group() as tasks:
            yield FakeNodes(tasks)
            tasks.cancel_scope.cancel()


async def answered_since(links, moment):
    for link in links:
        while link.answered <= moment:  # noqa: ASYNC110
            await anyio.sleep(POLL_SECONDS)


async def enrol(fleet, names):
    """Store what `trueup join` would, and give the credentials.

    The gateway takes joins one at a time, which for a large fleet is longer than the rollout.
    """
    state, nodes, identities, credentials = fleet.directory, [], [], []
    for name in names:
        key, worker = Key.new(), node(name)
        uid, entrance = uid_of(key.public), state.issuer.for_node(name, key.public)
        metadata = replace(worker.metadata, uid=uid, creation_timestamp=NOW)
        nodes.append(replace(worker, metadata=metadata))
        identities.append(Identity(name=uid, node=name, public_key=key.public))
        credentials.append(Credential(name=name, entrance=entrance, seed=key.seed))
    async with fleet.store() as store, anyio.create_task_group() as tasks:
        runtime = await tasks.start(
            Service("bench", (), (Node, Identity), (), for_users=True).run, store
        )
        await runtime.update(lambda _: map(Put, [*nodes, *identities]))
        tasks.cancel_scope.cancel()
    return credentials
