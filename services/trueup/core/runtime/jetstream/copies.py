"""How the copies of a service find each other: they send greetings, and store nothing."""

import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress

import anyio
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from trueup.core.domain.shards import Shard
from trueup.core.runtime.errors import Unavailable
from trueup.core.runtime.wakeup import Dirty

GREETING_SECONDS = 1
GREETINGS_MISSED = 5
"""A copy that misses this many has died or hung, and the others take over its work."""

_LEAVING = b"-"


def subject(service: str) -> str:
    return f"copies.{service}"


class _Roll:
    """The copies that are present. Time is counted in this copy's own greetings, as they come back.

    So while this copy is busy or cut off, it does not count any other copy as dead.
    """

    def __init__(self) -> None:
        self.me = secrets.token_hex(8).encode()
        self.changed = Dirty()
        self._missed = {self.me: 0}

    @property
    def shard(self) -> Shard:
        return Shard(sorted(self._missed).index(self.me), len(self._missed))

    async def hear(self, greeting: Msg) -> None:
        copy, before = greeting.data, self._missed.keys() | ()
        if copy == self.me:
            missed = ((it, count + 1) for it, count in self._missed.items())
            self._missed = {it: count for it, count in missed if count <= GREETINGS_MISSED}
        if copy.startswith(_LEAVING):
            self._missed.pop(copy.removeprefix(_LEAVING), None)
        else:
            self._missed[copy] = 0
        self._missed[self.me] = 0
        if self._missed.keys() != before:
            self.changed.mark()


async def shards(client: Client, service: str) -> AsyncGenerator[Shard, None]:
    roll, shard = _Roll(), None

    async def say(data: bytes) -> None:
        with suppress(nats.errors.Error):
            await client.publish(subject(service), data)

    try:
        subscription = await client.subscribe(subject(service), cb=roll.hear)
    except nats.errors.Error as error:
        raise Unavailable(f"lost the connection to NATS: {error}") from None
    try:
        while True:
            if roll.shard != shard:
                yield (shard := roll.shard)
            if client.is_connected:  # Greetings that piled up would all come back at once.
                await say(roll.me)
            with anyio.move_on_after(GREETING_SECONDS):
                await roll.changed.take()
    finally:
        with anyio.move_on_after(1, shield=True), suppress(nats.errors.Error):
            await subscription.unsubscribe()
            await say(_LEAVING + roll.me)
