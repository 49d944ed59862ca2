"""Authenticates and authorises a request, and chooses the handler that answers it."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from trueup.api.cluster.kinds import WORKLOADS
from trueup.api.cluster.reviews import REVIEWS, Review
from trueup.api.discovery import groups, openapi, openapi_v2
from trueup.api.http import permissions
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import (
    ANONYMOUS,
    JSON,
    Access,
    Authenticate,
    Investigate,
    Request,
    Response,
    Route,
    as_json,
)
from trueup.api.resources import deletes, reads, scopes, watches, writes
from trueup.api.resources.scopes import Scope

Answer = Callable[[Request], Awaitable[Response]]

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete", "GET": "get"}
_UNKNOWN_TOKEN = "the bearer token is missing or not valid; check your kubeconfig"
_OK = Response(b"ok", content_type="text/plain")


class Router:
    def __init__(
        self, authenticate: Authenticate, investigate: Investigate | None, routes: Sequence[Route]
    ) -> None:
        self._authenticate, self._investigate = authenticate, investigate
        self._routes = (*_PROBES, *routes)
        self._handlers: dict[str, Callable[..., Awaitable[Response]]] = {
            "get": reads.get,
            "list": reads.listing,
            "watch": partial(watches.watch, authenticate),
            "create": writes.create,
            "update": writes.update,
            "patch": writes.patch,
            "delete": deletes.delete,
            "deletecollection": deletes.delete_collection,
        }
        self._documents = groups.documents()

    async def route(self, request: Request) -> tuple[str, Answer]:
        """Return the request's name for metrics, and its handler. The body is not read yet."""
        if not request.path.startswith("/api"):
            for route in self._routes:
                hit = route.method == request.method and route.pattern.fullmatch(request.path)
                if hit:
                    request.params = hit.groupdict()
                    await self._identify(request, required=route.access > Access.ANYONE)
                    if why := permissions.lacks(request.caller, route.access):
                        raise HttpError(403, why)
                    return f"{route.method} {route.path}", route.answer
        await self._identify(request, required=True)
        path = request.path.rstrip("/")
        if request.method == "GET" and (path in self._documents or path.startswith("/openapi/")):
            return "discover", partial(self._document, path)
        if request.method == "POST" and (review := REVIEWS.get(path)):
            return f"create {review.kind}", partial(self._review, review)
        scope = scopes.resolve(path)
        # Permission is checked before the method, so a 403 comes before a 405. The body may say
        # whether a write is a dry run, so it counts as one here and `writes.is_dry_run` checks it.
        asked = _verb(request, scope) if request.method == "GET" else "update"
        if why := permissions.refusal(request.caller, asked, scope.kind.api.plural, dry_run=True):
            raise HttpError(403, why)
        verb = _verb(request, scope)
        return f"{verb} {scope.kind.__name__}", partial(self._handlers[verb], scope=scope)

    async def _identify(self, request: Request, *, required: bool) -> None:
        if "impersonate-user" in request.headers:
            raise HttpError(403, permissions.NO_IMPERSONATION)
        token, why = request.token, ""
        caller = self._authenticate(request.runtime, token) if token else None
        if caller is None and token and required:
            await request.runtime.sync()  # The token may have been created a moment ago.
            why = await self._investigate(request.runtime, token) if self._investigate else ""
            caller = self._authenticate(request.runtime, token)
        if caller is None and required:
            raise HttpError(401, f"the bearer token is not valid: {why}" if why else _UNKNOWN_TOKEN)
        request.caller = caller or ANONYMOUS

    async def _review(self, review: Review, request: Request) -> Response:
        asked = writes.manifest_in(request)
        return as_json(review.answer(request, asked, self._access_at), 201)

    def _access_at(self, method: str, path: str) -> Access:
        for route in self._routes:
            if route.method == method and route.pattern.fullmatch(path):
                return route.access
        return Access.ANYONE if method == "GET" else Access.ADMIN

    async def _document(self, path: str, request: Request) -> Response:
        if path == "/openapi/v2":
            if request.headers.get("accept", "").startswith(JSON):
                return Response(openapi_v2.as_json())
            return Response(openapi_v2.as_protobuf(), content_type=openapi_v2.PROTOBUF)
        if document := self._documents.get(path) or openapi.documents().get(path):
            return as_json(document)
        raise HttpError(404, f"trueup serves nothing at {path[:200]}")


def _verb(request: Request, scope: Scope) -> str:
    api, verb = scope.kind.api, _VERBS.get(request.method)
    if verb == "get":
        return "watch" if request.flag("watch") else "get" if scope.name else "list"
    if verb is None:
        raise HttpError(405, f"trueup does not take {request.method} requests")
    if scope.subresource == "status":
        raise HttpError(405, f"only trueup writes {api.plural}/status")
    if scope.kind in WORKLOADS:
        raise HttpError(405, f"trueup runs no {api.plural}; send this to a Kubernetes cluster")
    if "update" not in groups.verbs(scope.kind):
        raise HttpError(405, f"{api.plural} are read-only, as trueup derives them")
    if verb == "delete" and not scope.name:
        verb = "deletecollection"
        if verb not in groups.verbs(scope.kind):
            raise HttpError(405, f"{api.plural} have no deletecollection; delete them by name")
    of_collection = verb in ("create", "deletecollection")
    misplaced = of_collection == bool(scope.name) or (api.namespaced and not scope.namespace)
    if misplaced or (verb == "delete" and scope.subresource):
        raise HttpError(405, f"{request.method} is not allowed at {request.path[:200]}")
    return verb


async def _alive(request: Request) -> Response:
    return _OK


async def _ready(request: Request) -> Response:
    await request.runtime.sync()
    return _OK


_PROBES = (
    Route("GET", "/healthz", _alive, Access.ANYONE),
    Route("GET", "/livez", _alive, Access.ANYONE),
    Route("GET", "/readyz", _ready, Access.ANYONE),
)
