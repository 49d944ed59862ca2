"""The verb watch. A watch is a position in its kind's recent changes, so it needs no queue."""

import math
from collections.abc import AsyncGenerator, AsyncIterable, Iterable

import anyio
import msgspec

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Authenticate, Request, Response
from trueup.api.resources import watch_events
from trueup.api.resources.presenter import Presenter
from trueup.api.resources.scopes import Scope
from trueup.api.resources.selection import Selection
from trueup.api.resources.watch_events import Event
from trueup.core.runtime.pacing import paced

_END_OF_INITIAL = {"k8s.io/initial-events-end": "true"}


async def watch(authenticate: Authenticate, request: Request, scope: Scope) -> Response:
    return Response(_stream(authenticate, request, scope))


async def _stream(
    authenticate: Authenticate, request: Request, scope: Scope
) -> AsyncGenerator[bytes, None]:
    shared, limits = request.shared, request.shared.limits
    if shared.watches >= limits.watchers:
        raise HttpError(429, f"{shared.watches} watches are open, which is the limit; close some")
    watch = _Watch(request, scope)
    end = anyio.current_time() + (request.number("timeoutSeconds") or math.inf)
    shared.watches += 1
    try:
        await request.runtime.sync()
        yield b""  # This sends the headers. From here on, an error is sent as an event.
        try:
            async for chunk in watch.initial_events():
                yield chunk
            while (now := anyio.current_time()) < end:
                async for chunk in watch.changes(min(end, now + limits.bookmark_seconds)):
                    yield chunk
                if authenticate(request.runtime, request.token) != request.caller:
                    raise HttpError(401, "the token is no longer valid")
                if request.flag("allowWatchBookmarks"):
                    yield watch.bookmark({})
        except HttpError as error:
            yield _line(b"ERROR", msgspec.json.encode(error.status()))
    finally:
        shared.watches -= 1


class _Watch:
    def __init__(self, request: Request, scope: Scope) -> None:
        self._cache = request.runtime.cache
        self._cached = request.shared.watch_cache[scope.kind]
        self._presenter = Presenter(request, scope)
        self._selection = Selection.of(scope, request.query)
        self._position = request.number("resourceVersion")
        self._streams_list = request.flag("sendInitialEvents")
        self._wants_present = not (self._position or request.query.get("sendInitialEvents"))

    async def initial_events(self) -> AsyncGenerator[bytes, None]:
        start, self._position = self._position, self._cache.seen
        if start > self._position:
            raise HttpError(410, f"resource version {start} is from another store")
        async for chunk in self._lines(self._initial(start)):
            yield chunk
        if self._streams_list:
            yield self.bookmark(_END_OF_INITIAL)

    async def _initial(self, start: int) -> AsyncGenerator[Event, None]:
        events: Iterable[Event] = ()
        if self._streams_list or self._wants_present:
            objects = self._cached.objects_at(self._position)
            selected = self._selection.scan(objects, self._selection.candidates(objects))
            if self._streams_list:
                async for served in selected:
                    yield b"ADDED", served
            else:
                events = watch_events.present([served async for served in selected])
        elif start:
            missed = self._cached.since(start, self._selection.only)
            events = await watch_events.changes(missed, self._selection, start, resuming=True)
        async for event in paced(events):
            yield event

    async def changes(self, deadline: float) -> AsyncGenerator[bytes, None]:
        while anyio.current_time() < deadline:
            start, self._position = self._position, self._cache.seen
            transitions = self._cached.since(start, self._selection.only)
            events = await watch_events.changes(transitions, self._selection, start, resuming=False)
            async for chunk in self._lines(paced(events)):
                yield chunk
            if self._position == self._cache.seen:
                with anyio.CancelScope(deadline=deadline):
                    await self._cached.changed.wait()

    def bookmark(self, annotations: dict[str, str]) -> bytes:
        place = self._presenter.type | {
            "metadata": {"resourceVersion": str(self._position), "annotations": annotations},
        }
        return _line(b"BOOKMARK", msgspec.json.encode(place))

    def _lines(self, events: AsyncIterable[Event]) -> AsyncGenerator[bytes, None]:
        async def lines() -> AsyncGenerator[bytes, None]:
            async for kind, served in events:
                yield _line(kind, await self._presenter.one(served))

        return self._presenter.chunked(lines())


def _line(kind: bytes, data: bytes) -> bytes:
    return b'{"type":"%b","object":%b}\n' % (kind, data)
