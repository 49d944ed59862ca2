"""The API's end of `trueup backup`."""

from trueup.api.exchange import Access, Request, Response, Route
from trueup.trust import backups
from trueup.trust.state import State


def route(state: State) -> Route:
    async def answer(request: Request) -> Response:
        request.runtime.log.warning("handing out a backup, with keys", user=request.caller.name)
        return Response(backups.pack(state, request.runtime.store), content_type="application/gzip")

    return Route("GET", backups.ROUTE, answer, access=Access.ADMIN)
