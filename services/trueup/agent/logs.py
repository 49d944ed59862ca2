"""Answers admins' queries for the host's journal, and keeps a failed unit's last lines.

A journal may hold any secret. So each page is encrypted for the request that asked for it, and
what is kept of a failure stays on the node until an admin asks.
"""

import contextlib

import anyio
import msgspec
from nacl.public import PublicKey, SealedBox

from trueup.agent.control import Host
from trueup.agent.report_sync import ReportSync
from trueup.core.domain.failure import Failure
from trueup.core.runtime import backoff
from trueup_schemas.node_logs import MAX_BYTES, LogAnswer, LogPage, LogQuery

KEPT_LINES = 20
WAIT_SECONDS = 15
"""A query for lines after a cursor is answered with none, if none come in this time."""
POLL_SECONDS = 1
READ_SECONDS = 10

_KEPT = "rollback-log.json"


async def answer_queries(host: Host, sync: ReportSync) -> None:
    begun: dict[str, anyio.TaskHandle[None]] = {}
    async with anyio.create_task_group() as tasks:
        while True:
            await sync.wakeup.wait()
            asked = {it.name: it for it in sync.delivery.log_queries} if sync.delivery else {}
            for name in [name for name in begun if name not in asked]:
                begun.pop(name).cancel()
            for name in [name for name in asked if name not in begun]:
                begun[name] = tasks.start_soon(_answer, host, sync, asked[name])


async def keep_last_lines(host: Host, units: list[str]) -> None:
    """Call this before a rollback starts the units again. It must never stop that rollback."""
    page = await _read(host, units[0], KEPT_LINES) if units else LogPage()
    with contextlib.suppress(Failure):
        await host.save(_KEPT, msgspec.json.encode(page))


async def _answer(host: Host, sync: ReportSync, query: LogQuery) -> None:
    page = await _page(host, query)
    while len(data := msgspec.json.encode(page)) > 2 * MAX_BYTES - 1024:
        page = msgspec.structs.replace(page, lines=page.lines[len(page.lines) // 2 + 1 :])
    answer = LogAnswer(name=query.name, sealed=SealedBox(PublicKey(query.public_key)).encrypt(data))
    async for _ in backoff.Attempts():
        with contextlib.suppress(Failure):
            await sync.control.send_log(answer)
            return


async def _page(host: Host, query: LogQuery) -> LogPage:
    if query.of_rollback:
        with contextlib.suppress(Failure, msgspec.DecodeError):
            return msgspec.json.decode(await host.load(_KEPT) or b"", type=LogPage)
        return LogPage()
    deadline = anyio.current_time() + WAIT_SECONDS * bool(query.after)
    while True:
        page = await _read(host, query.unit, query.lines, query.after)
        if page.lines or page.error or anyio.current_time() >= deadline:
            return page
        await anyio.sleep(POLL_SECONDS)


async def _read(host: Host, unit: str, lines: int, after: str = "") -> LogPage:
    try:
        with anyio.move_on_after(READ_SECONDS):
            return await host.read_log(unit, lines, after)
    except Failure as error:
        return LogPage(error=str(error))
    return LogPage(error=f"the journal could not be read in {READ_SECONDS} s")
