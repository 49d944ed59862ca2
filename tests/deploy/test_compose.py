"""The real docker-compose.yml and Containerfile, on a real engine.

No registry is in reach, so each public image has a stand-in made of this machine's programs.
"""

import json
import os
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from builders import machine_config
from rigs import docker
from rigs.installs import copy_of_checkout, libraries
from rigs.machinesets import NAMESPACE, aws, machine_set
from rigs.programs import CHECKOUT, require
from rigs.waiting import eventually
from trueup.cli import wiring
from trueup_schemas.names import MCO_NAMESPACE

COMPOSE = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]
NODES = ("worker-0", "worker-1", "worker-2", "master-0")
ONE_SHOTS = ("init", "tokens")
OWNER = 1234

IMAGES = {
    "TRUEUP_BASE_IMAGE": "stand-in/python",
    "TRUEUP_NATS_IMAGE": "stand-in/nats",
    "TRUEUP_REGISTRY_IMAGE": "stand-in/registry",
    "TRUEUP_JAEGER_IMAGE": "stand-in/jaeger",
}
REGISTRY = """
version: 0.1
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: ":5000"}
"""
OS_CONFIG = """
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineOSConfig
metadata: {name: worker}
spec:
  machineConfigPool: {name: worker}
  imageBuilder: {imageBuilderType: Job}
  renderedImagePushSecret: {name: login}
  renderedImagePushSpec: registry:5000/os:latest
  containerFile: [{content: "FROM configs AS final\\nRUN echo built >/built"}]
"""
# The Jaeger that can be installed here is too old for OTLP. This lists who has sent spans.
JAEGER = """
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

heard = set()

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            fields = {each.key: each.value.string_value for each in batch.resource.attributes}
            heard.add(fields["service.name"])
        self.do_GET(b"")

    def do_GET(self, body=None):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join(heard).encode() if body is None else body)

Thread(target=ThreadingHTTPServer(("", 4318), Handler).serve_forever, daemon=True).start()
ThreadingHTTPServer(("", 16686), Handler).serve_forever()
"""


def test_every_service_has_a_container_that_is_checked_and_kept_to_loopback():
    assert {name: COMPOSE[name]["command"][:2] for name in wiring.names()} == {
        name: ["run", name] for name in wiring.names()
    }
    for name, service in COMPOSE.items():
        assert service["image"].startswith("${TRUEUP_"), name
        assert "healthcheck" in service or name in ONE_SHOTS, name
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ())), name
    for name in NODES:
        assert COMPOSE[name]["volumes"] == ["tokens:/tokens:ro", f"{name}:/node"]


def make_python_image(engine):
    """Python, with all that the Containerfile would otherwise download."""
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    library, python = Path(sysconfig.get_path("stdlib", vars=base)), Path(sys.executable).resolve()
    offline = "ENV PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PATH=/venv/bin:/usr/bin:/bin"
    with engine.importing(IMAGES["TRUEUP_BASE_IMAGE"], offline) as image:
        image.program(python, python)
        unused = ("site-packages", "dist-packages", "test", "idlelib", "tkinter", "ensurepip")
        image.copy(library, library, without=(*unused, "config-*", "*.opt-?.pyc"))
        image.write("/venv/pyvenv.cfg", f"home = {python.parent}\n")
        image.link("/venv/bin/python3", python)
        for each in libraries("pip", "hatchling", "lightkube"):
            image.copy(each, f"/venv/lib/{library.name}/site-packages/{each.name}")
            image.libraries_of(*each.glob("**/*.so"))
        image.libraries_of(*library.glob("lib-dynload/*.so"))
        for name in ("buildah", "skopeo", "umoci", "unshare", "setpriv", "mount"):
            image.program(require(name), f"/usr/bin/{name}")
        # BusyBox's own shell would prefer its own `mount`.
        image.program(require("dash"), "/usr/bin/sh")
        image.copy("/etc/containers/policy.json", "/etc/containers/policy.json")


