"""Timelines and races, worked out from the store's history when they are asked for."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial

import anyio

from trueup.api.http import queries
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Request, Response, Route, as_json
from trueup.races.rules import detection, timeline
from trueup_schemas import catalog
from trueup_schemas.core import Secret
from trueup_schemas.history import Attempt
from trueup_schemas.timelines import Race, RaceList, Timeline, Write

LIMIT = 200

_Object = tuple[str, str]
"""A kind and a key."""


def routes(jaeger: str = "") -> tuple[Route, ...]:
    """`jaeger` is where users reach Jaeger's pages, for links."""
    return (
        Route("GET", "/trueup/v1/races", partial(_races, jaeger), Access.READER),
        Route("GET", "/trueup/v1/timeline", partial(_timeline, jaeger), Access.READER),
    )


async def _races(jaeger: str, request: Request) -> Response:
    limit, harmless = queries.positive(request, "limit") or LIMIT, request.query.get("all", "false")
    if harmless not in ("true", "false"):
        raise HttpError(400, "all must be true or false")
    about, history = queries.about(request), await _history(request)

    def find() -> list[Race]:
        among = timeline.concerning(timeline.in_order(history), *about) if about else None
        every = harmless == "true"
        return detection.find(history, harmless=every, jaeger=jaeger, among=among, limit=limit + 1)

    # This runs in a thread, as a full history takes long enough to hold up other requests.
    found = await anyio.to_thread.run_sync(find)
    return as_json(RaceList(items=tuple(found[-limit:]), more=len(found) > limit))


async def _timeline(jaeger: str, request: Request) -> Response:
    limit = queries.positive(request, "limit") or LIMIT
    about, only = queries.about(request), _only(request)
    history = await _history(request)
    return as_json(await anyio.to_thread.run_sync(_assemble, history, about, only, limit, jaeger))


def _assemble(
    history: Sequence[Attempt],
    about: _Object | None,
    only: Collection[str],
    limit: int,
    jaeger: str,
) -> Timeline:
    history, found = timeline.in_order(history), detection.find(history, jaeger=jaeger)
    if about:
        rivals = [r.rival.revision for r in found if (r.stale.kind, r.stale.key) == about]
        history = timeline.concerning(history, *about, rivals)
        related = {(it.kind, it.key, it.revision, it.provenance.time) for it in history}
        found = [race for race in found if _identity(race.stale) in related]
    history = [it for it in timeline.as_they_happened(history) if not only or it.kind in only]
    if about and len(history) > limit:
        history = _without_companions(history, about)
    writes = tuple(timeline.shown(attempt, jaeger) for attempt in history[-limit:])
    listed = set(map(_identity, writes))
    return Timeline(
        writes=writes,
        races=tuple(r for r in found if listed & {_identity(r.stale), _identity(r.rival)}),
        more=len(history) > limit,
    )


def _without_companions(history: Sequence[Attempt], about: _Object) -> list[Attempt]:
    """Drop the other objects of an object's changes, which could crowd out its own writes."""
    own = {it.provenance.change for it in history if (it.kind, it.key) == about} - {""}
    causes = {it.provenance.cause.revision for it in history if it.provenance.cause}
    return [
        it
        for it in history
        if it.provenance.change not in own or (it.kind, it.key) == about or it.revision in causes
    ]


def _identity(write: Write) -> tuple[str, str, int, datetime]:
    return write.kind, write.key, write.revision, write.time


def _only(request: Request) -> Collection[str]:
    """The kinds that the timeline is limited to, or none if it shows them all."""
    kinds = set(filter(None, request.query.get("only", "").split(",")))
    if not kinds <= catalog.kinds().keys():
        raise HttpError(400, "only must be a list of kinds, such as MachineSet,Machine")
    internal = request.query.get("internal", "true")
    if internal not in ("true", "false"):
        raise HttpError(400, "internal must be true or false")
    return kinds if kinds or internal == "true" else catalog.kinds().keys()


async def _history(request: Request) -> Sequence[Attempt]:
    history = await request.runtime.store.history.recent(since=queries.since(request))
    if request.caller.access < Access.EDITOR:
        return timeline.without(history, Secret.__name__)
    return history
