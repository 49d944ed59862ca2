"""An agent of the release works with today's control plane."""

import shutil

import pytest

from builders import machine_config, rollout_policy
from released.fleets import old_program, python_of
from rigs import agent_builds
from rigs.broken_agents import ask_for, node_info, why_degraded
from rigs.fleet import Fleet
from rigs.nspawn import Debian
from rigs.waiting import eventually

pytestmark = pytest.mark.slow

APP = {"name": "app.service", "contents": "[Service]\nExecStart=/bin/true\n"}


@pytest.fixture
def old_trueup(tmp_path):
    return old_program(tmp_path)


def test_an_old_agent_joins_updates_and_rolls_back(old_trueup, tmp_path):
    with Fleet(tmp_path, nodes="", flags=("--drain-command", "true")) as fleet:
        where = ("--host", "sandbox", "--state", fleet.root("old").parent)
        fleet.run(*old_trueup, "join", fleet.token(), "--name", "old", *where)
        fleet.add("agent-old", *old_trueup, "agent", *where)
        fleet.wait("node/old", "Ready")
        fleet.wait()

        joined = fleet.boot_ids()
        fleet.apply(machine_config("50-app", {"/etc/app": "good"}, units=[APP]))
        fleet.wait()
        assert fleet.read("old", "/etc/app") == "good"
        assert fleet.boot_ids() != joined

        fleet.apply(
            rollout_policy("checks", healthChecks=[{"unit": APP["name"], "timeoutSeconds": 5}])
        )
        masked = {"name": APP["name"], "mask": True}
        fleet.apply(machine_config("60-bad", {"/etc/app": "bad"}, units=[masked]))
        eventually(lambda: "RolledBack" in fleet.trueup("explain", "node/old", "-o", "json").stdout)
        assert fleet.condition("mcp/worker", "NodeDegraded")["status"] == "True"
        assert fleet.read("old", "/etc/app") == "good"
        assert fleet.read("old", "/etc/systemd/system/app.service") == APP["contents"]

        fleet.kubectl("delete", "rolloutpolicy/checks", "mc/60-bad", "mc/50-app")
        fleet.wait()
        assert fleet.read("old", "/etc/app") is None
        assert fleet.condition("mcp/worker", "NodeDegraded")["status"] == "False"
        assert not fleet.get("node/old")["spec"].get("unschedulable")


@pytest.mark.timeout(300)
def test_an_old_agent_is_told_how_to_become_one_that_upgrades_itself(old_trueup, tmp_path):
    builds = [agent_builds.repacked(tmp_path / f"{v}.tar.gz", version=v) for v in ("1.0", "2.0")]
    with Fleet(tmp_path, nodes="") as fleet, Debian(tmp_path) as host:
        shutil.copytree(tmp_path / "release", host.root / "opt/release")
        (drop_ins := host.root / "etc/systemd/system/trueup-agent.service.d").mkdir()
        _, source, python = python_of("/opt/release")
        (drop_ins / "source.conf").write_text(f"[Service]\nEnvironment={source}\n")
        host.run("env", source, python, "-m", "trueup", "join", fleet.token(), "--name", "old")
        fleet.wait("node/old", "Ready")
        fleet.wait()
        assert "agentCapabilities" not in node_info(fleet, "old")

        fleet.trueup("publish", *builds)
        ask_for(fleet, "2.0")
        assert why_degraded(fleet, "`trueup token join-command`")["reason"] == "Unsupported"

        line = fleet.trueup("token", "join-command", "--agent-version", "1.0").stdout
        host.run("sh", "-c", line)
        fleet.wait()
        assert node_info(fleet, "old")["agentVersion"] == "2.0"
        running = host.run("readlink", f"/proc/{host.show('trueup-agent', 'MainPID')}/exe")
        assert (running.stdout, host.boots) == ("/var/lib/trueup/builds/2.0/trueup\n", 1)
