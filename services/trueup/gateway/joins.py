"""Enrols the nodes that are waiting to join, all in one batch.

Joins that share a token would otherwise race to count its uses, or wait for each other's writes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import anyio

from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Step
from trueup.core.domain.view import View
from trueup.core.runtime.runtime import Runtime
from trueup.gateway.rules.enrolment import Batch
from trueup_schemas.messages import Join


@dataclass
class _Request:
    token_key: str
    join: Join
    generation: int
    decided: bool = False
    refusal: Failure | None = None


class Joins:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._waiting: list[_Request] = []
        self._turn = anyio.Lock(fast_acquire=True)

    async def enrol(self, token_key: str, join: Join, generation: int) -> None:
        """Whichever request gets its turn first enrols the others too."""
        request = _Request(token_key, join, generation)
        self._waiting.append(request)
        async with self._turn:
            if not request.decided:
                await self._enrol_waiting()
        if request.refusal:
            raise request.refusal

    async def _enrol_waiting(self) -> None:
        runtime, requests, self._waiting = self._runtime, self._waiting, []
        try:
            await runtime.sync()
            with runtime.tracer.span("enrol", parent=""):
                await runtime.update(partial(self._decide, requests))
        except BaseException as error:
            cause = str(error) if isinstance(error, Failure) else "see the gateway's log"
            for request in requests:
                request.refusal = Failure(cause)
            raise
        finally:
            for request in requests:
                request.decided = True

    def _decide(self, requests: Iterable[_Request], view: View) -> Iterable[Step]:
        batch = Batch(view, self._runtime.now())
        for request in requests:
            try:
                batch.add(request.token_key, request.join, request.generation)
                request.refusal = None
            except Failure as refusal:
                request.refusal = refusal
        return batch.steps()
