"""Real agents: the join, the link and the state machine. Only the host is made up.

The generator may be started with the release's code, in which the modules have other names.
"""

import asyncio
import gc
import json
import logging
import ssl
import sys
import time
import uuid
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import anyio
import uvloop

import trueup
from benchmarks.load_generator import wire
from trueup.agent.control import Host, Inspection
from trueup.agent.link import Link
from trueup_schemas.assignments import HostFacts

IS_RELEASE = not Path(trueup.__file__).with_name("core").exists()
if IS_RELEASE:
    from trueup.agent.machine import Agent
    from trueup.domain.changes import Changes
    from trueup.runtime.errors import Failure
    from trueup.runtime.tracing import Tracer
    from trueup.trust import joining
    from trueup.trust import line as gateway_client
    from trueup.trust.passes import Invitation
    from trueup.trust.passes import Pass as GatewayLogin

    _STATED = {}
else:
    from trueup.agent.loop import Agent
    from trueup.core.domain.failure import Failure
    from trueup.core.ignition.changes import Changes
    from trueup.core.protocol import gateway_client, joining
    from trueup.core.protocol.credentials import GatewayLogin, Invitation
    from trueup.core.runtime.tracing import Tracer
    from trueup.core.versions import capabilities

    _STATED = {"capabilities": capabilities.stated(self_contained=True)}

JOINS_AT_ONCE = 250
JOIN_SECONDS = 60
"""The default of `trueup join --timeout`."""
HANDSHAKES_AT_ONCE = 250
"""The nodes share one core. If all shook hands together, they would all time out together."""

POLL_SECONDS = 0.05


def boot_id(boots):
    return str(uuid.UUID(int=boots))


class InMemoryHost(Host):
    """Its disk is a dict, and it reboots in no time."""

    def __init__(self):
        self.boots = 0
        self.config = ""
        self.writes = 0
        self._kept = {}

    async def facts(self):
        return HostFacts(
            host="sandbox",
            boot_id=boot_id(self.boots),
            architecture="amd64",
            os_image="Debian GNU/Linux 13 (trixie)",
            kernel_version="6.12.48+deb13-amd64",
            agent_version="0.1.0",
            **_STATED,
        )

    async def load(self, name):
        return self._kept.get(name)

    async def save(self, name, data):
        self._kept[name] = data

    async def stage(self, goal, auth):
        return Changes()  # The agent adds what differs between the two specs.

    async def write(self, goal):
        self.config = goal.target.config
        self.writes += 1

    async def try_out(self, goal, deadline_seconds):
        await self.write(goal)

    async def reboot(self):
        self.boots += 1

    async def addresses(self):
        return ("192.0.2.1",)

    async def inspect(self):
        return Inspection()

    async def disturbed(self):
        await anyio.sleep_forever()


class NoPins:
    def want(self, sets, *_):
        assert not sets

    async def run(self, on_change):
        pass


class TimedLink(Link):
    answered = 0.0
    """When the gateway last answered a report, on the clock that all processes share."""

    async def exchange(self, report, traceparent=""):
        delivery = await super().exchange(report, traceparent)
        self.answered = time.monotonic()
        return delivery


async def answered_since(links, moment):
    for link in links:
        while link.answered <= moment:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)


class Crowd:
    def __init__(self, tasks):
        self._tasks, self._tracer = tasks, Tracer("agent")
        self._hosts, self._links = [], []

    async def join(self, token, names, folder):
        invitation, waiting, errors = Invitation.decode(token), iter(names), []

        async def join_in_turn():
            for name in waiting:
                own = Path(folder, name)
                try:
                    self._start(
                        await joining.join(own, invitation, name, seconds=JOIN_SECONDS), own
                    )
                except Failure as error:
                    errors.append(str(error))

        await asyncio.gather(*(join_in_turn() for _ in range(JOINS_AT_ONCE)))
        return errors

    async def hosts(self):
        return [(host.config, host.boots, host.writes) for host in self._hosts]

    async def answered_since(self, moment):
        await answered_since(self._links, moment)

    def _start(self, credential, folder):
        # With a folder, a link asks now and then for a newer credential. The release's never does.
        link = TimedLink(credential) if IS_RELEASE else TimedLink(credential, folder)
        host, now = InMemoryHost(), partial(datetime.now, UTC)
        self._tasks.start_soon(link.keep_up)
        self._tasks.start_soon(Agent(link.name, host, link, NoPins(), self._tracer, now).run)
        self._hosts.append(host)
        self._links.append(link)


def _connect_cheaply():
    """Have every node connect through `wire`, and share one TLS context."""
    connect, handshakes = gateway_client._connect, asyncio.Semaphore(HANDSHAKES_AT_ONCE)
    trusting = cache(lambda authority: ssl.create_default_context(cadata=authority))

    async def connect_in_turn(*arguments):
        async with handshakes:
            await connect(*arguments)

    setattr(gateway_client, "Client" if IS_RELEASE else "_Client", wire.Client)
    gateway_client._connect = connect_in_turn
    GatewayLogin.tls = lambda login: trusting(login.entrance.authority)


async def _serve():
    _connect_cheaply()
    async with anyio.create_task_group() as tasks:
        crowd = Crowd(tasks)
        while line := await asyncio.to_thread(sys.stdin.readline):
            method, *arguments = json.loads(line)
            print(json.dumps(await getattr(crowd, method)(*arguments)), flush=True)
        tasks.cancel_scope.cancel()


def main():
    # Each node would say that it has lost its connection.
    logging.disable(logging.WARNING)
    # A collection over every node's objects would stall them all, as no real fleet stalls.
    gc.set_threshold(50_000, 10**6, 10**6)
    uvloop.run(_serve())
