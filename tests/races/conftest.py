from datetime import timedelta

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from trueup.core.runtime import span_export
from trueup.races.rules import detection


@pytest.fixture
def exported(monkeypatch):
    exporter = InMemorySpanExporter()
    processor = SimpleSpanProcessor(span_export.Converting(exporter))
    monkeypatch.setattr(span_export, "processors", lambda: (processor,))
    monkeypatch.setattr(detection, "SETTLE", timedelta(seconds=0.05))
    return exporter
