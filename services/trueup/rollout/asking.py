"""Puts each pool's open question to its gates, again and again until the question ends."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import anyio

from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Put
from trueup.core.domain.view import View
from trueup.core.domain.wording import clauses
from trueup.core.runtime.runtime import Runtime
from trueup.rollout.rules.gates import Inquiry
from trueup_schemas.gates import Gate, GateAnswer

ANSWER_SECONDS = 10
AGAIN_SECONDS = 5

Ask = Callable[[Gate], Awaitable[None]]
"""Returns if the gate says yes. For a no, it raises `Failure` with words like `answered 503`."""


async def run(ask: Ask, runtime: Runtime, pool_name: str, inquiry: Inquiry) -> None:
    while True:
        asked = runtime.now()
        async with anyio.create_task_group() as tasks:
            answers = [tasks.start_soon(_refusal, ask, *gate) for gate in inquiry.gates]
        refusal = clauses([answer.return_value for answer in answers if answer.return_value])
        answer = GateAnswer(name=pool_name, question=inquiry.digest, asked=asked, refusal=refusal)
        await runtime.update(partial(_store, answer))
        await anyio.sleep(AGAIN_SECONDS)


async def _refusal(ask: Ask, policy_name: str, gate: Gate) -> str:
    # A query string may hold a token, and the message is shown to everyone.
    subject = f"the gate {gate.url.partition('?')[0]} of RolloutPolicy {policy_name}"
    try:
        with anyio.fail_after(ANSWER_SECONDS):
            await ask(gate)
    except TimeoutError:
        return f"{subject} did not answer in {ANSWER_SECONDS} s"
    except Failure as failure:
        return f"{subject} {failure}"
    return ""


def _store(answer: GateAnswer, view: View) -> Iterator[Put]:
    """Store the answer. A repeated refusal is skipped, so that it keeps its original time."""
    old = view.get(GateAnswer, answer.name)
    repeated = old and (old.question, old.refusal) == (answer.question, answer.refusal)
    if not (repeated and answer.refusal):
        yield Put(answer)
