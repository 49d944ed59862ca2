"""Timelines and races, worked out from the store's history when they are asked for."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import anyio

from trueup.api.exchange import Access, Request, Response, Route, as_json
from trueup.api.rejections import Rejection
from trueup.domain import races, timeline
from trueup_schemas import catalog
from trueup_schemas.core import Secret
from trueup_schemas.history import Attempt
from trueup_schemas.timelines import RaceList, Timeline

LIMIT = 200
LARGEST = {"limit": 10_000, "sinceSeconds": 10**9}


def routes(jaeger: str = "") -> tuple[Route, ...]:
    """`jaeger` is where users reach Jaeger's pages, for links."""
    return (
        Route("GET", "/trueup/v1/races", partial(_races, jaeger), Access.READER),
        Route("GET", "/trueup/v1/timeline", partial(_timeline, jaeger), Access.READER),
    )


async def _races(jaeger: str, request: Request) -> Response:
    limit, harmless = _number(request, "limit") or LIMIT, request.query.get("all", "false")
    if harmless not in ("true", "false"):
        raise Rejection(400, "all must be true or false")
    find = partial(races.find, harmless=harmless == "true", jaeger=jaeger, limit=limit + 1)
    # In a thread, as a full history takes long enough to hold up other requests.
    found = await anyio.to_thread.run_sync(find, await _history(request))
    return as_json(RaceList(items=tuple(found[-limit:]), more=len(found) > limit))


async def _timeline(jaeger: str, request: Request) -> Response:
    limit = _number(request, "limit") or LIMIT
    kind, key = request.query.get("kind", ""), request.query.get("key", "")
    if (kind or key) and not (kind in catalog.kinds() and key):
        raise Rejection(400, "give a kind, such as MachineSet, with a key: NAME or NAMESPACE/NAME")
    if kind == Secret.__name__ and request.caller.access < Access.ADMIN:
        raise Rejection(403, "a read-only token does not see Secrets")
    history = await _history(request)
    return as_json(await anyio.to_thread.run_sync(_tell, history, kind, key, limit, jaeger))


def _tell(history: Sequence[Attempt], kind: str, key: str, limit: int, jaeger: str) -> Timeline:
    history, found = timeline.in_order(history), races.find(history, jaeger=jaeger)
    if kind:
        rivals = [
            each.rival.revision
            for each in found
            if (each.stale.kind, each.stale.key) == (kind, key)
        ]
        history = timeline.concerning(history, kind, key, rivals)
    writes = tuple(timeline.shown(each, jaeger) for each in history[-limit:])
    listed = {(each.kind, each.key, each.time) for each in writes}
    return Timeline(
        writes=writes,
        races=tuple(r for r in found if (r.stale.kind, r.stale.key, r.stale.time) in listed),
        more=len(history) > limit,
    )


async def _history(request: Request) -> Sequence[Attempt]:
    seconds = _number(request, "sinceSeconds")
    since = request.runtime.now() - timedelta(seconds=seconds) if seconds else None
    history = await request.runtime.store.history.recent(since=since)
    if request.caller.access < Access.ADMIN:
        return timeline.without(history, Secret.__name__)
    return history


def _number(request: Request, name: str) -> int:
    """0 if it is not given."""
    text = request.query.get(name)
    if text is None:
        return 0
    if not (text.isdecimal() and len(text) <= 10 and 0 < int(text) <= LARGEST[name]):
        raise Rejection(400, f"{name} must be a whole number from 1 to {LARGEST[name]}")
    return int(text)
