"""nats-py's client, with fast paths for receiving the store's messages and for requests to it.

nats-py would give each message a queue, a task switch and a dictionary of headers, and each request
a random inbox and a `wait_for`.
"""

import asyncio
import itertools
from collections.abc import Callable, Mapping

import nats.aio.client
import nats.errors
from nats.aio.subscription import Subscription

NO_RESPONDERS = b"NATS/1.0 503"

Receive = Callable[[bytes, bytes, bytes, bytes], None]
"""Takes a message's subject, reply subject, header block and data. It must not raise."""


class Client(nats.aio.client.Client):
    def __init__(self) -> None:
        super().__init__()
        self._receivers: dict[int, Receive] = {}
        self._answers: dict[bytes, asyncio.Future[bytes]] = {}
        self._numbers = itertools.count()
        self._answers_inbox = ""

    async def listen(self, subject: str, receive: Receive) -> Subscription:
        """Call `receive` as each message is read. Undo it with `stop_listening`."""
        # No message can come before `subscribe` has had to wait, and by then it has its id.
        self._receivers[self._sid + 1] = receive
        return await self.subscribe(subject)

    async def stop_listening(self, subscription: Subscription) -> None:
        try:
            await subscription.unsubscribe()
        finally:
            self._receivers.pop(subscription._id, None)

    async def ask(
        self, subject: str, data: bytes, headers: Mapping[str, str], seconds: float
    ) -> bytes:
        """Like `request`, and with the same errors, but it returns only the answer's data."""
        if not self._answers_inbox:
            self._answers_inbox = self.new_inbox()
            await self.listen(f"{self._answers_inbox}.*", self._take_answer)
        loop, inbox = asyncio.get_running_loop(), f"{self._answers_inbox}.{next(self._numbers)}"
        answer: asyncio.Future[bytes] = loop.create_future()
        self._answers[key := inbox.encode()] = answer
        timer = loop.call_later(seconds, _fail, answer, nats.errors.TimeoutError)
        try:
            await self.publish(subject, data, inbox, dict(headers) or None)
            return await answer
        finally:
            timer.cancel()
            del self._answers[key]

    def _take_answer(self, subject: bytes, _reply: bytes, headers: bytes, data: bytes) -> None:
        if (answer := self._answers.get(subject)) is None or answer.done():
            return
        if headers.startswith(NO_RESPONDERS):
            answer.set_exception(nats.errors.NoRespondersError())
        else:
            answer.set_result(data)

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if receive := self._receivers.get(sid):
            receive(subject, reply, headers or b"", data)
        else:
            await super()._process_msg(sid, subject, reply, data, headers)


def header(block: bytes, name: bytes) -> bytes:
    """One value from a message's header block, or nothing if it has no such header."""
    return block.partition(b"\r\n%s:" % name)[2].partition(b"\r\n")[0].strip()


def _fail(answer: asyncio.Future[bytes], error: type[Exception]) -> None:
    if not answer.done():
        answer.set_exception(error())
