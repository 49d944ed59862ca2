"""Gates are asked before each grant, and anything but a recent yes is a no.

When nodes wait for nothing else, the ledger gets a question that names them. `rollout/asking.py`
puts it to the gates and stores their answer. The write to the ledger that gives those nodes their
slots also ends the question, so no yes is used twice.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from trueup.core.domain import digests
from trueup.core.domain.lookups import policies_for
from trueup.core.domain.view import View
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.fleet import Pool
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.gates import Gate, GateAnswer, GateQuestion
from trueup_schemas.ledger import Ledger
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool

YES_LASTS = timedelta(seconds=30)
"""How long a yes is valid. It is normally used at once, unless the rollout service is down."""


@dataclass(frozen=True)
class Inquiry:
    question: GateQuestion
    gates: tuple[tuple[str, Gate], ...]
    """Pairs of a policy's name and one of its gates."""

    @property
    def digest(self) -> str:
        return digests.of_values(self)


def inquiries(view: View) -> Mapping[str, Inquiry]:
    """The open questions, by pool."""
    ledger = view.get(Ledger, Ledger.NAME)
    return {
        name: Inquiry(progress.gate_question, gates_of(policies_for(view, pool)))
        for name, progress in (ledger.pools.items() if ledger else ())
        if progress.gate_question and (pool := view.get(MachineConfigPool, name))
    }


def gates_of(policies: Iterable[RolloutPolicy]) -> tuple[tuple[str, Gate], ...]:
    return tuple((policy.key, gate) for policy in policies for gate in policy.spec.gates)


def spare(pool: Pool, node: PoolNode) -> bool:
    """Whether the node may update without asking the gates.

    A gate may be closed because of the change, or of this node, so it must not block the fix.
    """
    return node.retiring or node.broken or pool.goes_back(node)


def let_through(pool: Pool, now: datetime) -> Collection[str]:
    """The nodes for which the gates have just said yes."""
    answer, question = _answer(pool), pool.progress.gate_question
    is_yes = answer and not answer.refusal and abs(now - answer.asked) <= YES_LASTS
    return frozenset(question.nodes) if is_yes and question else ()


def refusal(pool: Pool) -> Blocker | None:
    answer = _answer(pool)
    return (
        Blocker(Reason.GATE_CLOSED, answer.refusal, answer.asked)
        if answer and answer.refusal
        else None
    )


def blocker(pool: Pool) -> Blocker:
    """Why the nodes that were not let through wait."""
    question = pool.progress.gate_question
    since = question.since if question else None
    return refusal(pool) or Blocker(Reason.ASKING_GATES, "its gates are being asked", since)


def next_question(pool: Pool, nodes: tuple[str, ...], now: datetime) -> GateQuestion | None:
    """The question to ask about `nodes`, which wait only for the gates.

    The open question is kept if it has had no yes, and still names one of these nodes.
    """
    question = pool.progress.gate_question
    if question and not let_through(pool, now) and not {*question.nodes}.isdisjoint(nodes):
        return question
    return GateQuestion(nodes=nodes, since=now) if nodes else None


def _answer(pool: Pool) -> GateAnswer | None:
    answer, question = pool.gate_answer, pool.progress.gate_question
    if not (answer and question):
        return None
    return answer if answer.question == Inquiry(question, gates_of(pool.policies)).digest else None
