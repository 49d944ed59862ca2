"""The control planes under test, with TLS, validation and fsync on, and trueup's spans exported."""

import contextlib
import os
import re
import tempfile
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from benchmarks.https import CONFIGS, POOLS, Server
from builders import machine_config
from rigs.fleet import Fleet, SplitFleet
from rigs.kubernetes import Kubernetes
from rigs.programs import CHECKOUT, require
from rigs.waiting import eventually

KUBE = "kube-apiserver with etcd"
FOLDER = "/etc/bench"
NO_REBOOT = {
    "apiVersion": "operator.openshift.io/v1",
    "kind": "MachineConfiguration",
    "metadata": {"name": "cluster"},
    "spec": {"nodeDisruptionPolicy": {"files": [{"path": FOLDER, "actions": [{"type": "None"}]}]}},
}


def files(label, count=1):
    """Files of 1 KiB, by name. Each label gives other contents."""
    return {f"file-{n}": f"{label} {n}\n".ljust(1024, "#") for n in range(count)}


def config(name, contents, folder=FOLDER):
    return machine_config(name, {f"{folder}/{n}": text for n, text in contents.items()}).manifest()


@dataclass(frozen=True)
class Bench:
    """What every benchmark is given."""

    root: Path
    collector: str
    rounds: int = 5
    nodes: int = 100_000

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.root))

    def dev(self, nodes):
        return Fleet(self.folder(), nodes, env=self._environment())

    def split(self, *services, **options):
        """NATS has the settings of its systemd unit."""
        unit = (CHECKOUT / "deploy/systemd/trueup-nats.service").read_text()
        env = self._environment() | dict(re.findall(r"^Environment=(\w+)=(.*)", unit, re.M))
        return SplitFleet(self.folder(), "", services=services, env=env, **options)

    @contextlib.contextmanager
    def cluster(self):
        """A kube-apiserver that serves MachineConfigs."""
        with Kubernetes(self.folder()) as cluster:
            cluster.kubectl("create", "-f", Path(__file__).with_name("machineconfigs.yaml"))
            eventually(lambda: cluster.http.get(CONFIGS).is_success)
            yield cluster

    @contextlib.contextmanager
    def kube(self):
        with self.cluster() as cluster:
            yield Server(cluster.url, str(cluster.authority), cluster.tokens["admin"])

    def _environment(self):
        return {
            "TRUEUP_NATS_SERVER": require("nats-server-newest"),
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.collector,
        }


def api(fleet):
    state = fleet.directory
    settings = (state.nats / "nats.conf").read_text().splitlines()
    if "sync_interval: always" not in map(str.strip, settings):
        raise RuntimeError("this nats-server does not fsync each write, as etcd does")
    token = yaml.safe_load(fleet.kubeconfig.read_text())["users"][0]["user"]["token"]
    return Server(state.site.api, str(state.authority), token)


async def pool_updated(server, nodes, name="worker"):
    """Wait as `kubectl wait` does, and for the pool to have this many nodes."""
    await pool_has(server, name, "Updated", readyMachineCount=nodes)


async def pool_has(server, name="worker", condition=None, **counts):
    async with server.watch(POOLS, f"fieldSelector=metadata.name={name}") as pools:
        async for pool in pools:
            status = pool.get("status", {})
            true = {
                entry["type"] for entry in status.get("conditions", ()) if entry["status"] == "True"
            }
            if "Degraded" in true:
                raise RuntimeError(f"the pool is degraded: {status['conditions'][-1]['message']}")
            if condition in (None, *true) and counts.items() <= status.items():
                return
    raise RuntimeError("the watch on the pool ended")


def plain_environment():
    """Without what would stop a Python program from caching its bytecode."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


@contextlib.contextmanager
def collector():
    """An OTLP endpoint that drops what it is sent. A real one would be on another machine."""

    class Drop(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Drop) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
