"""History: one small message for each attempt to write, oldest dropped first."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from datetime import datetime

import anyio
import msgspec
import nats.errors

from trueup.core.runtime.client import Client
from trueup.core.runtime.errors import Unavailable
from trueup.core.runtime.jetstream.stream import NANOSECONDS, POLL_SECONDS, Stream, token
from trueup.core.versions import newer
from trueup_schemas.history import Attempt

KEPT_ATTEMPTS = 100_000
KEPT_SECONDS = 7 * 24 * 3600
FIRST_WITH_ASYNC = (2, 12)


def _decode(data: bytes) -> Attempt:
    return newer.decode(data, Attempt)[0]


class StreamHistory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._stream = Stream(client, "TRUEUP_HISTORY")

    async def prepare(self, replicas: int) -> None:
        server = self._client.connected_server_version
        # Nothing waits for history, and syncing it to disk would only delay the records.
        unsynced = replicas == 1 and (server.major, server.minor) >= FIRST_WITH_ASYNC
        await self._stream.ensure(
            subjects=["history.>"],
            max_msgs=KEPT_ATTEMPTS,
            max_age=KEPT_SECONDS * NANOSECONDS,
            num_replicas=replicas,
            **({"persist_mode": "async"} if unsynced else {}),
        )

    async def add(self, attempt: Attempt) -> None:
        # Not acknowledged: a write must neither wait for its history nor fail with it.
        with suppress(nats.errors.Error):
            subject = f"history.{attempt.kind}.{token(attempt.key)}"
            await self._client.publish(subject, msgspec.json.encode(attempt))

    async def recent(
        self, kind: str = "", key: str = "", *, since: datetime | None = None
    ) -> Sequence[Attempt]:
        subjects = f"history.{token(kind) or '*'}.{token(key) or '*'}"
        attempts: list[Attempt] = []
        async with aclosing(self._stream.consume(subjects, after=0, since=since)) as batches:
            async for batch in batches:
                attempts.extend(_decode(message.data) for message in batch)
                if not batch or batch[-1].last:
                    break
        return attempts

    async def follow(self) -> AsyncGenerator[Sequence[Attempt], None]:
        seen = 0
        while True:
            try:
                async with aclosing(self._stream.consume("history.>", after=seen)) as batches:
                    async for batch in batches:
                        if batch:
                            seen = batch[-1].sequence
                            yield [_decode(message.data) for message in batch]
            except Unavailable:
                await anyio.sleep(POLL_SECONDS)
