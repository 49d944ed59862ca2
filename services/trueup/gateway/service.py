"""The gateway service. The reports that it stores are read by rollout and drain."""

from dataclasses import replace
from functools import partial

from trueup.core.objects.mirrored import MANIFEST_KINDS
from trueup.core.runtime import bus
from trueup.core.runtime.controller import Controller
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service
from trueup.core.runtime.wakeup import Wakeup
from trueup.core.runtime.worker import Worker
from trueup.core.trust.service_keys import ServiceKeys
from trueup.gateway import revoker
from trueup.gateway.handlers import Handlers
from trueup.gateway.rules import deliveries, enrolment, flooding, node_logs
from trueup.gateway.server import Server
from trueup_schemas.assignments import Presence, Report
from trueup_schemas.core import Event
from trueup_schemas.enrolment import Identity, JoinToken, JoinTokenStatus, Revocation, Suspension
from trueup_schemas.node_logs import LogAnswer
from trueup_schemas.nodes import Node

BEAT_SECONDS = 10.0

WITHOUT_NATS = Service(
    "gateway",
    reads=(*deliveries.READS, *MANIFEST_KINDS),
    writes=(
        Node,
        Identity,
        Revocation,
        Suspension,
        JoinToken,
        JoinTokenStatus,
        Report,
        Presence,
        LogAnswer,
        Event,
    ),
    tasks=(
        Controller("revoke", enrolment.revoke, keys=("identities",)),
        Controller("forget", enrolment.forget_revocations, keys=("revocations",)),
        Controller("resume", flooding.end_suspension, keyed_by=(Suspension,)),
        Controller(
            "clear",
            enrolment.clear_node,
            keyed_by=(Node, Report, Presence),
            only_if=enrolment.is_gone,
        ),
        Controller("clear logs", node_logs.clear, keyed_by=(LogAnswer,)),
    ),
    opens_secrets=True,
    sharded=True,
)
"""The part that needs neither keys nor NATS. With `Handlers`, it is all that a simulation needs."""


def service(
    keys: ServiceKeys, servers: tuple[str, ...] = (), beat_seconds: float = BEAT_SECONDS
) -> Service:
    revoked_heard = Wakeup()
    issuer, revoking = keys.issuer, keys.revoking
    assert issuer and revoking
    nodes = bus.Connection(keys.bus(servers, issuer.account.credentials("gateway")), "gateway")

    async def answer_nodes(runtime: Runtime) -> None:
        async with nodes.open() as client:
            handlers = Handlers(runtime, beat_seconds)
            await Server(runtime, handlers, client, issuer, revoked_heard).run()

    token_rule = partial(enrolment.reconcile_token, issuer.for_token)
    system = keys.bus(servers, revoking.credentials)
    revoke = revoker.Revoker(system, revoking, issuer.account, revoked_heard)
    return replace(
        WITHOUT_NATS,
        tasks=(
            *WITHOUT_NATS.tasks,
            answer_nodes,
            Controller("token", token_rule, keyed_by=(JoinToken, JoinTokenStatus)),
            Worker("cut off", revoker.wanted, revoke),
        ),
        connections=(nodes,),
    )
