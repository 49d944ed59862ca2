"""The routes that plan a change or store it whole.

A plan is made on the server, because only the server knows what nodes run and what is built.
"""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import TypeVar

import anyio
from msgspec.structs import replace

from trueup.api.changes import parts, saved_plans
from trueup.api.changes.judging import Undone, check_edits, judge, make_plan, outcomes, overtaken
from trueup.api.changes.saved_plans import Stale
from trueup.api.http import permissions
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Request, Response, Route, as_json
from trueup.api.rules.changes.proposal import Proposal
from trueup.api.rules.plan import planner
from trueup.core.domain.refusal import Refused
from trueup.core.runtime import change_log
from trueup.core.runtime.cache import Reading
from trueup.core.runtime.errors import Conflict
from trueup.core.runtime.runtime import UPDATE_TRIES
from trueup_schemas.plans import ChangeRequest, ChangeResult, PlanRequest, Proposed

P = TypeVar("P", bound=Proposed)


def routes(key: bytes) -> tuple[Route, ...]:
    """`key` seals saved plans."""
    return (
        Route("POST", "/trueup/v1/plan", partial(_plan, key), Access.PLANNER, planner.READS),
        Route("POST", "/trueup/v1/changes", partial(_apply, key), Access.PLANNER, planner.READS),
        Route("POST", "/trueup/v1/change-parts", parts.upload, Access.PLANNER),
    )


async def _plan(key: bytes, request: Request) -> Response:
    runtime = request.runtime
    async with _whole(request, request.decode(PlanRequest, "a request for a plan")) as asked:
        if asked.show_private:
            _require(request, Access.POOL_EDITOR)
        number = await change_log.newest_number(runtime.store) if asked.save else 0
        undone, cache = await _undone(request, asked.undo), runtime.cache.copy()
        blobs = {
            digest: data
            for digest in planner.blobs_needed(cache)
            if (data := await runtime.store.blobs.get(digest))
        }
        save = partial(saved_plans.save, cache, undo=asked.undo, number=number, key=key)
        make = partial(make_plan, cache, blobs, request.caller, asked, undone, runtime.now(), save)
        return as_json(await anyio.to_thread.run_sync(make))


async def _apply(key: bytes, request: Request) -> Response:
    runtime, limit = request.runtime, request.shared.limits.objects
    async with _whole(request, request.decode(ChangeRequest, "a change")) as asked:
        # A saved plan's seal would confirm a guess at a Secret that someone else planned.
        if asked.basis or not asked.dry_run:
            _require(request, Access.POOL_EDITOR)
        undone = await _undone(request, asked.undo)
        for _ in range(UPDATE_TRIES):
            # A thread judges the change, from a copy, as the cache keeps changing meanwhile.
            cache, as_of = runtime.cache.copy(), runtime.cache.seen
            if asked.basis:
                await anyio.to_thread.run_sync(check_edits, cache, request.caller, asked)
                await anyio.to_thread.run_sync(saved_plans.check, cache, asked, key)
                saved_plans.check_for_returns(asked.basis, await change_log.changes(runtime.store))
            judging = partial(judge, cache, request.caller, asked, undone, runtime.now(), limit)
            proposing = await anyio.to_thread.run_sync(judging)
            await runtime.sync()
            if overtaken(cache, runtime.cache, proposing, asked):
                continue
            try:
                proposal = proposing.proposal
                number = 0 if asked.dry_run else await _store(request, proposal, asked.undo, as_of)
            except Conflict:
                await runtime.sync()
                continue
            warnings = tuple(map(str, proposing.warnings))
            return as_json(
                ChangeResult(number=number, objects=(*outcomes(proposing),), warnings=warnings)
            )
    raise HttpError(409, "others kept writing the same objects, so nothing was stored; try again")


def _require(request: Request, access: Access) -> None:
    if why := permissions.lacks(request.caller, access):
        raise HttpError(403, why)


@contextlib.asynccontextmanager
async def _whole(request: Request, asked: P) -> AsyncIterator[P]:
    """Add the request's parts, and turn refusals into answers. Changes go one at a time."""
    runtime = request.runtime
    async with request.shared.one_change:
        edits = (*await parts.take(request, asked.parts), *asked.edits)
        if asked.undo and (edits or asked.prune):
            raise HttpError(400, "an undo takes no edits and prunes nothing")
        await runtime.sync()
        try:
            yield replace(asked, edits=edits)
        except Refused as refusal:
            raise HttpError(422, str(refusal)) from None
        except Stale as stale:
            raise stale.error(runtime.cache, await change_log.changes(runtime.store)) from None


async def _undone(request: Request, number: int) -> Undone | None:
    if not number:
        return None
    store = request.runtime.store
    change = next((it for it in await change_log.changes(store) if it.number == number), None)
    if change is None:
        raise HttpError(404, f"history has no change {number}; see `trueup history`")
    if not (contents := await change_log.contents(store, change.contents)):
        raise HttpError(410, f"the contents of change {number} were dropped, as history was full")
    return Undone(number, change.contents, contents)


async def _store(request: Request, proposal: Proposal, undoes: int, judged_at: int) -> int:
    """Return the change's number, or 0 if it wrote nothing or has yet to be numbered."""
    runtime = request.runtime
    decision = replace(runtime.decide(Reading(runtime.cache), proposal.steps()), undoes=undoes)
    if request.caller.pools:  # `commit_within_pools` says why.
        decision = replace(decision, exclusive=True, as_of=judged_at)
    made = await runtime.commit(decision, writer=request.caller.name)
    if not (digest := next(filter(None, (each.provenance.change for each in made)), "")):
        return 0
    return await change_log.newest_number(runtime.store, digest)
