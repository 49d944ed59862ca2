"""A node's journal, for admins. The query and its answer pass through the store and the gateway.

The node encrypts each answer for a key that only this request has, so no other service, backup or
disk ever holds a line.
"""

import contextlib
import secrets
from collections.abc import AsyncGenerator, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import anyio
import msgspec
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, SealedBox

from trueup.api.http.errors import HttpError, not_found
from trueup.api.http.exchange import Access, Authenticate, Request, Response, Route
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Delete, Put, Step, Wake
from trueup.core.domain.view import View
from trueup.core.runtime.runtime import Runtime
from trueup.core.versions.capabilities import LOGS
from trueup_schemas.assignments import Presence, Report
from trueup_schemas.disruption import UNIT_SUFFIXES, unit_name_problems
from trueup_schemas.node_logs import MAX_LINES, LogAnswer, LogPage, LogQuery
from trueup_schemas.nodes import Node

READS = (Node, Report, Presence, LogAnswer)
ANSWER_SECONDS = 30
DEFAULT_LINES = 200
MAX_READERS = 8
"""How many may read one node's journal at once."""
ABANDONED_AFTER = timedelta(seconds=2 * ANSWER_SECONDS)


async def ask(runtime: Runtime, node: str, seconds: float, **fields: Any) -> LogPage:
    """Raises `HttpError`. `fields` are those of a `LogQuery`."""
    cache, key, name = runtime.cache, PrivateKey.generate(), secrets.token_hex(16)
    _check(cache, node)
    public = bytes(key.public_key)
    query = LogQuery(name=name, node=node, created=runtime.now(), public_key=public, **fields)
    try:
        await runtime.update(lambda _: [Put(query)])
        await cache.changed.within(seconds, lambda: cache.get(LogAnswer, name))
        answer = cache.get(LogAnswer, name)
    finally:
        with anyio.CancelScope(shield=True), contextlib.suppress(Failure):
            await runtime.update(lambda _: [Delete(LogQuery, name)])
    if answer is None:
        raise HttpError(504, f"node {node} did not answer in {seconds:g} s")
    try:
        page = msgspec.json.decode(SealedBox(key).decrypt(answer.sealed), type=LogPage)
    except (CryptoError, ValueError):
        raise HttpError(502, f"the answer of node {node} cannot be read") from None
    if page.error:
        raise HttpError(502, f"node {node}: {printable(page.error)}")
    return msgspec.structs.replace(page, lines=tuple(map(printable, page.lines)))


def printable(line: str) -> str:
    """Escape control characters, as any user of a node could aim them at an admin's terminal."""
    return "".join(it if it.isprintable() or it == "\t" else ascii(it)[1:-1] for it in line)


def expire(view: View, name: str, now: datetime) -> Iterator[Step]:
    """Delete a query that was left behind by a copy of the API that died."""
    if query := view.get(LogQuery, name):
        due = query.created + ABANDONED_AFTER
        yield Wake(due) if now < due else Delete(LogQuery, name)


def _check(view: View, node: str) -> None:
    report, presence = view.get(Report, node), view.get(Presence, node)
    if not view.get(Node, node):
        raise not_found(Node, node)
    if not (report and presence and presence.online):
        raise HttpError(503, f"node {node} is not ready (no heartbeat), so it cannot be asked")
    if LOGS not in report.facts.capabilities:
        raise HttpError(409, f"the agent of node {node} is too old to send logs; upgrade it")
    if sum(query.node == node for query in view.all(LogQuery).values()) >= MAX_READERS:
        raise HttpError(429, f"{MAX_READERS} others are reading the journal of node {node}")


async def _answer(authenticate: Authenticate, request: Request) -> Response:
    node, unit = request.params["name"], request.query.get("unit", "")
    if unit and unit.rpartition(".")[2] not in UNIT_SUFFIXES:
        unit += ".service"
    for problem in unit_name_problems("unit", unit) if unit else ():
        raise HttpError(400, str(problem))
    if (lines := request.number("lines") or DEFAULT_LINES) > MAX_LINES:
        raise HttpError(400, f"ask for at most {MAX_LINES} lines")
    await request.runtime.sync()
    request.runtime.log.info("reading a node's journal", node=node, user=request.caller.name)
    page = await ask(request.runtime, node, ANSWER_SECONDS, unit=unit, lines=lines)
    pages = _pages(authenticate, request, page, unit) if request.flag("follow") else _text(page)
    return Response(pages, content_type="text/plain; charset=utf-8")


def _text(page: LogPage) -> bytes:
    return "".join(f"{line}\n" for line in page.lines).encode()


async def _pages(
    authenticate: Authenticate, request: Request, page: LogPage, unit: str
) -> AsyncGenerator[bytes, None]:
    """Follow the journal until the node stops answering or the caller stops being an admin."""
    node = request.params["name"]
    while (
        caller := authenticate(request.runtime, request.token)
    ) and caller.access is Access.ADMIN:
        yield _text(page)
        if not page.cursor:
            await anyio.sleep(1)  # The journal is empty, so there is no cursor to wait at.
        try:
            fields = {"unit": unit, "lines": MAX_LINES, "after": page.cursor}
            page = await ask(request.runtime, node, ANSWER_SECONDS, **fields)
        except HttpError as error:
            yield f"-- {error} --\n".encode()
            return


def route(authenticate: Authenticate) -> Route:
    answer = partial(_answer, authenticate)
    return Route("GET", "/trueup/v1/nodes/{name}/log", answer, Access.ADMIN, reads=READS)