def make_stand_ins(engine):
    make_python_image(engine)
    with engine.importing(IMAGES["TRUEUP_NATS_IMAGE"]) as image:
        image.program(require("nats-server-newest"), "/bin/nats-server")
    with engine.importing(IMAGES["TRUEUP_REGISTRY_IMAGE"], "CMD registry serve /config") as image:
        image.program(require("docker-registry"), "/bin/registry")
        image.write("/config", REGISTRY)
    recipe = f"FROM {IMAGES['TRUEUP_BASE_IMAGE']}\nCMD {json.dumps(['python3', '-c', JAEGER])}"
    engine.run("docker", "build", "--tag", IMAGES["TRUEUP_JAEGER_IMAGE"], "-", input=recipe)


class Stack:
    def __init__(self, engine, folder):
        self.engine, self.folder = engine, folder
        self.kubeconfig = folder / ".compose/kubeconfig"

    def compose(self, *words, **options):
        return self.engine.run("docker-compose", *words, cwd=self.folder, env=IMAGES, **options)

    def kubectl(self, *words, **options):
        return self.engine.run("kubectl", f"--kubeconfig={self.kubeconfig}", *words, **options)

    def roll_out(self, manifest):
        self.kubectl("apply", "-f", "-", input=yaml.safe_dump(manifest))
        done = self.kubectl(
            "wait", "mcp/worker", "--for=condition=Updated", "--timeout=2m", check=False
        )
        assert done.returncode == 0, self.kubectl("describe", "mcp/worker").stdout

    def read(self, node, path):
        command = ("exec", f"trueup-{node}-1", "cat", f"/node/root{path}")
        return self.engine.run("docker", *command, check=False).stdout


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with docker.engine() as engine:
        stack = Stack(engine, copy_of_checkout(tmp_path_factory.mktemp("compose")))
        os.chown(stack.folder / "docker-compose.yml", OWNER, OWNER)
        make_stand_ins(engine)
        try:
            stack.compose("up", "--wait", "--wait-timeout=300")
            yield stack
        finally:
            print(stack.compose("logs", "--tail=8").stdout)
            stack.compose("kill")


@pytest.mark.slow
@pytest.mark.timeout(600)
class TestUp:
    def test_the_kubeconfig_is_the_users_alone(self, stack):
        facts = stack.kubeconfig.stat()
        assert (facts.st_uid, facts.st_mode & 0o777) == (OWNER, 0o600)

    def test_a_config_reaches_the_workers_and_its_spans_reach_jaeger(self, stack):
        stack.roll_out(machine_config("50-hello", {"/etc/hello": "hi"}).manifest())
        assert [stack.read(node, "/etc/hello") for node in NODES] == ["hi", "hi", "hi", ""]

        def all_were_heard():
            heard = stack.engine.run("busybox", "wget", "-qO-", "http://127.0.0.1:16686").stdout
            assert all(each in heard for each in ("api", "render", "rollout", "gateway", "agent"))
            return True

        eventually(all_were_heard)

    def test_a_machineset_yields_a_ready_node(self, stack):
        stack.roll_out(machine_set("more", aws("ami-1"), replicas=1).manifest())
        wait = ("wait", "--namespace", NAMESPACE, "--timeout=60s")
        stack.kubectl(*wait, "machineset/more", "--for=jsonpath={.status.readyReplicas}=1")

    def test_new_containers_carry_on_from_the_volumes(self, stack):
        nodes = ("get", "nodes", "-o", "jsonpath={.items[*].metadata.uid}")
        before = stack.kubectl(*nodes).stdout
        stack.compose("up", "--detach", "--force-recreate", "--no-deps", "init", "nats", "worker-0")
        eventually(lambda: stack.kubectl(*nodes))
        stack.roll_out(machine_config("50-again", {"/etc/again": "hi"}).manifest())
        assert (stack.kubectl(*nodes).stdout, stack.read("worker-0", "/etc/again")) == (
            before,
            "hi",
        )

    def test_an_os_image_is_built_and_pulled_through_the_registry(self, stack):
        with stack.engine.importing("127.0.0.1:5001/base") as image:
            image.write("/etc/os-release", "ID=tiny\n")
        stack.engine.run("docker", "push", "127.0.0.1:5001/base")
        login = ("docker-registry", "login", "--docker-username=a", "--docker-password=b")
        stack.kubectl("create", "secret", *login, "--namespace", MCO_NAMESPACE)
        base = machine_config("00-base", os_image_url="registry:5000/base:latest").manifest()
        stack.roll_out(
            {"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(OS_CONFIG), base]}
        )
        assert stack.read("worker-2", "/built") == "built\n"
