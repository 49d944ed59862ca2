"""One stream, used through JetStream's own request API.

nats-py's helpers are not used: its key-value wrapper drops headers, its watchers deliver nothing
for 20 seconds after a restart, and they leave consumers behind on the server.
"""

import base64
import contextlib
from collections.abc import AsyncGenerator, Iterable, Mapping
from datetime import datetime
from urllib.parse import quote

import anyio
import msgspec
import nats.errors

from trueup.core.runtime.client import NO_RESPONDERS, Client
from trueup.core.runtime.errors import Conflict, TooLarge, Unavailable
from trueup.core.runtime.wakeup import Wakeup
from trueup_schemas.base import Json

NANOSECONDS = 10**9
REQUEST_SECONDS = 10
POLL_SECONDS = 1
"""The server answers each poll within this time, so a longer wait means a lost consumer."""
POLL_MESSAGES = 512
POLL_BYTES = 24 * 2**20
"""This is more than the largest message, and less than the server buffers for one client."""
FIRST_POLL_RETRIES, FIRST_POLL_GAP_SECONDS = 40, 0.05
"""If no server answers the first poll of a new consumer, it is retried this often."""
HEADER_ALLOWANCE = 256
"""NATS counts headers towards its limit, and closes the connection of a client that is over it."""
EXPECTED = "Nats-Expected-Last-Subject-Sequence"

_REMEDY = "if this lasts, check that NATS is up and its disk is not full"
_WRONG_SEQUENCE = (10071, 10164)
_NOT_FOUND = (10037, 10059)


class Missing(Unavailable):
    """There is no such stream or message."""


class Message(msgspec.Struct, frozen=True, gc=False):
    subject: str
    sequence: int
    headers: bytes
    """The block as it was sent. Read it with `client.header`."""
    data: bytes
    last: bool = False
    """Whether the stream had nothing more when this was sent."""


class Stored(Message, frozen=True, kw_only=True):
    time: datetime


def token(text: str) -> str:
    """Escape any text so that it is one token of a subject."""
    return quote(text, safe="").replace(".", "%2E")


