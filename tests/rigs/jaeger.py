"""A real Jaeger, with every port on loopback.

The release that can be installed here predates OTLP, so spans go in by Zipkin's protocol, which
keeps parents and attributes but drops links. `rigs.otlp` is the one to check links with.
"""

import contextlib
import subprocess

import httpx2
import pytest

from rigs.kubernetes import free_ports
from rigs.programs import require
from rigs.waiting import eventually

_LISTENERS = (
    "query.http-server.host-port",
    "collector.zipkin.host-port",
    "admin.http.host-port",
    "query.grpc-server.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
)


class Jaeger:
    def __init__(self, folder):
        self._log = folder / "jaeger.log"
        self._addresses = [f"127.0.0.1:{port}" for port in free_ports(len(_LISTENERS))]
        self.url = f"http://{self._addresses[0]}"
        self.environment = {
            "OTEL_TRACES_EXPORTER": "zipkin_json",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{self._addresses[1]}/api/v2/spans",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "TRUEUP_JAEGER_URL": self.url,
        }

    def __enter__(self):
        flags = [f"--{name}={at}" for name, at in zip(_LISTENERS, self._addresses, strict=True)]
        with contextlib.ExitStack() as stack, self._log.open("w") as log:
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
            eventually(self._ready)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def traces(self, service, **query):
        """As the search page finds them. `tags` is JSON text."""
        found = self._http.get("/api/traces", params={"service": service, **query})
        return found.raise_for_status().json()["data"]

    def spans(self, trace_id):
        """A trace's spans by id, each with its `service`, `parent`, and `tags` as a dict."""
        return {
            span["spanID"]: span
            | {
                "service": trace["processes"][span["processID"]]["serviceName"],
                "parent": next((each["spanID"] for each in span["references"]), ""),
                "tags": {tag["key"]: tag["value"] for tag in span["tags"]},
            }
            for trace in self._http.get(f"/api/traces/{trace_id}").json()["data"] or ()
            for span in trace["spans"]
        }

    def _ready(self):
        if self._process.poll() is not None:
            raise RuntimeError(self._log.read_text()[-2000:])
        with contextlib.suppress(httpx2.TransportError):
            return self._http.get(f"http://{self._addresses[2]}/").is_success


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server
