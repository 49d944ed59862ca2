"""Stands in for the API's HTTP side. It judges and stores a change with the production code."""

from collections import deque
from collections.abc import Callable

import anyio

from trueup.api.rules.admission import checks
from trueup.api.rules.changes.proposal import Proposal
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Step
from trueup.core.domain.view import View
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service
from trueup.core.runtime.wakeup import Wakeup
from trueup.simulator.checks.safety import OPERATOR
from trueup_schemas.configs import MachineConfig
from trueup_schemas.history import Transaction

Request = Callable[[Proposal], None]


class FakeApi:
    """Any copy of the service takes the next request. One that it dies on is not sent again."""

    def __init__(self) -> None:
        self._requests: deque[Request] = deque()
        self._sent = Wakeup()

    def send(self, request: Request) -> None:
        self._requests.append(request)
        self._sent.notify()

    def service(self) -> Service:
        return Service(
            "api", checks.READS, (MachineConfig, Transaction), (self._serve,), for_users=True
        )

    async def _serve(self, runtime: Runtime) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                await self._sent.until(lambda: self._requests)
                tasks.start_soon(_answer, runtime, self._requests.popleft())
                await anyio.lowlevel.checkpoint()


async def _answer(runtime: Runtime, request: Request) -> None:
    def steps(view: View) -> list[Step]:
        request(proposal := Proposal(view, runtime.now()))
        proposal.admit()
        return proposal.steps()

    try:
        with runtime.tracer.span("apply", parent=""):
            await runtime.update(steps, writer=OPERATOR)
    except Failure as error:
        runtime.log.failure("a request failed", error)
