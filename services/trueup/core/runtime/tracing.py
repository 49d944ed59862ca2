"""Spans for every handoff. `span_export` sends them where the standard OTEL_* variables say.

Every write has a span, and one of the SDK's costs more than the write. So a span here is a plain
note, and the SDK only samples, batches and sends. Trace ids are made even when nothing is exported,
because timelines follow them too.
"""

import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Self

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider, sampling
from opentelemetry.trace import SpanContext, StatusCode, TraceFlags

from trueup.core.domain.failure import Failure
from trueup.core.runtime import span_export

Attribute = str | int | float | bool

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)
_SAMPLED, _UNSAMPLED = TraceFlags(TraceFlags.SAMPLED), TraceFlags(TraceFlags.DEFAULT)

_current: ContextVar["Span | None"] = ContextVar("span", default=None)


class Span:
    """It is the current span within its `with` block, and ends with that."""

    def __init__(
        self, tracer: "Tracer", name: str, context: SpanContext, parent: SpanContext | None
    ) -> None:
        self.tracer, self.name, self.context, self.parent = tracer, name, context, parent
        self.traceparent = (
            f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"
        )
        self.attributes: dict[str, Attribute] = {}
        self.links: list[SpanContext] = []
        self.status, self.description = StatusCode.UNSET, ""
        self.start_ns = self.end_ns = 0

    def set_attribute(self, name: str, value: Attribute) -> None:
        self.attributes[name] = value

    def set_status(self, status: StatusCode, description: str) -> None:
        self.status, self.description = status, description

    def __enter__(self) -> Self:
        self._outer = _current.set(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            _current.reset(self._outer)
        except ValueError:
            return  # Its task was dropped, and is being collected in another task's context.
        del self._outer  # It would keep the outer span alive while this one waits for export.
        if isinstance(error, Exception):
            # Only a Failure's text is known to be free of contents and secrets.
            safe = str(error) if isinstance(error, Failure) else type(error).__name__
            self.set_status(StatusCode.ERROR, safe)
        self.end_ns = self.end_ns or time.time_ns()
        for processor in self.tracer.processors:
            processor.on_end(self)  # type: ignore[arg-type]  # It reads only `context`.


class Tracer:
    """Each service has its own, so it keeps its name when several share a process."""

    processors: Sequence[SpanProcessor] = ()
    _sampler: sampling.Sampler | None = None
    """None stands for the default, which follows the parent and keeps every new trace."""

    def __init__(self, service: str, instance: str = "") -> None:
        attributes = {"service.name": f"trueup-{service}", "service.namespace": "trueup"}
        if instance:
            attributes["service.instance.id"] = instance
        self.resource = Resource.create(attributes)
        self.processors = span_export.processors()
        if "OTEL_TRACES_SAMPLER" in os.environ:
            self._sampler = TracerProvider(resource=self.resource, shutdown_on_exit=False).sampler

    def span(
        self,
        name: str,
        *,
        parent: str | None = None,
        links: Sequence[str] = (),
        attributes: Mapping[str, Attribute] | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
    ) -> Span:
        """A span under the `parent` traceparent: None is the current span, "" a new trace."""
        if parent is not None:
            above = _parsed(parent)
        else:
            above = current.context if (current := _current.get()) else None
        trace_id = above.trace_id if above else self._new_id(128)
        flags = _SAMPLED if self._samples(name, trace_id, above) else _UNSAMPLED
        span = Span(self, name, SpanContext(trace_id, self._new_id(64), False, flags), above)
        span.start_ns, span.end_ns = start_ns or time.time_ns(), end_ns or 0
        if attributes:
            span.attributes.update(attributes)
        if links:
            span.links += filter(None, map(_parsed, links))
        return span

    def _new_id(self, bits: int) -> int:
        return random.getrandbits(bits) or 1

    def _samples(self, name: str, trace_id: int, parent: SpanContext | None) -> bool:
        if not self._sampler:
            return parent is None or parent.trace_flags.sampled
        above = trace.NonRecordingSpan(parent) if parent else trace.INVALID_SPAN
        context = trace.set_span_in_context(above, Context())
        decision = self._sampler.should_sample(context, trace_id, name).decision
        return decision is sampling.Decision.RECORD_AND_SAMPLE


def traceparent() -> str:
    """The current span in W3C form, or "" outside any."""
    return span.traceparent if (span := _current.get()) else ""


def trace_id(parent: str) -> str:
    return parent[3:35]


def nanoseconds(time: datetime) -> int:
    return int(time.timestamp() * 1e9)


def flush() -> None:
    """Export the queued spans. This blocks; call it as the process ends or the host reboots."""
    for processor in span_export.processors():
        processor.force_flush(2000)


def _parsed(traceparent: str) -> SpanContext | None:
    """None if it is not valid, as one from a client or a node may not be."""
    if not (found := _TRACEPARENT.fullmatch(traceparent)):
        return None
    flags = _SAMPLED if int(found[3], 16) & TraceFlags.SAMPLED else _UNSAMPLED
    return SpanContext(int(found[1], 16), int(found[2], 16), True, flags)
