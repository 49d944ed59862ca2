"""The agent's client for the control plane: one connection to the gateway, which it keeps open.

A notification from the gateway may be lost without harm. A reconnection counts as one, and every
heartbeat names the node's last delivery, so the gateway can tell when the node has missed one.
"""

import contextlib
import random
import secrets
import time
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from trueup.core.domain import digests
from trueup.core.domain.failure import Failure
from trueup.core.protocol import gateway_client, joining, renewal
from trueup.core.protocol.credentials import Credential
from trueup.core.protocol.gateway_client import GatewayClient, Unanswered
from trueup.core.runtime import backoff
from trueup.core.runtime.logs import Log
from trueup.core.runtime.wakeup import Dirty, Wakeup
from trueup.core.trust.keys import uid_of
from trueup.core.trust.subjects import Verb
from trueup_schemas.assignments import Delivery, Report
from trueup_schemas.base import Struct
from trueup_schemas.messages import Answer, Chunk, Delivered, Exchange, Fetch, Overtaken
from trueup_schemas.node_logs import LogAnswer

ANSWER_SECONDS = (3.0, 30.0)
"""The range of a request's timeout. It starts short, in case a gateway died with the request, and
grows if the gateways turn out to be busy."""
CONNECTION_SECONDS = 5
"""How long a request waits for there to be a connection."""
STEADY_SECONDS = 1
"""A connection that lasts this long resets the backoff."""
TRIES = 4
"""How often a report is sent if the gateway answers that another report has overtaken it."""
RENEWAL_BEATS = 30
"""A node asks for a newer credential when it connects, and then after this many heartbeats."""
TICKS_IN_A_BEAT = 200

log = Log("link")


def pause(beats: float, beat_seconds: float, now: float) -> float:
    """The seconds to wait for about this many heartbeats, and never for longer.

    The wait ends on a tick of the wall clock. Nodes that share a tick then beat together, and the
    gateway wakes once for them all. Waking costs it more than a heartbeat does.
    """
    seconds = beats * beat_seconds * random.uniform(0.8, 1)
    return seconds - (now + seconds) % (beat_seconds / TICKS_IN_A_BEAT)


