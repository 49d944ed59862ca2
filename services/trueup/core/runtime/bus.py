"""The connection to NATS."""

import contextlib
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import anyio
from nats.aio.client import RawCredentials

from trueup.core.domain.failure import Failure
from trueup.core.runtime.client import Client
from trueup.core.runtime.logs import Log
from trueup.core.runtime.wakeup import Wakeup

RECONNECT_SECONDS = 0.25
PING_SECONDS = 5
"""A dead connection is noticed after two pings go unanswered."""
CHECK_SECONDS = 1

log = Log("bus")


@dataclass(frozen=True)
class BusAddress:
    servers: tuple[str, ...]
    credentials: str = field(default="", repr=False)
    """The text of a .creds file."""
    authority: str = ""
    """The CA certificate to trust. With it, the connection uses TLS."""
    inbox: str = "_INBOX"


@contextlib.asynccontextmanager
async def connect(address: BusAddress, name: str) -> AsyncIterator[Client]:
    """Wait until NATS accepts a connection, logging why it does not. Reconnects are unlimited."""
    last_error = ""

    async def on_error(error: Exception) -> None:
        nonlocal last_error
        if repr(error) != last_error:
            last_error = repr(error)
            log.warning("cannot use NATS; retrying", client=name, cause=str(error) or last_error)

    async def on_reconnect() -> None:
        nonlocal last_error
        last_error = ""
        log.info("reconnected to NATS", client=name)

    client = Client()
    try:
        await client.connect(
            list(address.servers),
            name=name,
            user_credentials=RawCredentials(address.credentials) if address.credentials else None,
            tls=ssl.create_default_context(cadata=address.authority) if address.authority else None,
            inbox_prefix=address.inbox,
            max_reconnect_attempts=-1,
            reconnect_time_wait=RECONNECT_SECONDS,  # type: ignore[arg-type]
            ping_interval=PING_SECONDS,
            error_cb=on_error,
            reconnected_cb=on_reconnect,
        )
        yield client
    finally:
        # A client that is between connections fails in many ways as it closes.
        with anyio.move_on_after(2, shield=True), contextlib.suppress(Exception):
            await client.close()


class Connection:
    """A connection that a service needs besides the store's. One of its tasks holds it open."""

    def __init__(self, address: BusAddress, name: str) -> None:
        self._address, self._name = address, name
        self._client: Client | None = None
        self._opened = Wakeup()

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Client]:
        async with connect(self._address, self._name) as client:
            self._client = client
            self._opened.notify()
            try:
                yield client
            finally:
                self._client = None

    async def opened(self) -> None:
        await self._opened.until(lambda: self._client)

    def is_up(self) -> bool:
        return self._client is not None and self._client.is_connected


async def guard(client: Client) -> None:
    """Fail if the client stops reconnecting. Only a restart brings back its subscriptions."""
    while not (cause := _given_up(client)):  # noqa: ASYNC110
        await anyio.sleep(CHECK_SECONDS)
    raise Failure(f"the connection to NATS has ended for good ({cause}); start this again")


def _given_up(client: Client) -> str:
    """Why the client stopped reconnecting, if it did. nats-py does not always call `closed_cb`."""
    if client.is_closed:  # As after most errors that the server sends.
        return str(client.last_error or "closed")
    # This attribute is private. If nats-py renames it, that must not stop every service.
    retrying = getattr(client, "_reconnection_task", None)
    if retrying and retrying.done() and not client.is_connected:  # As after a PermissionError.
        return str("cancelled" if retrying.cancelled() else retrying.exception())
    return ""
