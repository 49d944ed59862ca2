"""Into image mode and out again, with a process for each service and a registry with a password."""

import subprocess

import pytest

from builders import machine_config
from rigs.fleet import CORE, SplitFleet
from rigs.images import login, os_config, processes_running, require_image_tools, running
from rigs.registry import os_files
from rigs.waiting import eventually
from trueup.agent.images.slots import MARKER
from trueup_schemas.names import CONFIG_NAMESPACE, REBUILD

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def test_a_pool_enters_and_leaves_image_mode_through_a_killed_builder(
    tmp_path, registry, locked_registry, otlp
):
    def everywhere(path):
        (text,) = {fleet.read(node, path) for node in fleet.nodes}
        return text

    def log():
        return fleet.trueup("logs", "machineosconfig/worker", check=False).stdout

    require_image_tools()
    host, logins = locked_registry.host, locked_registry.docker_config()
    base = locked_registry.push("fleet/base:stable", os_files())
    gate = f"until wget -qO- http://{registry.host}/v2/gate/tags/list 2>&-; do sleep 0.2; done"
    config = os_config(running(f"echo at-$((6*7)); {gate}; echo built >/usr/made"), host)
    env = otlp.environment | {"TRUEUP_INSECURE_REGISTRY": host, "no_proxy": "127.0.0.1"}
    with SplitFleet(tmp_path, services=(*CORE, "builder"), env=env) as fleet:
        fleet.apply(
            login(logins),
            login(logins, "pull-secret", CONFIG_NAMESPACE),
            machine_config(
                "00-base", {"/etc/motd": "hi"}, os_image_url=f"{host}/fleet/base:stable"
            ),
        )
        fleet.wait()
        assert everywhere(MARKER) == base

        fleet.apply(config)
        eventually(lambda: "at-42" in log())
        command = [*fleet.program, "logs", "-f", "machineosconfig/worker"]
        with subprocess.Popen(
            command, env=fleet.env, stdout=subprocess.PIPE, text=True
        ) as follower:
            assert any("at-42" in line for line in follower.stdout)
            assert processes_running(gate)
            fleet.kill("builder")
            eventually(lambda: not processes_running(gate))
            fleet.start("builder")
            registry.push("gate", {"open": ""})
            fleet.wait()
            followed = follower.stdout.read()

        image = fleet.get("machineosconfig/worker")["status"]["currentImagePullSpec"]
        assert "starting again" in followed
        assert followed.endswith(f"built {image}\n")
        assert [everywhere(p) for p in ("/usr/made", "/etc/motd", MARKER)] == [
            "built\n",
            "hi",
            image,
        ]
        reader = ("--kubeconfig", fleet.read_only_kubeconfig)
        assert fleet.trueup("logs", "machineosconfig/worker", *reader, check=False).returncode

        (applied,) = [s for s in otlp.spans if s.name == "write MachineOSConfig worker"]

        def traced():
            names = {(s.service, s.name.split()[0]) for s in otlp.trace(applied.trace_id)}
            assert {("trueup-builder", w) for w in ("pull", "build", "check", "push")} <= names
            return any(service == "trueup-agent" for service, _ in names)

        eventually(traced)

        fleet.kubectl("annotate", "machineosconfig/worker", f"{REBUILD}=")
        fleet.wait()
        assert everywhere(MARKER) not in (image, base)
        assert REBUILD not in fleet.get("machineosconfig/worker")["metadata"]["annotations"]

        fleet.kubectl("delete", "machineosconfig/worker")
        fleet.wait()
        assert [everywhere(p) for p in ("/usr/made", "/etc/motd", MARKER)] == [None, "hi", base]
        assert fleet.get("machineosbuilds")["items"] == []

        fleet.kubectl("delete", "mc/00-base")
        fleet.wait()
        assert [everywhere(p) for p in ("/usr/bin/busybox", "/etc/motd", MARKER)] == [None] * 3
        for secret in (locked_registry.password, logins, "at-42"):
            assert secret not in fleet.logs() + repr(otlp.spans)
