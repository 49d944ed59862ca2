import os
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import click

from trueup.api.changes import history
from trueup.api.changes import routes as changes
from trueup.api.dashboard import feed, pages
from trueup.api.http.certificates import Certificates
from trueup.api.http.exchange import Access, Request, Response, Route
from trueup.api.identity.callers import Callers
from trueup.api.routes import agent_builds, build_logs, explanations, ignition, node_logs, timelines
from trueup.api.service import SERVICE, service
from trueup.cli import options
from trueup.cli.wiring import ServiceContext
from trueup.core.backup import archive
from trueup.core.runtime import store_gc
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service
from trueup.core.trust import rotation

_LOCAL_COLLECTOR = re.compile(r"(?:https?://)?(localhost|127\.0\.0\.1|\[::1\]):431[78](/.*)?")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def declared() -> tuple[Service, ...]:
    return SERVICE, store_gc.SERVICE


def local_jaeger() -> str:
    """Guess the URL of Jaeger's UI, if traces go to a standard OTLP port on this machine."""
    names = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    found = _LOCAL_COLLECTOR.fullmatch(next(filter(None, map(os.environ.get, names)), ""))
    return f"http://{found[1]}:16686" if found else ""


@click.option("--jaeger-url", default="", help="Where users reach Jaeger, for links to traces.")
@click.option(
    "--keep-changes",
    metavar="AGE",
    help="How long `trueup history` keeps a change. The store remembers this, and starts at 400d.",
)
@click.option(
    "--tls-cert",
    type=_FILE,
    help="A certificate chain in PEM, for the names that the fleet's own certificate lacks.",
)
@click.option(
    "--tls-key",
    type=_FILE,
    help="The private key for --tls-cert. Both files are reloaded when they change.",
)
def build(
    context: ServiceContext,
    jaeger_url: str,
    keep_changes: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
) -> tuple[Service, ...]:
    """Serve the HTTPS API, and prune old records."""
    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("give both --tls-cert and --tls-key, or neither")
    supplied = (tls_cert, tls_key) if tls_cert and tls_key else None
    tls = Certificates((context.state.certificate, context.state.key), supplied)
    callers = Callers(context.state.users)

    async def backup(request: Request) -> Response:
        known = request.number("format") or 1  # The first release's command does not say.
        request.runtime.log.warning("handing out a backup, with keys", user=request.caller.name)
        packed = archive.pack(context.state, request.runtime.store, known=known)
        return Response(packed, content_type="application/gzip")

    keys = context.state.keys

    async def note_restart(runtime: Runtime) -> None:
        await runtime.update(lambda view: rotation.note_restart(keys, view, runtime.now()))

    jaeger = jaeger_url or (local_jaeger() if context.dev else "")
    routes = [
        *changes.routes(context.state.plan_key),
        *history.routes(jaeger),
        Route("GET", archive.ROUTE, backup, access=Access.ADMIN),
        *timelines.routes(jaeger),
        build_logs.ROUTE,
        node_logs.route(callers.authenticate),
        *ignition.ROUTES,
        *agent_builds.ROUTES,
        explanations.ROUTE,
        *callers.routes(),
        feed.route(callers.authenticate),
        *pages.routes(),
    ]
    api = service(
        context.listener(),
        tls.context,
        callers.authenticate,
        investigate=callers.investigate,
        routes=routes,
    )
    api = replace(api, tasks=(*api.tasks, *callers.tasks(), tls.keep_current, note_restart))
    if keep_changes is None:
        return api, store_gc.SERVICE
    age = options.duration(keep_changes, "--keep-changes")
    if not timedelta(hours=1) <= age <= timedelta(days=36500):
        raise click.BadParameter("give from 1h to 36500d", param_hint="--keep-changes")

    async def keep(_: Runtime) -> None:
        await JetStreamStore(context.client).keep_changes_for(age)

    return replace(api, tasks=(*api.tasks, keep)), store_gc.SERVICE
