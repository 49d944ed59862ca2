from opentelemetry.sdk.trace.export import ConsoleSpanExporter

from trueup.runtime import tracing


def test_services_in_one_process_never_share_a_batch_outside_otlp(monkeypatch):
    batches = []
    monkeypatch.setattr(ConsoleSpanExporter, "export", lambda _, spans: batches.append(spans))
    processor = tracing._processor("console")
    monkeypatch.setattr(tracing, "_processors", lambda: (processor,))

    for service in ("machines", "bootimage"):
        with tracing.Tracer(service).span("write"):
            pass
    processor.shutdown()

    names = [[span.resource.attributes["service.name"] for span in batch] for batch in batches]
    assert names == [["trueup-machines"], ["trueup-bootimage"]]
