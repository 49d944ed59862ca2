"""The routes behind `trueup history` and `trueup blame`."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import partial

import anyio
from msgspec.structs import replace

from trueup.api.http import queries
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Request, Response, Route, as_json
from trueup.api.resources.redaction import HIDDEN
from trueup.api.rules.access import pool_limits
from trueup.api.rules.changes import blame, history
from trueup.core.domain.view import View
from trueup.core.runtime import change_log
from trueup.core.runtime.jetstream.records import ARRIVALS_KEPT
from trueup.core.runtime.store import Store
from trueup_schemas.assignments import Report
from trueup_schemas.changes import (
    Arrival,
    Blame,
    ChangeHistory,
    HistoryItem,
    KeptRollout,
    LoggedChange,
    RolloutHistory,
)
from trueup_schemas.core import Secret
from trueup_schemas.nodes import Node

LIMIT = 200
"""How many changes are listed by default. It is also the most that are listed with diffs."""


def routes(jaeger: str = "") -> tuple[Route, ...]:
    """`jaeger` is where users reach Jaeger's pages, for links."""
    reads = (RolloutHistory,)
    return (
        Route("GET", "/trueup/v1/changes", partial(_changes, jaeger), Access.READER, reads),
        Route("GET", "/trueup/v1/blame", partial(_blame, jaeger), Access.READER, reads),
    )


async def _changes(jaeger: str, request: Request) -> Response:
    runtime, limit = request.runtime, queries.positive(request, "limit") or LIMIT
    number, about, since = request.number("number"), queries.about(request), queries.since(request)
    if not number and "number" in request.query:
        raise HttpError(404, "history has no change 0; see `trueup history`")
    if request.flag("diff") and limit > LIMIT:
        raise HttpError(400, f"with diffs, limit must be at most {LIMIT}")
    await runtime.sync()
    logged = await change_log.changes(runtime.store, newest=0 if number or about else limit + 1)
    view = runtime.cache.copy()

    def select() -> list[LoggedChange]:
        return [
            change
            for change in reversed(logged)
            if number in (0, change.number) and not (since and change.time < since)
            if not about or history.touches(change, *about)
        ]

    found = await anyio.to_thread.run_sync(select)
    if number and not found:
        raise HttpError(404, f"history has no change {number}; see `trueup history`")
    items = [await _item(request, view, change, jaeger) for change in found[:limit]]
    return as_json(ChangeHistory(items=tuple(items), more=len(found) > limit))


async def _item(request: Request, view: View, change: LoggedChange, jaeger: str) -> HistoryItem:
    item = await anyio.to_thread.run_sync(history.item, view, change, jaeger)
    if request.flag("diff"):
        item = await _with_diffs(request, view, change, item)
    if request.caller.access >= Access.EDITOR:
        return item
    objects = (
        replace(it, namespace="", name=HIDDEN) if it.kind == Secret.__name__ else it
        for it in item.objects
    )
    return replace(item, objects=tuple(objects))


async def _with_diffs(
    request: Request, view: View, change: LoggedChange, item: HistoryItem
) -> HistoryItem:
    if request.caller.access < Access.POOL_EDITOR:
        return replace(item, note="a read-only token sees no contents")
    if not (contents := await change_log.contents(request.runtime.store, change.contents)):
        return replace(item, note="its contents were dropped, as history was full")
    if (pools := request.caller.pools) and not await anyio.to_thread.run_sync(
        pool_limits.was_within, view, contents, pools
    ):
        return replace(item, note="it has objects outside your pools")
    diffs = partial(history.diffs, contents, show_private=request.flag("showPrivate"))
    return replace(item, objects=await anyio.to_thread.run_sync(diffs))


async def _blame(jaeger: str, request: Request) -> Response:
    runtime = request.runtime
    name, path = request.query.get("node", ""), request.query.get("path", "")
    if not path.startswith("/"):
        raise HttpError(400, "give a path that starts with /")
    await runtime.sync()
    view, path = runtime.cache.copy(), posixpath.normpath("/" + path.lstrip("/"))
    if not view.get(Node, name):
        raise HttpError(404, f"there is no Node {name[:253]}")
    if not ((report := view.get(Report, name)) and report.current):
        raise HttpError(404, f"{name} runs no config yet")
    arrivals, config = await change_log.arrivals(runtime.store, name), report.current.config
    took = next((it.time for it in reversed(arrivals) if it.config == config), runtime.now())
    rollout = blame.rollout_of(view, config, took)
    search = await _search(runtime.store, view, rollout, path, arrivals) if rollout else None
    if not search:
        raise HttpError(404, f"{name} runs {config}, which is older than the history that is kept")
    if not (search.state.winner or search.change):
        later = f"; change {search.pending.number} has yet to reach it" if search.pending else ""
        raise HttpError(404, f"no config that {name} runs writes {path[:4096]}{later}")
    arrival = await anyio.to_thread.run_sync(search.arrival)
    return as_json(
        Blame(
            node=name,
            path=path,
            config=search.state.winner,
            overridden=search.state.overridden,
            change=await _item(request, view, search.change, jaeger) if search.change else None,
            arrival=arrival,
            link=history.trace_link(jaeger, arrival.trace_id if arrival else ""),
            notes=tuple(_notes(search, report, path, arrival, arrivals)),
        )
    )


async def _search(
    store: Store, view: View, rollout: KeptRollout, path: str, arrivals: Sequence[Arrival]
) -> blame.Search | None:
    """None if the configs that the node runs can no longer be worked out."""
    search = await anyio.to_thread.run_sync(blame.Search, view, rollout, path, arrivals)
    for change in filter(blame.may_alter_paths, reversed(await change_log.changes(store))):
        if not (contents := await change_log.contents(store, change.contents)):
            return search if change.revision <= rollout.as_of else None
        await anyio.to_thread.run_sync(search.take_back, change, contents)
        if search.change:
            break
    return search


def _notes(
    search: blame.Search,
    report: Report,
    path: str,
    took: Arrival | None,
    arrivals: Sequence[Arrival],
) -> Iterator[str]:
    if any(drift.path == path for drift in report.drift):
        yield "the path has since been changed on the node itself"
    if search.pending:
        yield f"change {search.pending.number} alters it too, and is not in what the node runs"
    if len(arrivals) >= ARRIVALS_KEPT and took is arrivals[0]:
        yield f"it may have been taken earlier, as only {ARRIVALS_KEPT} updates of a node are kept"
