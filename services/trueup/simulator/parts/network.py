"""Stands in for NATS between nodes and gateways. It can delay or lose any message."""

import asyncio
import base64
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeVar

import anyio
import nkeys

from trueup.core.domain.failure import Failure
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service
from trueup.core.runtime.wakeup import Dirty
from trueup.core.trust.keys import Key, Role, uid_of
from trueup.gateway.handlers import Handlers
from trueup.gateway.notifier import notify_nodes
from trueup.gateway.rules.enrolment import Forbidden
from trueup.gateway.service import BEAT_SECONDS, WITHOUT_NATS
from trueup.simulator.checks.expected import KEY_VALUES
from trueup.simulator.parts.hosts import FakeHost
from trueup.simulator.world import Fault, World
from trueup_schemas.assignments import Delivery, Report
from trueup_schemas.messages import Delivered, Exchange, Fetch, Join
from trueup_schemas.node_logs import LogAnswer
from trueup_schemas.nodes import Node

T = TypeVar("T")

ANSWER_SECONDS = 3
TRIES = 4


@dataclass
class Network:
    world: World
    gateways: dict[Handlers, dict[asyncio.Task[None], None]] = field(default_factory=dict)
    """Each running gateway, with the requests that it is answering."""
    links: dict[str, "FakeLink"] = field(default_factory=dict)

    def gateway(self) -> Service:
        return replace(WITHOUT_NATS, tasks=(*WITHOUT_NATS.tasks, self._answer_nodes))

    def send(self, host: FakeHost, arrive: Callable[[], object]) -> None:
        world = self.world
        if host.cut_off or world.injects(Fault.LOST_MESSAGE, host.name):
            host.met_fault = True
            return
        late = world.injects(Fault.LATE_MESSAGE, host.name)
        world.loop.call_later(world.delay() if late else world.latency(), arrive)

    def notify(self, name: str) -> None:
        if link := self.links.get(name):
            self.send(link.host, link.news.mark)

    async def _answer_nodes(self, runtime: Runtime) -> None:
        gateway, loop = Handlers(runtime, BEAT_SECONDS), self.world.loop

        async def notify(node: Node) -> None:
            self.notify(node.key)

        def own_beat() -> None:
            if gateway in self.gateways:
                gateway.monitor.own_beat(loop.time())
                loop.call_later(BEAT_SECONDS, own_beat)

        self.gateways[gateway] = {}
        own_beat()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(gateway.monitor.run)
                tasks.start_soon(notify_nodes, runtime, notify)
        finally:
            for request in self.gateways.pop(gateway):
                request.cancel()


class FakeLink:
    """A `ControlPlane`, for one agent process. It follows the protocol of `agent/link.py`."""

    def __init__(self, network: Network, host: FakeHost) -> None:
        self.host = host
        self._network, self._world = network, network.world
        self._join, self._uid = _credential(host.name, host.token, host.rejoins)
        self._revision, self._mark = 0, ""
        self._agent = f"started at {self._world.loop.time()}"
        self.news = Dirty()

    def __enter__(self) -> "FakeLink":
        self._network.links[self.host.name] = self
        self._world.loop.call_later(BEAT_SECONDS, self._beat)
        return self

    def __exit__(self, *_: object) -> None:
        del self._network.links[self.host.name]

    async def join(self) -> None:
        await self._ask(lambda gateway: gateway.join(self.host.token, self._join))

    async def exchange(self, report: Report, traceparent: str) -> Delivery:
        self.host.observer.on_report(self.host, report)
        for _ in range(TRIES):
            request = Exchange(
                report=report, replaces=self._revision, traceparent=traceparent, agent=self._agent
            )
            self.news.clear()
            answer = await self._ask(lambda gateway, it=request: gateway.exchange(self._uid, it))  # type: ignore[misc]
            self._revision = answer.revision
            if isinstance(answer, Delivered):
                self._mark = answer.mark
                self.host.observer.on_delivery(self.host, answer.delivery)
                return answer.delivery
        raise Failure("another agent is reporting under this name")

    async def fetch(self, digest: str, secret: str = "") -> bytes:
        request = Fetch(secret=secret, digest=digest)
        try:
            data: bytes = (await self._ask(lambda gateway: gateway.fetch(self._uid, request))).data
        except Failure:
            # The Secret may have changed since the node's target was rendered.
            self.host.met_fault |= bool(secret)
            raise
        if not secret and any(base64.b64encode(it.encode()) in data for it in KEY_VALUES):
            self._world.broke("contained", f"the config of {self.host.name} holds a Secret's value")
        self._world.tally["Secrets fetched"] += bool(secret)
        return data

    async def send_log(self, answer: LogAnswer) -> None:
        await self._ask(lambda gateway: gateway.log(self._uid, answer))

    async def changed(self) -> None:
        await self.news.take()

    async def probe(self) -> None:
        if self.host.cut_off:
            raise Failure("no route to the control plane")

    def _beat(self) -> None:
        if self._network.links.get(self.host.name) is self:
            self._network.send(self.host, self._beat_arrives)
            self._world.loop.call_later(BEAT_SECONDS, self._beat)

    def _beat_arrives(self) -> None:
        for gateway in self._network.gateways:
            try:
                if gateway.beat(self._uid, f"{self._mark} {self._agent}"):
                    self._network.notify(self.host.name)
            except Forbidden:
                continue

    async def _ask(self, question: Callable[[Handlers], Awaitable[T]]) -> T:
        network, world = self._network, self._world
        answer: asyncio.Future[Any] = world.loop.create_future()

        def settle(outcome: T | Failure) -> None:
            if not answer.done():
                answer.set_result(outcome)

        async def serve(gateway: Handlers) -> None:
            outcome: T | Failure
            try:
                outcome = await question(gateway)
            except Failure as refusal:
                outcome = Failure(str(refusal))
            except Exception as error:
                world.broke("no-fault", f"the gateway raised {error!r}")
                return
            finally:
                network.gateways.get(gateway, {}).pop(asyncio.current_task(), None)  # type: ignore[arg-type]
            network.send(self.host, lambda: settle(outcome))

        def arrive() -> None:
            if network.gateways:
                gateway = world.rng.choice(list(network.gateways))
                network.gateways[gateway][world.loop.create_task(serve(gateway))] = None

        def give_up() -> None:
            self.host.met_fault = True
            settle(Failure("the gateway did not answer"))

        network.send(self.host, arrive)
        timer = world.loop.call_later(ANSWER_SECONDS, give_up)
        try:
            outcome: T | Failure = await answer
        finally:
            timer.cancel()
        if isinstance(outcome, Failure):
            raise outcome
        return outcome


async def enrol(network: Network, host: FakeHost) -> None:
    while True:
        try:
            return await FakeLink(network, host).join()
        except Failure:
            await anyio.sleep(ANSWER_SECONDS)


@lru_cache(maxsize=64)
def _credential(name: str, token: str, serial: int) -> tuple[Join, str]:
    """A request to join, and the uid that it leads to."""
    secret = hashlib.sha256(f"{name} {serial}".encode()).digest()
    key = Key(nkeys.encode_seed(secret, Role.USER).decode())
    join = Join(name=name, public_key=key.public, proof=key.sign(token.encode()))
    return join, uid_of(key.public)