class Link:
    """Implements `ControlPlane` over NATS. Given a folder, it renews the credential there."""

    def __init__(
        self, credential: Credential, folder: Path | None = None, servers: tuple[str, ...] = ()
    ) -> None:
        self.name = credential.name
        self._credential, self._folder, self._servers = credential, folder, servers
        self._uid = uid_of(credential.key.public)
        self._client: GatewayClient | None = None
        self._last_error = "not connected yet"
        self._notified = Dirty()
        self._changed = Wakeup()
        self._timeout = ANSWER_SECONDS[0]
        self._exchanging, self._sending_log = anyio.Lock(), anyio.Lock()
        self._revision = 0
        self._mark = ""
        self._process = secrets.token_hex(4)
        self._agent = ""
        """This ID lets the gateway tell this agent from one on a clone of its machine."""
        self._beat_seconds = 10.0

    @property
    def connected(self) -> bool:
        return self._client is not None

    async def exchange(self, report: Report, traceparent: str = "") -> Delivery:
        self._agent = f"agent {self._process} on boot {report.facts.boot_id}"
        async with self._exchanging:
            for _ in range(TRIES):
                request = Exchange(
                    report=report,
                    replaces=self._revision,
                    traceparent=traceparent,
                    agent=self._agent,
                )
                answer = await self._ask(Verb.EXCHANGE, request)
                assert isinstance(answer, Delivered | Overtaken)
                self._revision = answer.revision
                if isinstance(answer, Delivered):
                    self._mark = answer.mark
                    if self._beat_seconds != answer.beat_seconds:
                        self._beat_seconds = answer.beat_seconds
                        self._changed.notify()
                    return answer.delivery
        raise Unanswered(f"another agent is reporting as {self.name}; was this disk cloned?")

    async def fetch(self, digest: str, secret: str = "") -> bytes:
        blob = bytearray()
        while True:
            chunk = await self._ask(
                Verb.FETCH, Fetch(digest=digest, offset=len(blob), secret=secret)
            )
            assert isinstance(chunk, Chunk)
            blob += chunk.data
            if not chunk.data or len(blob) >= chunk.size:
                break
        if not secret and digests.of_bytes(bytes(blob)) != digest:
            raise Unanswered("the config was damaged on its way")
        return bytes(blob)

    async def send_log(self, answer: LogAnswer) -> None:
        # The gateway queues one request of each kind for a node, and drops the one before.
        async with self._sending_log:
            await self._ask(Verb.LOG, answer)

    async def changed(self) -> None:
        await self._notified.take()

    async def probe(self) -> None:
        async with self._connect():
            return

    async def keep_up(self) -> None:
        failures = 0
        while True:
            began, held = anyio.current_time(), self._credential
            try:
                async with self._connect() as client:
                    await self._use(client)
                if self._credential is held:
                    self._set_error("the connection to NATS was lost")
                failures = 0 if anyio.current_time() - began > STEADY_SECONDS else failures
            except gateway_client.Unauthorized as error:
                self._set_error(
                    f"{error}; if its Node was deleted, or it has missed a rotation of the keys, "
                    "run `trueup join` again"
                )
            except Unanswered as error:
                self._set_error(str(error))
            failures += 1
            # The jitter matters, as the whole fleet may have lost its connections at once.
            await anyio.sleep(backoff.delay(failures) * random.uniform(0.5, 1))

    def _connect(self) -> contextlib.AbstractAsyncContextManager[GatewayClient]:
        return gateway_client.connect_to_gateway(self._credential.at(self._servers), self._uid)

    async def _use(self, client: GatewayClient) -> None:
        """Return once the connection is lost, or there is a new credential to connect with."""
        await client.on_notify(self._notified.mark)
        self._client = client
        self._notified.mark()
        self._changed.notify()
        log.info("connected", node=self.name)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._send_heartbeats, client, tasks)
                if self._folder:
                    tasks.start_soon(self._renew, client, self._folder, tasks.cancel_scope)
                await client.closed.wait()
                tasks.cancel_scope.cancel()
        finally:
            self._client, self._last_error = None, ""

    async def _send_heartbeats(self, client: GatewayClient, tasks: TaskGroup) -> None:
        # After a reconnection a beat may be overdue, and only beats reach every gateway.
        if not self._mark:
            await self._sleep_for_beats(1)
        while True:
            tasks.start_soon(client.beat, f"{self._mark} {self._agent}".encode())
            await self._sleep_for_beats(1)

    async def _renew(self, client: GatewayClient, folder: Path, use: anyio.CancelScope) -> None:
        held, failures = self._credential, 0
        while True:
            try:
                self._credential = await renewal.renew(client, folder, held, self._servers)
            except Unanswered:
                failures += 1
                await anyio.sleep(backoff.delay(failures))
                continue
            except (Failure, OSError) as error:
                log.warning("cannot renew the credential", node=self.name, cause=str(error))
            if self._credential is not held:
                use.cancel()
            await self._sleep_for_beats(RENEWAL_BEATS)

    async def _sleep_for_beats(self, beats: int) -> None:
        """Wake early if the gateway sets a shorter time between beats."""
        seconds = self._beat_seconds
        with anyio.move_on_after(pause(beats, seconds, time.time())):
            while seconds <= self._beat_seconds:
                await self._changed.wait()

    async def _ask(self, verb: Verb, request: Struct) -> Answer:
        with anyio.move_on_after(CONNECTION_SECONDS):
            await self._changed.until(lambda: self._client)
        if self._client is None:
            raise Unanswered(self._last_error)
        if verb is Verb.EXCHANGE:
            self._notified.clear()
        began = anyio.current_time()
        try:
            return await self._client.ask(verb, request, self._timeout)
        finally:
            least, most = ANSWER_SECONDS
            self._timeout = min(max(least, 3 * (anyio.current_time() - began)), most)

    def _set_error(self, error: str) -> None:
        if error != self._last_error:
            log.warning("cannot reach the control plane", node=self.name, cause=error)
        self._last_error = error


@contextlib.asynccontextmanager
async def connect(folder: Path, servers: tuple[str, ...] = ()) -> AsyncIterator[Link]:
    """Yield a link at once, whether or not the control plane is in reach."""
    credential = await run_sync(joining.credential, folder)
    if credential is None:
        raise Failure(f"{folder} holds no credential; enrol this host with `trueup join`")
    link = Link(credential, folder, servers)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(link.keep_up)
        yield link
        tasks.cancel_scope.cancel()
