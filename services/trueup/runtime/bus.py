"""The connection to NATS."""

import contextlib
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import anyio
from nats.aio.client import Client

from trueup.runtime.errors import Failure
from trueup.runtime.logs import Log

RECONNECT_SECONDS = 0.25
PING_SECONDS = 5
"""With the two pings that may go unanswered, this is how soon a dead link is noticed."""
LOOK_SECONDS = 1

log = Log("bus")


@dataclass(frozen=True)
class BusAddress:
    servers: tuple[str, ...]
    credentials: Path | None = None
    authority: Path | None = None
    """The CA certificate to trust. With it, the connection uses TLS."""


@contextlib.asynccontextmanager
async def connect(address: BusAddress, name: str) -> AsyncIterator[Client]:
    """Wait for NATS, saying why it is out of reach, and reconnect for ever after."""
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
            user_credentials=str(address.credentials) if address.credentials else None,
            tls=ssl.create_default_context(cafile=address.authority) if address.authority else None,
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


async def guard(client: Client) -> None:
    """Fail if the client gives up, as it does after most errors that the server sends.

    Its subscriptions are gone by then, so only a new start mends it. Its callback is not relied
    on, as it is skipped when the connection breaks with something still to send.
    """
    while not client.is_closed:  # noqa: ASYNC110
        await anyio.sleep(LOOK_SECONDS)
    raise Failure(f"NATS closed the connection for good ({client.last_error}); start this again")
