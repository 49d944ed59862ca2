"""watch. A watcher is only a position among a kind's recent changes, so none needs a queue."""

import math
from collections.abc import AsyncGenerator, Iterable, Iterator

import anyio
import msgspec

from trueup.api.exchange import Authenticate, Request
from trueup.api.index import Served, Shelf, Transition
from trueup.api.limits import Limits
from trueup.api.presenter import Presenter
from trueup.api.rejections import Rejection
from trueup.api.scopes import Scope
from trueup.api.selection import Selection

_END_OF_INITIAL = {"k8s.io/initial-events-end": "true"}


class Watches:
    def __init__(self, limits: Limits, authenticate: Authenticate) -> None:
        self._limits = limits
        self._authenticate = authenticate
        self._open = 0

    async def stream(
        self, request: Request, scope: Scope, shelf: Shelf
    ) -> AsyncGenerator[bytes, None]:
        if self._open >= self._limits.watchers:
            raise Rejection(429, f"{self._open} watches are open, which is the limit; close some")
        watch = _Watch(request, scope, shelf)
        end = anyio.current_time() + (request.number("timeoutSeconds") or math.inf)
        self._open += 1
        try:
            await request.runtime.sync()
            yield b""
            try:
                async for chunk in watch.opening():
                    yield chunk
                while (now := anyio.current_time()) < end:
                    async for chunk in watch.changes(min(end, now + self._limits.bookmark_seconds)):
                        yield chunk
                    if self._authenticate(request.runtime, request.token) != request.caller:
                        raise Rejection(401, "the token is no longer valid")
                    if request.flag("allowWatchBookmarks"):
                        yield watch.bookmark({})
            except Rejection as rejection:
                yield _line(b"ERROR", msgspec.json.encode(rejection.status()))
        finally:
            self._open -= 1


class _Watch:
    def __init__(self, request: Request, scope: Scope, shelf: Shelf) -> None:
        self._scope, self._shelf, self._cache = scope, shelf, request.runtime.cache
        self._presenter = Presenter(request, scope)
        self._selection = Selection.of(scope, request.query)
        self._position = request.number("resourceVersion")
        self._initial = request.flag("sendInitialEvents")

    async def opening(self) -> AsyncGenerator[bytes, None]:
        if self._position > self._cache.seen:
            raise Rejection(410, f"resource version {self._position} is from another store")
        if self._position and not self._initial:
            self._position = self._shelf.resume(self._position)
            return
        present = self._selection.among(self._shelf.objects())
        self._position = self._shelf.list_version() if self._initial else self._cache.seen
        async for chunk in self._lines((b"ADDED", each) for each in present):
            yield chunk
        if self._initial:
            yield self.bookmark(_END_OF_INITIAL)

    async def changes(self, deadline: float) -> AsyncGenerator[bytes, None]:
        while anyio.current_time() < deadline:
            transitions, self._position = self._shelf.since(self._position), self._cache.seen
            async for chunk in self._lines(self._events(transitions)):
                yield chunk
            if self._position == self._cache.seen:
                with anyio.CancelScope(deadline=deadline):
                    await self._shelf.changed.wait()

    def bookmark(self, annotations: dict[str, str]) -> bytes:
        place = {
            "kind": self._scope.kind.__name__,
            "apiVersion": self._scope.api_version,
            "metadata": {"resourceVersion": str(self._position), "annotations": annotations},
        }
        return _line(b"BOOKMARK", msgspec.json.encode(place))

    def _events(self, transitions: Iterable[Transition]) -> Iterator[tuple[bytes, Served]]:
        for each in transitions:
            was = self._selection.holds(each.before)
            if each.after and self._selection.holds(each.after):
                yield b"MODIFIED" if was else b"ADDED", each.after
            elif each.before and was:
                yield b"DELETED", each.before.at(each.revision)

    def _lines(self, events: Iterable[tuple[bytes, Served]]) -> AsyncGenerator[bytes, None]:
        async def lines() -> AsyncGenerator[bytes, None]:
            for kind, served in events:
                yield _line(kind, await self._presenter.one(served))

        return self._presenter.paced(lines())


def _line(kind: bytes, data: bytes) -> bytes:
    return b'{"type":"%b","object":%b}\n' % (kind, data)