class Stream:
    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._name = name

    async def ensure(self, **config: object) -> None:
        """Create the stream. One that exists keeps the settings that its operator gave it."""
        try:
            await self.state()
        except Missing:
            await self._call("STREAM.CREATE", {"name": self._name, "storage": "file", **config})

    async def configure(self, **config: object) -> None:
        present = (await self._call("STREAM.INFO", {}))["config"]
        if present | config != present:
            await self._call("STREAM.UPDATE", present | config)

    async def state(self, subjects: str = "") -> Json:
        answer = await self._call("STREAM.INFO", {"subjects_filter": subjects} if subjects else {})
        state: Json = answer["state"]
        return state

    async def append(self, subject: str, data: bytes, headers: Mapping[str, str]) -> int:
        size = len(data) + sum(len(value.encode()) for value in headers.values()) + HEADER_ALLOWANCE
        if size > self._client.max_payload:
            raise TooLarge(f"{size} bytes is over the store's limit of {self._client.max_payload}")
        return int((await self._request(subject, data, headers))["seq"])

    async def last(self, subject: str) -> Stored | None:
        try:
            found = (await self._call("STREAM.MSG.GET", {"last_by_subj": subject}))["message"]
        except Missing:
            return None
        return Stored(
            subject,
            found["seq"],
            base64.b64decode(found.get("hdrs", "")),
            base64.b64decode(found.get("data", "")),
            time=datetime.fromisoformat(found["time"]),
        )

    async def purge(self, subject: str, *, through: int) -> None:
        await self._call("STREAM.PURGE", {"filter": subject, "seq": through + 1})

    async def trim(self, most_bytes: int) -> None:
        """Drop the oldest messages, a hundredth at a time, until the rest fit."""
        while (state := await self.state())["bytes"] > most_bytes:
            await self.purge("", through=state["first_seq"] + state["messages"] // 100)

    async def consume(
        self, subjects: str, *, after: int, since: datetime | None = None
    ) -> AsyncGenerator[list[Message], None]:
        """Yield batches in order, or an empty one when idle. A lost message raises Unavailable."""
        start: Json = {"deliver_policy": "by_start_sequence", "opt_start_seq": after + 1}
        if since:
            start = {"deliver_policy": "by_start_time", "opt_start_time": since}
        config = {
            **start,
            "filter_subject": subjects,
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": 10 * POLL_SECONDS * NANOSECONDS,
        }
        created = await self._call("CONSUMER.CREATE", {"stream_name": self._name, "config": config})
        consumer = _Consumer(self._client, f"{self._name}.{created['name']}")
        try:
            await consumer.open()
            if not created["num_pending"]:
                yield []
            while True:
                yield await consumer.next()
        except nats.errors.Error as error:
            raise Unavailable(f"lost the connection to NATS: {error}") from None
        finally:
            with anyio.move_on_after(1, shield=True), contextlib.suppress(nats.errors.Error):
                await consumer.close()

    async def _call(self, verb: str, body: Json) -> Json:
        data = msgspec.json.encode(body) if body else b""
        return await self._request(f"$JS.API.{verb}.{self._name}", data, {})

    async def _request(self, subject: str, data: bytes, headers: Mapping[str, str]) -> Json:
        try:
            reply = await self._client.ask(subject, data, headers, REQUEST_SECONDS)
        except nats.errors.NoRespondersError:
            raise Unavailable(f"NATS has no JetStream ready to answer; {_REMEDY}") from None
        except nats.errors.Error as error:
            raise Unavailable(f"the store did not answer ({error}); {_REMEDY}") from None
        answer: Json = msgspec.json.decode(reply)
        if (refusal := answer.get("error")) is None:
            return answer
        if refusal.get("err_code") in _WRONG_SEQUENCE:
            raise Conflict(refusal["description"])
        kind = Missing if refusal.get("err_code") in _NOT_FOUND else Unavailable
        raise kind(f"the store refused: {refusal['description']}")


_Received = tuple[bytes, bytes, bytes, bytes]
"""A subject, a reply subject, headers and data."""


class _Consumer:
    """Keeps one poll open, so that a message is sent as soon as it is stored."""

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._name = name
        self._inbox = client.new_inbox()
        self._arrived: list[_Received] = []
        self._received = Wakeup()
        self._delivered = 0
        self._outstanding = 0
        self._retries = FIRST_POLL_RETRIES

    async def open(self) -> None:
        self._subscription = await self._client.listen(self._inbox, self._receive)

    async def close(self) -> None:
        await self._client.stop_listening(self._subscription)
        await self._client.publish(f"$JS.API.CONSUMER.DELETE.{self._name}")

    async def next(self) -> list[Message]:
        arrived = await self._poll()
        # In a cluster, a poll can arrive before this server learns which one holds the consumer.
        while self._retries and arrived[0][2].startswith(NO_RESPONDERS):
            self._retries, self._outstanding = self._retries - 1, 0
            await anyio.sleep(FIRST_POLL_GAP_SECONDS)
            arrived = await self._poll()
        self._retries = 0
        return list(self._parse(arrived))

    async def _poll(self) -> list[_Received]:
        if self._outstanding <= 0:
            poll = {
                "batch": POLL_MESSAGES,
                "max_bytes": POLL_BYTES,
                "expires": POLL_SECONDS * NANOSECONDS,
            }
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._name}"
            await self._client.publish(subject, msgspec.json.encode(poll), reply=self._inbox)
            self._outstanding = POLL_MESSAGES
        if not await self._received.within(2.5 * POLL_SECONDS, lambda: self._arrived):
            raise Unavailable("the store stopped answering a watch")
        arrived, self._arrived = self._arrived, []
        return arrived

    def _receive(self, subject: bytes, reply: bytes, headers: bytes, data: bytes) -> None:
        self._arrived.append((subject, reply, headers, data))
        self._received.notify()

    def _parse(self, arrived: Iterable[_Received]) -> Iterable[Message]:
        for subject, reply, headers, data in arrived:
            if not reply:
                self._take_status(headers.partition(b"\r\n")[0].decode().partition(" ")[2])
                continue
            sequence, delivered, pending = _position(reply)
            self._delivered += 1
            self._outstanding -= 1
            if delivered != self._delivered:
                raise Unavailable("a message from the store was lost on its way")
            yield Message(subject.decode(), sequence, headers, data, not pending)

    def _take_status(self, status: str) -> None:
        if status.endswith("Batch Completed"):
            return  # Newer servers send this after a full batch; a new poll may be open.
        if not status.startswith("408") and "MaxBytes" not in status:
            raise Unavailable(f"the store ended a watch: {status}")
        self._outstanding = 0


def _position(reply: bytes) -> tuple[int, int, int]:
    """A message's place in the stream and in the consumer, and how many more there are.

    They are in the subject that it would be acknowledged on, which has a short and a long form.
    """
    tokens = reply.split(b".")
    sequence, delivered, _, pending = tokens[5:9] if len(tokens) == 9 else tokens[7:11]
    return int(sequence), int(delivered), int(pending)
