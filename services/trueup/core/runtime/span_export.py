"""Hands ended spans, in batches, to the exporters that the standard OTEL_* variables name."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, Status

from trueup.core.domain.failure import Failure

if TYPE_CHECKING:
    from trueup.core.runtime.tracing import Span

QUEUE_SPANS = 20_000
"""The SDK's default of 2,048 drops spans when a large pool is retargeted."""
BATCH_MILLISECONDS = 500
SCOPE = InstrumentationScope("trueup")

_OTLP_OVER_HTTP = "otlp_proto_http"
_OTLP = {"http/protobuf": _OTLP_OVER_HTTP, "grpc": "otlp_proto_grpc"}


@cache
def processors() -> tuple[SpanProcessor, ...]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return ()
    # With no address given, OTLP would retry a collector that is not there, and slow each exit.
    wanted = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _setting("ENDPOINT") else "none")
    return tuple(_processor(name.strip()) for name in wanted.split(",") if name.strip() != "none")


def by_service(spans: Sequence["Span"]) -> list[list["Span"]]:
    batches: dict[object, list[Span]] = {}
    for span in spans:
        batches.setdefault(span.tracer, []).append(span)
    return list(batches.values())


class Converting(SpanExporter):
    """Converts trueup's spans to the SDK's type, so that any exporter can send them."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[Any]) -> SpanExportResult:
        # Some exporters, such as Zipkin's, give a whole batch the service name of its first span.
        results = [self._exporter.export([*map(_readable, it)]) for it in by_service(spans)]
        failed = SpanExportResult.FAILURE in results
        return SpanExportResult.FAILURE if failed else SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _readable(span: "Span") -> ReadableSpan:
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.tracer.resource,
        span.attributes,
        links=[*map(Link, span.links)],
        status=Status(span.status, span.description or None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=SCOPE,
    )


def _setting(name: str) -> str:
    env = os.environ
    return env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _processor(name: str) -> SpanProcessor:
    return BatchSpanProcessor(
        _exporter(name),
        max_queue_size=None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else QUEUE_SPANS,
        schedule_delay_millis=(
            None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else BATCH_MILLISECONDS
        ),
    )


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = _setting("PROTOCOL") or "http/protobuf"
        name = _OTLP.get(protocol, protocol)
    if name == _OTLP_OVER_HTTP:
        from trueup.core.runtime import otlp  # An agent that exports nothing saves its memory.

        return otlp.Exporter()
    for exporter in entry_points(group="opentelemetry_traces_exporter", name=name):
        return Converting(exporter.load()())
    raise Failure(
        f"the trace exporter {name!r} is not installed; install its OpenTelemetry package, "
        "or use OTLP over http/protobuf"
    )
