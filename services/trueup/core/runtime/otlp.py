"""Exports spans as OTLP over HTTP. It reuses the SDK's transport, but not its slow encoder."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import SpanContext

from trueup.core.runtime.span_export import SCOPE, by_service

if TYPE_CHECKING:
    from trueup.core.runtime.tracing import Span

_INTERNAL = trace_pb2.Span.SPAN_KIND_INTERNAL
_LOCAL = trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE = _LOCAL | trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_VALUES = {bool: "bool_value", int: "int_value", float: "double_value"}


class Exporter(OTLPSpanExporter):
    def export(self, spans: Sequence[Any]) -> SpanExportResult:
        sent = self._client.export(encoded(spans).SerializeToString())
        return SpanExportResult.SUCCESS if sent.success else SpanExportResult.FAILURE


def encoded(spans: Sequence["Span"]) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    for batch in by_service(spans):
        service = request.resource_spans.add()
        _add_attributes(service.resource.attributes, batch[0].tracer.resource.attributes)
        scope = service.scope_spans.add()
        scope.scope.name = SCOPE.name
        for span in batch:
            _add_span(scope.spans, span)
    return request


def _add_span(spans: Any, span: "Span") -> None:
    added = spans.add(
        trace_id=span.context.trace_id.to_bytes(16),
        span_id=span.context.span_id.to_bytes(8),
        parent_span_id=span.parent.span_id.to_bytes(8) if span.parent else b"",
        flags=_flags(span.parent),
        name=span.name,
        kind=_INTERNAL,
        start_time_unix_nano=span.start_ns,
        end_time_unix_nano=span.end_ns,
    )
    _add_attributes(added.attributes, span.attributes)
    for link in span.links:
        trace_id, span_id = link.trace_id.to_bytes(16), link.span_id.to_bytes(8)
        added.links.add(trace_id=trace_id, span_id=span_id, flags=_flags(link))
    added.status.code = span.status.value
    if span.description:
        added.status.message = span.description


def _add_attributes(fields: Any, attributes: Mapping[str, object]) -> None:
    for key, value in attributes.items():
        if field := _VALUES.get(type(value)):
            setattr(fields.add(key=key).value, field, value)
        else:
            fields.add(key=key).value.string_value = str(value)


def _flags(other: SpanContext | None) -> int:
    return _REMOTE if other and other.is_remote else _LOCAL
