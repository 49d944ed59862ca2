"""Plans. They are made here, as only the server knows what each node runs and what is built."""

from collections.abc import Mapping
from datetime import datetime

import anyio
import msgspec

from trueup.api.exchange import Request, Response, Route, as_json
from trueup.api.rejections import Rejection
from trueup.domain.fields import check
from trueup.domain.plans import planner
from trueup.domain.refusal import Refused
from trueup.domain.view import Draft, View
from trueup_schemas.plans import Plan, PlanRequest


async def _answer(request: Request) -> Response:
    body, runtime = request.json(), request.runtime
    if problem := next(check(body, PlanRequest), None):
        raise Rejection(400, f"this is not a request for a plan: {problem}")
    await request.runtime.sync()
    # A copy, as the cache moves on while the plan is made.
    view = Draft(
        records=(e for kind in set(planner.READS) for e in runtime.cache.all(kind).values())
    )
    blobs = {
        digest: data
        for digest in planner.blobs_needed(view)
        if (data := await runtime.store.blobs.get(digest))
    }
    asked = msgspec.convert(body, PlanRequest)
    try:
        return as_json(await anyio.to_thread.run_sync(_plan, view, blobs, asked, runtime.now()))
    except Refused as refusal:
        raise Rejection(422, str(refusal)) from None


def _plan(view: View, blobs: Mapping[str, bytes], asked: PlanRequest, now: datetime) -> Plan:
    making = planner.Planner(view, blobs)
    for edit in asked.edits:
        making.edit(edit)
    return making.plan(now, show_private=asked.show_private)


ROUTE = Route("POST", "/trueup/v1/plan", _answer, reads=planner.READS)
"""Not for read-only tokens, as a plan shows the contents of files."""
