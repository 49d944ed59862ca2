import pytest
from opentelemetry.sdk.trace.export import ConsoleSpanExporter

from trueup.cli.wiring.api import local_jaeger
from trueup.core.runtime import span_export, tracing


def test_services_in_one_process_never_share_a_batch_outside_otlp(monkeypatch):
    batches = []
    monkeypatch.setattr(ConsoleSpanExporter, "export", lambda _, spans: batches.append(spans))
    processor = span_export._processor("console")
    monkeypatch.setattr(span_export, "processors", lambda: (processor,))

    for service in ("machines", "bootimage"):
        with tracing.Tracer(service).span("write"):
            pass
    processor.shutdown()

    names = [[span.resource.attributes["service.name"] for span in batch] for batch in batches]
    assert names == [["trueup-machines"], ["trueup-bootimage"]]


@pytest.mark.parametrize(
    ("endpoint", "pages"),
    [
        ("http://127.0.0.1:4318", "http://127.0.0.1:16686"),
        ("http://localhost:4317/", "http://localhost:16686"),
        ("http://127.0.0.1:43180", ""),
        ("https://collector.test:4318", ""),
        ("", ""),
    ],
)
def test_only_a_standard_local_collector_is_taken_for_jaeger(monkeypatch, endpoint, pages):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", raising=False)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)

    assert local_jaeger() == pages
