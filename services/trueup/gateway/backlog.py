"""The requests that wait for the gateway's workers. No node can take more than its share."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

import anyio
from nats.aio.msg import Msg

from trueup.core.trust import subjects
from trueup.core.trust.subjects import Verb
from trueup.gateway.rules import flooding

WAITING_BYTES = 64 * 2**20


class Backlog:
    """A queue with one place for each node. A newer request replaces the one that is waiting.

    A node's requests are answered one at a time, with a delay between them if it asks too often.
    """

    def __init__(self) -> None:
        self.pace = flooding.Allowance(*flooding.PACE)
        self._waiting: dict[str, Msg] = {}
        self._busy: set[str] = set()
        """The places whose request is being answered, or that are resting."""
        self._turns: deque[str] = deque()
        self._bytes = 0
        self._count = anyio.Semaphore(0)

    def add(self, request: Msg) -> None:
        caller = subjects.caller_at(request.subject)
        # NATS does not check where a reply is asked for, and it could be another node's inbox.
        if (
            not request.reply.startswith(f"{subjects.inbox(caller)}.")
            or self._bytes > WAITING_BYTES
        ):
            return
        # Many machines may share one token.
        place = request.reply if _is_join(request) else caller
        if earlier := self._waiting.get(place):
            self._bytes -= len(earlier.data)
        elif place not in self._busy:
            self._give_turn(place)
        self._waiting[place] = request
        self._bytes += len(request.data)

    @contextlib.asynccontextmanager
    async def next(self) -> AsyncIterator[Msg]:
        await self._count.acquire()
        place = self._turns.popleft()
        request = self._waiting.pop(place)
        self._bytes -= len(request.data)
        self._busy.add(place)
        yield request
        now = anyio.current_time()
        if not _is_join(request) and (rest := self.pace.spend(place, len(request.data), now)):
            asyncio.get_running_loop().call_later(rest, self._free, place)
        else:
            self._free(place)

    def _free(self, place: str) -> None:
        self._busy.remove(place)
        if place in self._waiting:
            self._give_turn(place)

    def _give_turn(self, place: str) -> None:
        self._turns.append(place)
        self._count.release()


def _is_join(request: Msg) -> bool:
    return request.subject.endswith(Verb.JOIN)
