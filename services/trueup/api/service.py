"""The api service. A request passes through listening, application and router, in that order."""

import socket
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trueup.api.http import listening
from trueup.api.http.application import Application
from trueup.api.http.exchange import Authenticate, Investigate, Route
from trueup.api.http.limits import Limits
from trueup.api.http.router import Router
from trueup.api.http.sharing import Shared
from trueup.api.resources import projections
from trueup.api.routes import node_logs
from trueup.api.rules import dependents
from trueup.api.rules.access import reach
from trueup.api.rules.admission import checks
from trueup.core.domain import builtin
from trueup.core.domain.steps import Put
from trueup.core.domain.view import View
from trueup.core.runtime.controller import Controller
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service
from trueup_schemas.access import ApiToken
from trueup_schemas.base import Record
from trueup_schemas.drains import DrainSetup
from trueup_schemas.enrolment import KeysInUse
from trueup_schemas.history import Transaction
from trueup_schemas.node_logs import LogQuery
from trueup_schemas.owners import KnownOwner

DEFAULT_LIMITS = Limits()

SERVICE = Service(
    "api",
    reads=(*projections.READS, *checks.READS, *reach.READS, DrainSetup),
    writes=(*projections.STORED, KnownOwner, ApiToken, KeysInUse, LogQuery, Transaction),
    tasks=(),
    for_users=True,
)


def service(
    listener: socket.socket,
    tls: ssl.SSLContext,
    authenticate: Authenticate,
    *,
    investigate: Investigate | None = None,
    routes: Sequence[Route] = (),
    reads: Sequence[type[Record]] = (),
    limits: Limits = DEFAULT_LIMITS,
) -> Service:
    """`reads` are the kinds that `authenticate` looks up."""

    async def serve(runtime: Runtime) -> None:
        await runtime.update(_built_in)
        shared = Shared(runtime, limits)
        application = Application(runtime, Router(authenticate, investigate, routes), shared)
        with runtime.cache.listening(shared.watch_cache.notice):
            await listening.serve(application, listener, tls, limits)

    for_routes = [kind for route in routes for kind in route.reads]
    return replace(
        SERVICE,
        reads=(*SERVICE.reads, *reads, *for_routes),
        tasks=(
            serve,
            Controller("collect", dependents.collect, keys=("all",), background=True),
            Controller("expire", node_logs.expire, keyed_by=(LogQuery,)),
        ),
    )


def _built_in(view: View) -> Iterator[Put]:
    return (
        Put(default) for default in builtin.RESOURCES if not view.get(type(default), default.key)
    )
