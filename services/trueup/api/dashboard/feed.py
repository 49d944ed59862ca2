"""Streams a line of JSON for each change to the summary, and as a heartbeat between changes."""

import contextlib
from collections.abc import AsyncGenerator

import anyio
import msgspec
from msgspec.structs import replace

from trueup.api.dashboard.machine_sets import MachineSetSummary
from trueup.api.dashboard.rollouts import Rollouts, RolloutSummary
from trueup.api.dashboard.summary import READS, BuildSummary, PoolSummary, Summary, summarise
from trueup.api.dashboard.tiles import Tile
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Authenticate, Request, Response, Route
from trueup.core.domain.failure import Failure
from trueup.core.runtime.runtime import Runtime
from trueup_schemas.base import Struct
from trueup_schemas.changes import RolloutHistory

HEARTBEAT_SECONDS = 2.0
"""static/client.js treats a few missed heartbeats as a lost connection."""
REST_SECONDS = 0.25
REST_FACTOR = 9
"""The pause after a summary is this many times as long as it took, to leave time for requests."""
MOST_VIEWERS = 100

_NOTHING = Summary((), {}, (), ())


class Frame(Struct):
    """What has changed since the last frame. A node that has gone is null."""

    user: str
    admin: bool
    """Whether the user may write, and so may be shown diffs and build logs."""
    revision: int
    pools: tuple[PoolSummary, ...] | None = None
    nodes: dict[str, Tile | None] | None = None
    builds: tuple[BuildSummary, ...] | None = None
    machine_sets: tuple[MachineSetSummary, ...] | None = None
    rollouts: dict[str, RolloutSummary] | None = None
    newest_change: int | None = None


def route(authenticate: Authenticate) -> Route:
    reads = (*READS, RolloutHistory)
    return Route("GET", "/dashboard/feed", _Feed(authenticate).answer, Access.READER, reads=reads)


class _Feed:
    def __init__(self, authenticate: Authenticate) -> None:
        self._authenticate = authenticate
        self._viewers = 0
        self._rollouts = Rollouts()
        self._summary, self._revision, self._next_summary_at = _NOTHING, -1, 0.0

    async def answer(self, request: Request) -> Response:
        headers = (("cache-control", "no-store"), ("x-content-type-options", "nosniff"))
        return Response(self._stream(request), content_type="application/x-ndjson", headers=headers)

    async def _stream(self, request: Request) -> AsyncGenerator[bytes, None]:
        if self._viewers >= MOST_VIEWERS:
            raise HttpError(429, f"{MOST_VIEWERS} dashboards are open, which is the limit")
        self._viewers += 1
        try:
            await request.runtime.sync()
            runtime, sent, told = request.runtime, _NOTHING, None
            self._rollouts.expect_a_change()  # Nothing listens while no dashboard is open.
            # The stream ends if the store is lost or the token revoked. The next request says why.
            with contextlib.suppress(Failure), runtime.cache.listening(self._rollouts.notice):
                while self._authenticate(runtime, request.token) == request.caller:
                    summary, revision = await self._latest(runtime)
                    frame = _frame(request, revision, sent, summary)
                    history = await self._rollouts.latest(runtime), self._rollouts.newest_change
                    if history != told:
                        frame = replace(frame, rollouts=history[0], newest_change=history[1])
                    yield msgspec.json.encode(frame) + b"\n"
                    sent, told = summary, history
                    if runtime.cache.seen == revision:
                        with anyio.move_on_after(HEARTBEAT_SECONDS):
                            await runtime.cache.changed.wait()
                    # Without this, an API that has lost the store would go on looking live.
                    await runtime.sync()
        finally:
            self._viewers -= 1

    async def _latest(self, runtime: Runtime) -> tuple[Summary, int]:
        """The first viewer to wake makes the summary, and the others share it."""
        if self._revision != runtime.cache.seen:
            await anyio.sleep_until(due := self._next_summary_at)
            if self._next_summary_at == due:
                began = anyio.current_time()
                self._summary = summarise(runtime.cache, runtime.now())
                self._revision, ended = runtime.cache.seen, anyio.current_time()
                rest = max(REST_SECONDS, REST_FACTOR * (ended - began))
                self._next_summary_at = ended + min(rest, 2 * HEARTBEAT_SECONDS)
        return self._summary, self._revision


def _frame(request: Request, revision: int, sent: Summary, summary: Summary) -> Frame:
    def changed_nodes() -> dict[str, Tile | None]:
        gone = dict.fromkeys(sent.nodes.keys() - summary.nodes.keys())
        return gone | {k: tile for k, tile in summary.nodes.items() if sent.nodes.get(k) != tile}

    first, sets = sent is _NOTHING, summary.machine_sets
    return Frame(
        user=request.caller.name,
        admin=request.caller.access >= Access.POOL_EDITOR,
        revision=revision,
        pools=summary.pools if first or summary.pools != sent.pools else None,
        nodes=changed_nodes() if first or summary.nodes != sent.nodes else None,
        builds=summary.builds if first or summary.builds != sent.builds else None,
        machine_sets=sets if first or sets != sent.machine_sets else None,
    )
