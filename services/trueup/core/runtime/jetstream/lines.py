"""A log of numbered lines. A line's number is its sequence in the stream."""

from collections.abc import Sequence
from contextlib import aclosing
from urllib.parse import unquote

from trueup.core.runtime.client import Client
from trueup.core.runtime.errors import Conflict
from trueup.core.runtime.jetstream.stream import EXPECTED, Stream, token
from trueup.core.runtime.store import Line


class StreamLines:
    def __init__(self, client: Client, name: str, prefix: str) -> None:
        self.stream = Stream(client, name)
        self._prefix = prefix

    async def prepare(self, replicas: int, **limits: int) -> None:
        await self.stream.ensure(subjects=[f"{self._prefix}.>"], num_replicas=replicas, **limits)

    async def add(self, key: str, data: bytes, *, once: bool = False) -> int:
        subject = f"{self._prefix}.{token(key)}"
        try:
            return await self.stream.append(subject, data, {EXPECTED: "0"} if once else {})
        except Conflict:
            if first := await self.stream.last(subject):
                return first.sequence
            raise

    async def read(self, key: str = "", *, newest: int = 0) -> Sequence[Line]:
        after = max(0, (await self.stream.state())["last_seq"] - newest) if newest else 0
        found: list[Line] = []
        subjects = f"{self._prefix}.{token(key) or '*'}"
        async with aclosing(self.stream.consume(subjects, after=after)) as batches:
            async for batch in batches:
                found += (
                    Line(each.sequence, unquote(each.subject.partition(".")[2]), each.data)
                    for each in batch
                    if each.data
                )
                if not batch or batch[-1].last:
                    break
        return found

    async def restore(self, lines: Sequence[Line]) -> None:
        """Fill an empty log, so that each line has its number. Empty lines fill any gaps."""
        last = lines[0].number - 1 if lines else 0
        if last:
            await self.stream.purge("", through=last)
        for line in lines:
            while last + 1 < line.number:
                last = await self.add(line.key + "-gap", b"")
            last = await self.add(line.key, line.data)
