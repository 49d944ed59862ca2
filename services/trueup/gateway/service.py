"""The gateway service. Its reports go on to rollout and drain."""

from dataclasses import replace
from functools import partial

from trueup.gateway import deliveries, enrolment, revoker
from trueup.gateway.desk import Desk
from trueup.gateway.switchboard import Switchboard
from trueup.runtime import bus
from trueup.runtime.controller import Controller
from trueup.runtime.runtime import Runtime
from trueup.runtime.service import Service
from trueup.runtime.wakeup import Wakeup
from trueup.runtime.worker import Worker
from trueup.trust.state import State
from trueup_schemas.assignments import Presence, Report
from trueup_schemas.core import Event
from trueup_schemas.enrolment import Identity, JoinToken, JoinTokenStatus, Revocation
from trueup_schemas.nodes import Node

BEAT_SECONDS = 10.0

CLEARING = Service(
    "gateway",
    reads=deliveries.READS,
    writes=(Node, Identity, Revocation, JoinToken, JoinTokenStatus, Report, Presence, Event),
    tasks=(
        Controller("revoke", enrolment.revoke, keyed_by=(Identity,)),
        Controller("forget", enrolment.forget_revocations, keys=("revocations",)),
        Controller("clear", enrolment.clear_node, keyed_by=(Report, Presence)),
    ),
)
"""The part that needs neither keys nor NATS. With a `Desk`, it is all that a simulation needs."""


def service(
    state: State, servers: tuple[str, ...] = (), beat_seconds: float = BEAT_SECONDS
) -> Service:
    strangers = Wakeup()
    nodes = bus.Connection(state.bus("nodes", servers), "gateway")

    async def answer_nodes(runtime: Runtime) -> None:
        async with nodes.open() as client:
            desk = Desk(runtime, beat_seconds)
            await Switchboard(runtime, desk, client, state.accounts, strangers).run()

    keep_token = partial(enrolment.keep_token, state.entrance)
    cut_off = revoker.Revoker(state.bus("system", servers), state.accounts, strangers)
    return replace(
        CLEARING,
        tasks=(
            *CLEARING.tasks,
            answer_nodes,
            Controller("token", keep_token, keyed_by=(JoinToken, JoinTokenStatus)),
            Worker("cut off", revoker.wanted, cut_off),
        ),
        connections=(nodes,),
    )
