"""Blobs: numbered chunks under the digest.

A chunk's subject fixes its contents, so two writers of one blob cannot harm each other, as they
can in NATS's Object Store. Chunk 0 is written last and says how many there are.
"""

import re
from collections.abc import Mapping
from datetime import datetime

from trueup.core.domain import digests
from trueup.core.runtime.client import Client, header
from trueup.core.runtime.jetstream.stream import Stream

CHUNK_BYTES = 512 * 1024
_COUNT = "Trueup-Chunks"


class StreamBlobs:
    def __init__(self, client: Client, name: str, prefix: str) -> None:
        self.stream = Stream(client, name)
        self._prefix = prefix

    async def prepare(self, replicas: int, **limits: int) -> None:
        await self.stream.ensure(
            subjects=[f"{self._prefix}.>"], max_msgs_per_subject=1, num_replicas=replicas, **limits
        )

    async def put(self, data: bytes) -> str:
        digest = digests.of_bytes(data)
        starts = range(0, max(len(data), 1), CHUNK_BYTES)
        for index, start in reversed(list(enumerate(starts))):
            chunk = data[start : start + CHUNK_BYTES]
            await self.stream.append(
                f"{self._prefix}.{digest}.{index}", chunk, {_COUNT: str(len(starts))}
            )
        return digest

    async def get(self, digest: str) -> bytes | None:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            return None
        chunks: list[bytes] = []
        while chunk := await self.stream.last(f"{self._prefix}.{digest}.{len(chunks)}"):
            chunks.append(chunk.data)
            if len(chunks) == int(header(chunk.headers, _COUNT.encode())):
                data = b"".join(chunks)
                return data if digests.of_bytes(data) == digest else None
        return None

    async def stored(self) -> Mapping[str, datetime]:
        subjects = (await self.stream.state(f"{self._prefix}.>")).get("subjects") or ()
        found = {}
        for digest in sorted({subject.split(".")[1] for subject in subjects}):
            if newest := await self.stream.last(f"{self._prefix}.{digest}.*"):
                found[digest] = newest.time
        return found

    async def drop(self, digest: str, *, put_before: datetime) -> None:
        newest = await self.stream.last(f"{self._prefix}.{digest}.*")
        if newest and newest.time < put_before:
            await self.stream.purge(f"{self._prefix}.{digest}.*", through=newest.sequence)
