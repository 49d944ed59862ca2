"""A node's connection to the gateway. It does not reconnect; its owner opens a new one."""

import asyncio
import base64
import contextlib
import secrets
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import msgspec
import nats.errors
from msgspec.structs import replace
from nats.aio.client import PING_PROTO, Client
from nats.aio.msg import Msg

from trueup.core.domain.failure import Failure
from trueup.core.protocol.credentials import GatewayLogin
from trueup.core.trust import subjects
from trueup.core.trust.subjects import Verb
from trueup.core.versions import newer
from trueup_schemas.base import Struct
from trueup_schemas.messages import Answer, Chunk, Delivered, Joined, Overtaken, Received, Refusal

CONNECT_SECONDS = 15
PONG_SECONDS = 20
_NEVER = 10**9

_ANSWERS: Any = Joined | Delivered | Overtaken | Chunk | Received | Refusal


class Unanswered(Failure):
    """The gateway is out of reach or busy. It is worth asking again."""


class GatewayRefused(Failure):
    """The gateway refused the request, and would refuse it again."""


class Unauthorized(GatewayRefused):
    """NATS itself does not accept the credential."""


class _Client(Client):
    async def _send_ping(self, future: asyncio.Future[Any] | None = None) -> None:
        """Send a ping in one packet with the message before it, so that NATS reads only once."""
        self._pongs.append(future or asyncio.Future())
        await self._send_command(PING_PROTO)
        await self._flush_pending()


class GatewayClient:
    def __init__(self, client: Client, caller: str) -> None:
        self._client = client
        self._caller = caller
        self._requests: set[anyio.CancelScope] = set()
        self.closed = anyio.Event()

    async def ask(self, verb: Verb, request: Struct, seconds: float) -> Answer:
        data = msgspec.json.encode(request)
        if len(data) > self._client.max_payload - 1024:
            raise GatewayRefused(f"{len(data)} bytes is more than the gateway takes at once")
        with anyio.CancelScope() as scope:
            self._requests.add(scope)
            try:
                reply = await self._client.request(
                    subjects.request_subject(self._caller, verb), data, seconds
                )
            except nats.errors.NoRespondersError:
                raise Unanswered("NATS is up, but no gateway is running") from None
            except nats.errors.Error as error:
                raise Unanswered(f"the gateway did not answer ({error})") from None
            finally:
                self._requests.discard(scope)
                await self._check_closed()
            return _answer(reply.data)
        raise Unanswered("the connection to NATS was lost")

    async def tell(self, verb: Verb, data: bytes) -> None:
        with contextlib.suppress(nats.errors.Error):
            await self._client.publish(subjects.request_subject(self._caller, verb), data)
        await self._check_closed()

    async def beat(self, data: bytes) -> None:
        """Send a heartbeat and a ping. If NATS does not answer, count the connection as closed."""
        await self.tell(Verb.BEAT, data)
        try:
            await self._client.flush(PONG_SECONDS)
        except (nats.errors.Error, OSError):
            await self._on_closed()

    async def on_notify(self, notified: Callable[[], None]) -> None:
        async def receive(_: Msg) -> None:
            notified()

        with contextlib.suppress(nats.errors.Error):
            await self._client.subscribe(subjects.notify_subject(self._caller), cb=receive)

    async def _check_closed(self) -> None:
        """nats-py does not call `closed_cb` if the connection breaks while it has data to send."""
        if self._client.is_closed:
            await self._on_closed()

    async def _on_closed(self) -> None:
        self.closed.set()
        for scope in self._requests:
            scope.cancel()


def _answer(data: bytes) -> Answer:
    answer: Answer
    try:
        answer, unknown = newer.decode(data, _ANSWERS)
    except msgspec.DecodeError:
        raise Unanswered("the gateway's answer cannot be read; is it a newer release?") from None
    if isinstance(answer, Refusal):
        raise (GatewayRefused if answer.final else Unanswered)(answer.message)
    return _needing(answer, unknown) if unknown and isinstance(answer, Delivered) else answer


def _needing(answer: Delivered, unknown: tuple[str, ...]) -> Delivered:
    """Add a delivery's unknown fields to its needs, so that the agent refuses it and names them."""
    delivery, assignment = answer.delivery, answer.delivery.assignment
    if assignment is None:
        return answer
    paths = [path.removeprefix("delivery.") for path in unknown if path.startswith("delivery.")]
    assignment = replace(assignment, needs=(*assignment.needs, *paths))
    return replace(answer, delivery=replace(delivery, assignment=assignment))


@contextlib.asynccontextmanager
async def connect_to_gateway(login: GatewayLogin, caller: str) -> AsyncIterator[GatewayClient]:
    """Connect to the first server that answers. Each is tried once, in random order."""
    servers = list(login.entrance.servers)
    secrets.SystemRandom().shuffle(servers)
    for server in servers:
        client = _Client()
        gateway = GatewayClient(client, caller)
        try:
            try:
                await _connect(client, gateway, server, login, caller)
            except Unanswered:
                if server == servers[-1]:
                    raise
                continue
            yield gateway
            return
        finally:
            # A client that never connected fails in many ways as it closes.
            with anyio.move_on_after(1, shield=True), contextlib.suppress(Exception):
                await client.close()
            _stop_listeners(client)


def _stop_listeners(client: Client) -> None:
    """End the subscriptions' tasks, which a broken connection leaves. There is no public way."""
    with contextlib.suppress(AttributeError):
        for subscription in client._subs.values():
            subscription._stop_processing()


async def _connect(
    client: Client, gateway: GatewayClient, server: str, login: GatewayLogin, caller: str
) -> None:
    causes: deque[Exception] = deque(maxlen=1)

    async def note(error: Exception) -> None:
        causes.append(error)

    try:
        await client.connect(
            server,
            tls=login.tls(),
            user_jwt_cb=login.entrance.jwt.encode,
            signature_cb=lambda nonce: base64.b64encode(login.key.sign(nonce.encode())),
            inbox_prefix=subjects.inbox(caller),
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=CONNECT_SECONDS,
            ping_interval=_NEVER,  # `beat` sends the pings.
            error_cb=note,
            closed_cb=gateway._on_closed,
        )
    except ssl.SSLCertVerificationError as error:
        raise Unanswered(f"{server} is not this fleet's server: {error.verify_message}") from None
    except (nats.errors.Error, OSError, EOFError) as error:
        if "authorization violation" in str(error).lower():
            raise Unauthorized(f"{server} does not accept this credential") from None
        cause = causes[0] if causes else error
        raise Unanswered(f"cannot reach {server}: {str(cause) or 'timed out'}") from None
