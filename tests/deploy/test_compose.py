"""The real docker-compose.yml and Containerfile, on a real engine.

No registry is in reach, so each public image has a stand-in. The base is Debian 13, on which the
Containerfile installs its own packages. Containers have Docker's default capabilities and limits.
"""

import json
import os
import re
import urllib.parse

import pytest
import yaml

from builders import machine_config
from rigs import docker, jaeger_relay, trixie
from rigs.images import login, os_config, pinned_set
from rigs.installs import copy_of_checkout
from rigs.machinesets import NAMESPACE, aws, machine_set
from rigs.programs import CHECKOUT, require
from rigs.waiting import eventually
from trueup.cli import wiring

COMPOSE = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]
WORKERS = ("worker-0", "worker-1", "worker-2")
NODES = (*WORKERS, "master-0")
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
JAEGER = f"""
FROM {IMAGES["TRUEUP_BASE_IMAGE"]}
COPY --from=stand-in/jaeger-programs /jaeger /jaeger
RUN python3 -m pip install opentelemetry-proto && ln -s /jaeger/busybox /usr/local/bin/wget
ENV JAEGER_DISABLED=true
CMD python3 /jaeger/relay.py & exec /jaeger/all-in-one
"""


def test_every_service_has_a_container_that_is_checked_and_kept_to_loopback():
    services = set(wiring.names()) - {"cluster"}  # It has nothing to do without a cluster.
    assert {name: COMPOSE[name]["command"][:2] for name in services} == {
        name: ["run", name] for name in services
    }
    for name, service in COMPOSE.items():
        assert service["image"].startswith("${TRUEUP_"), name
        assert "healthcheck" in service or name in ONE_SHOTS, name
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ())), name
    for name in services - {"api"}:
        assert COMPOSE[name]["volumes"][0].startswith(f"{name}:/state")
        assert f"{name}:/state/services/{name}" in COMPOSE["init"]["volumes"]
    for name in NODES:
        assert COMPOSE[name]["volumes"] == ["tokens:/tokens:ro", f"{name}:/node"]


def make_stand_ins(engine):
    trixie.load(engine, IMAGES["TRUEUP_BASE_IMAGE"])
    with engine.importing(IMAGES["TRUEUP_NATS_IMAGE"]) as image:
        image.program(require("nats-server-newest"), "/bin/nats-server")
    with engine.importing(IMAGES["TRUEUP_REGISTRY_IMAGE"], "CMD registry serve /config") as image:
        image.program(require("docker-registry"), "/bin/registry")
        image.write("/config", REGISTRY)
    with engine.importing("stand-in/jaeger-programs") as image:
        image.copy(require("jaeger-all-in-one"), "/jaeger/all-in-one")
        image.copy(require("busybox"), "/jaeger/busybox")
        image.copy(jaeger_relay.__file__, "/jaeger/relay.py")
    engine.run("docker", "build", "--tag", IMAGES["TRUEUP_JAEGER_IMAGE"], "-", input=JAEGER)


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
        self.wait_until_updated()

    def wait_until_updated(self):
        done = self.kubectl(
            "wait", "mcp/worker", "--for=condition=Updated", "--timeout=2m", check=False
        )
        assert done.returncode == 0, self.kubectl("describe", "mcp/worker").stdout

    def read(self, node, path):
        command = ("exec", f"trueup-{node}-1", "cat", f"/node/root{path}")
        return self.engine.run("docker", *command, check=False).stdout

    def trueup(self, *words):
        command = ("exec", "--env=KUBECONFIG=/state/kubeconfig", "trueup-api-1", "trueup")
        return self.engine.run("docker", *command, *words, check=False).stdout

    def jaeger(self, path, **query):
        url = f"http://127.0.0.1:16686/api/{path}?{urllib.parse.urlencode(query)}"
        return json.loads(self.engine.run("busybox", "wget", "-qO-", url).stdout)["data"] or []

    def push(self, name, files):
        """Push a small image, and return it by digest, under the name that the fleet uses."""
        with self.engine.importing(f"127.0.0.1:5001/{name}") as image:
            for path, text in files.items():
                image.write(path, text)
        pushed = self.engine.run("docker", "push", f"127.0.0.1:5001/{name}").stdout
        return f"registry:5000/{name}@{re.search(r'sha256:[0-9a-f]{64}', pushed)[0]}"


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


