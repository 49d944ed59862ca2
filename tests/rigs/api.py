"""The api service by itself over a real NATS, on a thread, so that tests may block on kubectl."""

import contextlib
import json
import socket
import ssl
from functools import partial

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal

from rigs.kubectl import Kubectl
from rigs.nats import NatsServer
from rigs.services import WRITES_ANYTHING, World
from trueup.api.http.exchange import Access, Caller
from trueup.api.http.limits import Limits
from trueup.api.service import service
from trueup.core.runtime.bus import connect
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.trust import certificates

MCO = "/apis/machineconfiguration.openshift.io"
CONFIGS, POOLS, NODES = f"{MCO}/v1/machineconfigs", f"{MCO}/v1/machineconfigpools", "/api/v1/nodes"


def merge(http, path, patch):
    return http.patch(path, json=patch, headers={"Content-Type": "application/merge-patch+json"})


@contextlib.contextmanager
def watching(http, path, **query):
    """The events of a watch, which has begun by the time that they are given."""
    with http.stream("GET", path, params={"watch": "true", **query}) as answer:
        answer.raise_for_status()
        yield map(json.loads, answer.iter_lines())


class Api:
    """One copy of the service. `http` is an admin's client, and `reader` a read-only one."""

    def __init__(self, plane, make=None, **options):
        """`make` builds the service from a listener and its TLS settings, for other tokens."""
        self.plane = plane
        self.tokens = {
            "admin": Caller("admin", Access.ADMIN),
            "reader": Caller("reader", Access.READER),
        }
        listener = plane.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # uvloop sets this for the real server. Without it, each answer's body would wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.url = f"https://127.0.0.1:{self.port}"
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(plane.certificate, plane.key)
        make = make or partial(service, authenticate=lambda _, it: self.tokens.get(it), **options)
        self.runtime = plane.start(make(listener, tls))
        self.http, self.reader = self.client("admin"), self.client("reader")
        self.http.get("/readyz").raise_for_status()

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx2.Client(
            base_url=self.url, verify=self.plane.trust, headers=headers, trust_env=False, timeout=60
        )
        return self.plane.stack.enter_context(client)

    def connect(self):
        """A bare TLS connection, for what an HTTP client will not do."""
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        return self.plane.trust.wrap_socket(plain, server_hostname="127.0.0.1")

    def kubectl(self, token="admin", program="kubectl"):
        path = self.plane.folder / f"kubeconfig-{self.port}-{token}"
        cluster = {"server": self.url, "certificate-authority": str(self.plane.authority)}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": token, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": token}}],
        }
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
        return Kubectl(path, program)


class ControlPlaneRig:
    """A store that the test can write to directly, and whichever services the test starts."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.certificate, self.key = folder / "server.crt", folder / "server.key"
        authority = certificates.new_authority()
        server = certificates.new_server(authority, ["127.0.0.1"])
        self.authority = folder / "ca.crt"
        self.authority.write_bytes(authority.certificate)
        self.certificate.write_bytes(server.certificate)
        self.key.write_bytes(server.key)
        self.trust = ssl.create_default_context(cafile=self.authority)
        self.nats = stack.enter_context(NatsServer(folder))
        self.portal = stack.enter_context(start_blocking_portal())
        bus = self.portal.wrap_async_context_manager(connect(self.nats.address, "test"))
        self.world = World(JetStreamStore(stack.enter_context(bus)))
        stack.callback(self.portal.call, self.world.stop)
        self.world.hand = self.start(WRITES_ANYTHING)

    def start(self, to_start):
        return self.portal.call(self.world.start, to_start)

    def api(self, *, routes=(), **limits):
        return Api(self, routes=routes, limits=Limits(**limits))

    def put(self, *records):
        self.portal.call(self.world.put, *records)

    def delete(self, kind, key):
        self.portal.call(self.world.delete, kind, key)

    def get(self, kind, key):
        self.portal.call(self.world.hand.sync)
        return self.world.get(kind, key)

    def revision(self):
        return self.portal.call(self.world.store.revision)


@pytest.fixture(scope="module")
def api_plane(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield ControlPlaneRig(tmp_path_factory.mktemp("api"), stack)


@pytest.fixture(scope="module")
def api(api_plane):
    return api_plane.api()
