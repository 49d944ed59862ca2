"""The ASGI application: it holds each request to the limits, and answers it even on an error."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, MutableMapping
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

import anyio
import msgspec
from prometheus_client import Histogram

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import CHUNK_BYTES, VALUE_BYTES, Request, Response
from trueup.api.http.router import Answer, Router
from trueup.api.http.sharing import Shared
from trueup.core.domain.failure import Failure
from trueup.core.runtime.errors import Conflict, TooLarge
from trueup.core.runtime.runtime import Runtime

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

REQUESTS = Histogram(
    "trueup_api_request_seconds", "Time to the start of the API's answer.", ["request", "code"]
)
_timings = cache(REQUESTS.labels)
_CODES = {Conflict: 409, TooLarge: 413}
_HEADERS = {408: (("connection", "close"),), 429: (("retry-after", "1"),)}


class Application:
    def __init__(self, runtime: Runtime, router: Router, shared: Shared) -> None:
        self._runtime, self._router = runtime, router
        self._shared, self._limits = shared, shared.limits

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        began, name = time.perf_counter(), "unrouted"
        request = Request(
            scope["method"],
            scope["path"],
            dict(parse_qsl(query.decode("latin-1"))) if (query := scope["query_string"]) else {},
            {key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]},
            self._runtime,
            self._shared,
        )
        try:
            name, answer = await self._router.route(request)
            with self._shared.bodies.take(max_size := self._max_body_size(request)):
                request.body = await self._body(receive, max_size)
                decoded = min(request.values * VALUE_BYTES, self._limits.bodies_bytes - max_size)
                with self._shared.bodies.take(decoded):
                    response = await self._traced(name, answer, request)
            first = b"" if isinstance(response.body, bytes) else await anext(response.body, b"")
        except Exception as error:
            response = self._error_response(error, name)
        _timings(name, response.code).observe(time.perf_counter() - began)

        headers = [(b"content-type", response.content_type.encode())]
        headers += [(key.encode(), value.encode()) for key, value in response.headers]
        start = {"type": "http.response.start", "status": response.code, "headers": headers}
        if isinstance(response.body, bytes):
            headers.append((b"content-length", b"%d" % len(response.body)))
            await send(start)
            await _write(send, response.body, more=False)
        else:
            async with contextlib.aclosing(response.body) as rest:
                await send(start)
                await self._stream(name, first, rest, receive, send)

    async def _traced(self, name: str, answer: Answer, request: Request) -> Response:
        parent = request.headers.get("traceparent", "")
        if request.method == "GET" and not parent:
            return await answer(request)  # A read causes no write, so it starts no trace.
        attributes = {
            "http.request.method": request.method,
            "url.path": request.path[:500],
            "user.name": request.caller.name,
        }
        with self._runtime.tracer.span(name, parent=parent, attributes=attributes):
            return await answer(request)

    def _max_body_size(self, request: Request) -> int:
        """The most bytes that the body may have, judged from the headers before it is read."""
        limit, headers = self._limits.body_bytes, request.headers
        if request.method == "GET":
            return 0
        size = int(headers.get("content-length") or limit * ("transfer-encoding" in headers))
        if size > limit:
            raise self._too_large()
        if headers.get("content-encoding", "identity") != "identity":
            raise HttpError(415, "trueup does not read compressed requests")
        return size

    async def _body(self, receive: Receive, max_size: int) -> bytes:
        body, more = bytearray(), max_size > 0
        if not more:
            return b""
        try:
            async with asyncio.timeout(seconds := self._limits.client_timeout_seconds):
                while more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise HttpError(400, "the request was cut short")
                    body += message["body"]
                    more = message["more_body"]
                    if len(body) > max_size:
                        raise self._too_large()
        except TimeoutError:
            raise HttpError(408, f"the request's body took over {seconds:g} s to arrive") from None
        return bytes(body)

    def _too_large(self) -> HttpError:
        return HttpError(
            413,
            f"the request is over {self._limits.body_bytes} bytes; split the object, or use "
            "`kubectl create` or `replace`, as `apply` sends it twice",
        )

    def _error_response(self, error: Exception, name: str) -> Response:
        if not isinstance(error, Failure):
            self._runtime.log.failure("a request failed", error, request=name)
            error = HttpError(500, "trueup had an internal error; see the api service's log")
        elif not isinstance(error, HttpError):
            error = HttpError(_CODES.get(type(error), 503), str(error))
        headers = _HEADERS.get(error.code, ())
        return Response(msgspec.json.encode(error.status()), error.code, headers=headers)

    async def _stream(
        self,
        name: str,
        first: bytes,
        rest: AsyncGenerator[bytes, None],
        receive: Receive,
        send: Send,
    ) -> None:
        async def cancel_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel_on_disconnect)
            try:
                await _write(send, first, more=True)
                async for piece in rest:
                    await _write(send, piece, more=True)
                await _write(send, b"", more=False)
            except Failure as failure:
                # The answer stays unfinished, so that the client can tell that it is incomplete.
                self._runtime.log.failure("a response was cut short", failure, request=name)
            tasks.cancel_scope.cancel()


async def _write(send: Send, data: bytes, *, more: bool) -> None:
    """Send the data in chunks, so that a slow client is not mistaken for a stalled one."""
    for start in range(0, len(data) or 1, CHUNK_BYTES):
        piece, last = data[start : start + CHUNK_BYTES], start + CHUNK_BYTES >= len(data)
        await send({"type": "http.response.body", "body": piece, "more_body": more or not last})
