"""Follows the history of writes, and reports each race that `rules.detection` finds in it."""

from contextlib import aclosing
from datetime import datetime, timedelta

import anyio
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.tracing import Span, Tracer, nanoseconds
from trueup.core.runtime.wakeup import Dirty
from trueup.core.versions import newer
from trueup.races.rules import detection, events
from trueup_schemas import catalog
from trueup_schemas.core import Event
from trueup_schemas.history import Attempt
from trueup_schemas.resource import ObjectReference
from trueup_schemas.timelines import Race, Revision, Write

CATCH_UP = timedelta(minutes=15)
"""How far back to look on startup. Events must be kept longer, or races would be reported twice."""
REMEMBERED = timedelta(minutes=1)
"""How far apart the two writes of a race can be, and still be reported."""


async def run(runtime: Runtime) -> None:
    recent: list[Attempt] = []
    dirty = Dirty()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_follow_history, runtime, recent, dirty)
        while True:
            await dirty.take()
            await anyio.sleep(detection.SETTLE.total_seconds())
            dirty.clear()
            try:
                await _report_settled(runtime, recent, dirty)
            except Failure as error:
                dirty.mark()
                runtime.log.failure("cannot report a race; will retry", error)


async def _follow_history(runtime: Runtime, recent: list[Attempt], dirty: Dirty) -> None:
    async with aclosing(runtime.store.history.follow()) as batches:
        async for batch in batches:
            oldest = runtime.now() - CATCH_UP
            for write in batch:
                if write.kind != Event.__name__ and _arrival(write) > oldest:
                    recent.append(_trimmed(write))
                    dirty.mark()


async def _report_settled(runtime: Runtime, recent: list[Attempt], dirty: Dirty) -> None:
    """Report each race whose writer has had time to correct it, then forget old writes."""
    now, found = runtime.now(), detection.find(recent)
    found = [race for race in found if race.time > now - CATCH_UP]
    arrivals = {write.revision: _arrival(write) for write in recent if write.revision}
    settled = [race for race in found if _last_arrival(race, arrivals) + detection.SETTLE <= now]
    if len(settled) < len(found):
        dirty.mark()
    # This counts from the last write seen, as this replica may still be catching up.
    oldest = min(now, _arrival(recent[-1])) - REMEMBERED
    for race in settled:
        await _report(runtime, race)
    recent[:] = [write for write in recent if _arrival(write) > oldest]


def _last_arrival(race: Race, arrivals: dict[int, datetime]) -> datetime:
    return max(arrivals.get(write.revision, write.time) for write in (race.stale, race.rival))


def _arrival(write: Attempt) -> datetime:
    return write.provenance.mirrored_at or write.provenance.time


def _trimmed(write: Attempt) -> Attempt:
    """Save memory: a write's reads matter only if it changed an API object, or lost."""
    if write.fields or not write.revision:
        return write
    return replace(write, provenance=replace(write.provenance, reads=()))


async def _report(runtime: Runtime, race: Race) -> None:
    subject = await _subject(runtime, race.over)
    # Only the replica that creates the Event adds the spans.
    if await runtime.update(lambda view: events.report(view, race, subject)):
        _add_spans(runtime.tracer, race)


async def _subject(runtime: Runtime, over: Revision) -> ObjectReference:
    """Refer to the object, with its uid if it still exists, which `kubectl describe` needs."""
    kind = catalog.kinds().get(over.kind)
    if kind and (entry := await runtime.store.read(over.kind, over.key)):
        return newer.decode(entry.data, kind)[0].reference()
    namespace, _, name = over.key.rpartition("/")
    return ObjectReference(kind=over.kind, namespace=namespace, name=name)


def _add_spans(tracer: Tracer, race: Race) -> None:
    """Add the race to the traces of both its writes.

    Both writes' spans ended before the race was found, so each gets a child span that covers the
    gap and links to the other. Attributes repeat the link, for exporters that drop links.
    """
    with (
        _span(tracer, race, race.stale, race.rival) as first,
        _span(tracer, race, race.rival, race.stale) as second,
    ):
        first.links.append(second.context)
        second.links.append(first.context)


def _span(tracer: Tracer, race: Race, own: Write, other: Write) -> Span:
    start, end = sorted(nanoseconds(write.time) for write in (own, other))
    return tracer.span(
        f"race with {other.writer}",
        parent=f"00-{own.trace_id}-{own.span_id}-01",
        start_ns=start,
        end_ns=end,
        attributes={
            "trueup.race": race.id,
            "trueup.race.type": race.name,
            "trueup.race.gap_ms": race.gap_ms,
            "trueup.race.consequence": race.consequence,
            "trueup.race.other_trace": other.trace_id,
            "trueup.race.other_span": other.span_id,
        },
    )
