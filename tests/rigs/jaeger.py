"""A real Jaeger, with every port on loopback.

The release that conda-forge has predates OTLP. So a relay takes the OTLP that trueup exports, and
passes each span on in Jaeger's older Thrift format, with links as references, as new releases do.
"""

import contextlib
import struct
import subprocess

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from rigs.otlp import Receiver
from rigs.programs import require
from rigs.waiting import eventually
from trueup.cli.wiring._local_nats import reserved_port

_LISTENERS = (
    "query.http-server.host-port",
    "collector.http-server.host-port",
    "admin.http.host-port",
    "query.grpc-server.host-port",
    "collector.grpc-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
)


class Jaeger:
    def __init__(self, folder):
        self._log = folder / "jaeger.log"

    def __enter__(self):
        with contextlib.ExitStack() as stack, self._log.open("w") as log:
            addresses = [f"127.0.0.1:{stack.enter_context(reserved_port())}" for _ in _LISTENERS]
            flags = [f"--{name}={at}" for name, at in zip(_LISTENERS, addresses, strict=True)]
            self.url = f"http://{addresses[0]}"
            # Jaeger would otherwise trace itself, to the default port of an agent.
            self._process = stack.enter_context(
                subprocess.Popen(
                    [require("jaeger-all-in-one"), *flags],
                    env={"JAEGER_DISABLED": "true"},
                    stdout=log,
                    stderr=log,
                )
            )
            stack.callback(self._process.kill)
            self._http = stack.enter_context(httpx2.Client(base_url=self.url, trust_env=False))
            eventually(lambda: self._ready(addresses[2]))
            relay = stack.enter_context(_Relay(self._http, f"http://{addresses[1]}"))
            self.environment = relay.environment | {"TRUEUP_JAEGER_URL": self.url}
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def traces(self, service, **query):
        """As the search page finds them. `tags` is JSON text."""
        found = self._http.get("/api/traces", params={"service": service, **query})
        return found.raise_for_status().json()["data"]

    def spans(self, trace_id):
        """A trace's spans by id, each with its `service`, and `tags` as a dict."""
        return {
            span["spanID"]: span
            | {
                "service": trace["processes"][span["processID"]]["serviceName"],
                "tags": {tag["key"]: tag["value"] for tag in span["tags"]},
            }
            for trace in self._http.get(f"/api/traces/{trace_id}").json()["data"] or ()
            for span in trace["spans"]
        }

    def _ready(self, admin):
        if self._process.poll() is not None:
            raise RuntimeError(self._log.read_text()[-2000:])
        with contextlib.suppress(httpx2.TransportError):
            return self._http.get(f"http://{admin}/").is_success


class _Relay(Receiver):
    def __init__(self, http, collector):
        super().__init__()
        self._http, self._url = http, f"{collector}/api/traces"

    def _collect(self, body):
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            resource = {each.key: each.value.string_value for each in batch.resource.attributes}
            spans = [_span(span) for scope in batch.scope_spans for span in scope.spans]
            _, data = _thrift({1: {1: resource["service.name"]}, 2: spans})
            headers = {"Content-Type": "application/x-thrift"}
            self._http.post(self._url, content=data, headers=headers).raise_for_status()


def _span(span):
    """The fields of a Span in jaeger.thrift, by number. Every tag becomes text."""
    follows_from, sampled, text = _Int32(1), _Int32(1), _Int32(0)
    return {
        1: span.trace_id[8:],
        2: span.trace_id[:8],
        3: span.span_id,
        4: span.parent_span_id or 0,
        5: span.name,
        6: [
            {1: follows_from, 2: link.trace_id[8:], 3: link.trace_id[:8], 4: link.span_id}
            for link in span.links
        ],
        7: sampled,
        8: span.start_time_unix_nano // 1000,
        9: (span.end_time_unix_nano - span.start_time_unix_nano) // 1000,
        10: [
            {1: tag.key, 2: text, 3: str(getattr(tag.value, tag.value.WhichOneof("value")))}
            for tag in span.attributes
        ],
    }


class _Int32(int):
    pass


def _thrift(value):
    """A value's type code and bytes in Thrift's binary protocol. Dicts are structs; bytes, ids."""
    match value:
        case _Int32():
            return 8, struct.pack(">i", value)
        case int():
            return 10, struct.pack(">q", value)
        case bytes():
            return 10, value
        case str():
            return 11, struct.pack(">i", len(value.encode())) + value.encode()
        case list():
            items = b"".join(_thrift(each)[1] for each in value)
            return 15, struct.pack(">bi", 12, len(value)) + items
    fields = ((number, *_thrift(each)) for number, each in value.items())
    return 12, b"".join(struct.pack(">bh", code, at) + data for at, code, data in fields) + b"\0"


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server
