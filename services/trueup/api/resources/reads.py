"""The verbs get and list. Each sees every write that had finished when the request arrived."""

from collections.abc import AsyncGenerator

from trueup.api.cluster.kinds import Pod
from trueup.api.http import permissions
from trueup.api.http.errors import HttpError, not_found
from trueup.api.http.exchange import CHUNK_BYTES, Request, Response, as_json
from trueup.api.resources import pages, scale
from trueup.api.resources.presenter import Presenter
from trueup.api.resources.scopes import Scope
from trueup.api.resources.selection import Selection
from trueup.api.rules.access.reach import Reach
from trueup.core.domain.view import View
from trueup_schemas.core import Secret
from trueup_schemas.drains import DrainSetup


async def get(request: Request, scope: Scope) -> Response:
    presenter = Presenter(request, scope)
    await request.runtime.sync()
    served = request.shared.watch_cache[scope.kind].objects().get(scope.key)
    if served is None:
        raise not_found(scope.kind, scope.name)
    if scope.kind is Secret:
        view = request.runtime.cache
        permissions.check_own(request.caller, Reach(view), view.get(Secret, scope.key))
    if scope.subresource == "scale":
        return as_json(scale.of(served.manifest()))
    if not served.blob and len(served.data) < CHUNK_BYTES:
        return Response(await presenter.one(served))

    async def large() -> AsyncGenerator[bytes, None]:
        yield await presenter.one(served)

    return Response(presenter.chunked(large()))


async def listing(request: Request, scope: Scope) -> Response:
    presenter, selection = Presenter(request, scope), Selection.of(scope, request.query)
    await request.runtime.sync()
    if scope.kind is Pod and any(term.key == "spec.nodeName" for term in selection.fields):
        _check_nothing_to_drain(request.runtime.cache)
    page = await pages.page(request, scope, selection)
    return Response(presenter.chunked(presenter.many(page.objects, page.version, page.more)))


def _check_nothing_to_drain(view: View) -> None:
    """Refuse to list a node's pods if it may have some, or `kubectl drain` would report success."""
    if setup := view.get(DrainSetup, DrainSetup.NAME):
        remedy = "ask that cluster" if setup.method == "cluster" else "run those commands"
        # `kubectl describe node` passes over this code, and fails on any other.
        raise HttpError(
            403, f"trueup drains nodes through your {setup.method}, and sees no pods; {remedy}"
        )
