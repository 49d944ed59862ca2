import ssl

import click

from trueup.api import build_logs, explanations, history, ignition, plans
from trueup.api.dashboard import feed, pages
from trueup.api.exchange import Access, Caller
from trueup.api.service import service
from trueup.cli.wiring import Plane, _backup
from trueup.runtime.runtime import Runtime
from trueup.runtime.service import Service


@click.option("--jaeger-url", default="", help="Where users reach Jaeger, for links to traces.")
def build(plane: Plane, jaeger_url: str) -> Service:
    """Serve the HTTPS API."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(plane.state.certificate, plane.state.key)
    users = plane.state.users

    def authenticate(_: Runtime, token: str) -> Caller | None:
        user = users.check(token)
        return (
            Caller(user.name, Access.READER if user.read_only else Access.ADMIN) if user else None
        )

    routes = [
        plans.ROUTE,
        _backup.route(plane.state),
        *history.routes(jaeger_url),
        build_logs.ROUTE,
        ignition.ROUTE,
        explanations.ROUTE,
        feed.route(authenticate),
        *pages.routes(),
    ]
    return service(plane.listener(), tls, authenticate, routes=routes)
