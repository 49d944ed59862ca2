import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from trueup.core.domain.failure import Failure
from trueup.core.runtime import otlp, span_export
from trueup.core.runtime.tracing import Tracer, trace_id, traceparent

TRACE, SPAN = "1" * 32, "2" * 16
PARENT = f"00-{TRACE}-{SPAN}-01"


@pytest.fixture
def exporter(monkeypatch):
    exporter = InMemorySpanExporter()
    processor = SimpleSpanProcessor(span_export.Converting(exporter))
    monkeypatch.setattr(span_export, "processors", lambda: (processor,))
    return exporter


def test_spans_are_encoded_as_the_sdk_would_encode_them(exporter):
    api, agent = Tracer("api"), Tracer("agent", "node-1")
    attributes = {"text": "é", "number": 7, "share": 0.5, "flag": False}
    with pytest.raises(Failure), api.span("outer", parent=PARENT, attributes=attributes) as outer:
        with api.span("inner", links=[PARENT, ""]) as inner:
            pass
        raise Failure("no")
    with agent.span("root", start_ns=1, end_ns=2) as root:
        pass

    assert otlp.encoded([inner, outer, root]) == encode_spans(exporter.get_finished_spans())
    assert (inner.parent, outer.description, root.parent) == (outer.context, "no", None)
    assert traceparent() == ""


@pytest.mark.parametrize(
    "parent", ["", "x", f"00-{'0' * 32}-{SPAN}-01", f"00-{TRACE}-{'0' * 16}-01", f"ff{PARENT[2:]}"]
)
def test_a_parent_that_is_not_valid_starts_a_new_trace(parent):
    with Tracer("api").span("request", parent=parent) as span:
        assert span.parent is None and trace_id(traceparent()) not in (TRACE, "0" * 32)


@pytest.mark.parametrize(
    ("sampler", "kept"),
    [
        (None, ["root", "sampled"]),
        ("always_on", ["root", "sampled", "unsampled"]),
        ("parentbased_always_off", ["sampled"]),
    ],
)
def test_the_standard_variable_chooses_the_spans_to_export(exporter, monkeypatch, sampler, kept):
    if sampler:
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    tracer = Tracer("api")
    for name, parent in (("root", ""), ("sampled", PARENT), ("unsampled", f"{PARENT[:-2]}00")):
        with tracer.span(name, parent=parent):
            assert traceparent()
    assert [span.name for span in exporter.get_finished_spans()] == kept