@pytest.fixture(scope="module")
def base(stack):
    stack.push("base", {"/etc/os-release": "ID=tiny\n"})
    return machine_config("00-base", os_image_url="registry:5000/base:latest")


def image_mode(base, containerfile):
    items = (login(), os_config(containerfile, "registry:5000"), base)
    return {"apiVersion": "v1", "kind": "List", "items": [item.manifest() for item in items]}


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
            heard = " ".join(stack.jaeger("services"))
            assert all(name in heard for name in ("api", "render", "rollout", "gateway", "agent"))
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

    def test_the_boot_image_race_is_in_jaeger(self, stack):
        example = CHECKOUT / "deploy/examples/race"
        stack.kubectl("apply", "-f", example / "machineset.yaml")
        machines = ("get", "machines", "--namespace", NAMESPACE, "--selector=set=web", "-oname")
        eventually(lambda: stack.kubectl(*machines).stdout)

        stack.kubectl("apply", "-f", example / "stream.yaml")

        [race] = eventually(lambda: json.loads(stack.trueup("races", "-ojson"))["items"])
        tags = json.dumps({"trueup.race": race["id"]})

        def both_writes_are_marked():
            marked = stack.jaeger("traces", service="trueup-races", tags=tags)
            spans = {span["spanID"] for trace in marked for span in trace["spans"]}
            assert {race["stale"]["spanID"], race["rival"]["spanID"]} <= spans
            return True

        eventually(both_writes_are_marked)
        assert (race["stale"]["writer"], race["rival"]["writer"]) == ("machines", "bootimage")
        assert race["stale"]["link"].startswith("http://127.0.0.1:16686/trace/")

    def test_a_pinned_image_is_pulled(self, stack):
        image = stack.push("tool", {"/tool": "pinned"})

        stack.roll_out(pinned_set("tools", image).manifest())

        storage = "/node/root/var/lib/containers/storage"
        place = f"containers-storage:[vfs@{storage}+/tmp/run]{image}"
        for node in WORKERS:
            inspect = ("exec", f"trueup-{node}-1", "skopeo", "inspect", "--config", place)
            eventually(lambda inspect=inspect: stack.engine.run("docker", *inspect))

    def test_an_os_image_is_built_and_pulled_through_the_registry(self, stack, base):
        stack.roll_out(image_mode(base, "FROM configs AS final\nRUN echo built >/built"))

        assert [stack.read(node, "/built") for node in WORKERS] == ["built\n"] * 3

    def test_a_broken_builder_is_blamed_and_goes_on_once_it_is_fixed(self, stack, base):
        netavark, aside = "/usr/lib/podman/netavark", "/netavark"
        stack.engine.run("docker", "exec", "trueup-builder-1", "mv", netavark, aside)
        steps = "RUN echo early >/early\nFROM configs AS final\nRUN <<END\ncp /early /late\nEND"
        stack.kubectl("apply", "-f", "-", input=yaml.safe_dump(image_mode(base, steps)))

        stack.kubectl("wait", "mcp/worker", "--for=condition=ImageBuildDegraded", "--timeout=2m")

        config = json.loads(stack.kubectl("get", "machineosconfig/worker", "-ojson").stdout)
        [degraded] = [
            entry for entry in config["status"]["conditions"] if entry["type"] == "Degraded"
        ]
        assert degraded["reason"] == "BuilderBroken"
        for subject in (
            "mcp/worker",
            f"machineosbuild/{config['status']['machineOSBuild']['name']}",
        ):
            [cause] = json.loads(stack.trueup("explain", subject, "-ojson"))["causes"]
            assert "netavark" in cause["message"]
            assert "builder" in cause["advice"]
            assert "registry" not in cause["advice"]
        stack.engine.run("docker", "exec", "trueup-builder-1", "mv", aside, netavark)
        stack.wait_until_updated()
        assert stack.read("worker-0", "/late") == "early\n"
