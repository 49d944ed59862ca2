"""The api service. A request passes through listening, application and router, in that order."""

import socket
import ssl
from collections.abc import Iterator, Sequence
from datetime import datetime

from trueup.api import listening, projections
from trueup.api.application import Application
from trueup.api.exchange import Authenticate, Route
from trueup.api.index import Index
from trueup.api.limits import Limits
from trueup.api.router import Router
from trueup.api.writes import born
from trueup.domain import admission, builtin
from trueup.domain.steps import Put
from trueup.domain.view import View
from trueup.runtime.runtime import Runtime
from trueup.runtime.service import Service
from trueup_schemas import catalog
from trueup_schemas.base import Record

DEFAULT_LIMITS = Limits()


def service(
    listener: socket.socket,
    tls: ssl.SSLContext,
    authenticate: Authenticate,
    *,
    routes: Sequence[Route] = (),
    reads: Sequence[type[Record]] = (),
    limits: Limits = DEFAULT_LIMITS,
) -> Service:
    """`reads` are the kinds that `authenticate` looks up."""

    async def serve(runtime: Runtime) -> None:
        await runtime.update(lambda view: _built_in(view, runtime.now()))
        index = Index(list(catalog.kinds().values()), runtime.cache, limits)
        application = Application(runtime, Router(index, authenticate, routes, limits), limits)
        with runtime.cache.listening(index.notice):
            await listening.serve(application, listener, tls, limits)

    for_routes = [kind for route in routes for kind in route.reads]
    return Service(
        "api",
        reads=(*projections.READS, *admission.READS, *reads, *for_routes),
        writes=projections.STORED,
        tasks=(serve,),
    )


def _built_in(view: View, now: datetime) -> Iterator[Put]:
    return (
        Put(born(each, now)) for each in builtin.RESOURCES if not view.get(type(each), each.key)
    )
