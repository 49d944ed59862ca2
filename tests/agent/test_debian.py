"""A Debian host under systemd, joined as docs/how-to/add-hosts.md says and driven by kubectl."""

import sys
from pathlib import Path

import pytest

from builders import machine_config
from rigs.agents import snapshot
from rigs.fleet import Fleet
from rigs.nspawn import Debian
from rigs.otlp import Receiver
from rigs.programs import CHECKOUT
from rigs.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

POLICY = """
apiVersion: operator.openshift.io/v1
kind: MachineConfiguration
metadata: {name: cluster}
spec:
  nodeDisruptionPolicy:
    files:
    - path: /etc/greeter
      actions: [{type: Restart, restart: {serviceName: greeter.service}}]
    units:
    - name: greeter.service
      actions: [{type: Restart, restart: {serviceName: greeter.service}}]
    - name: trueup-agent.service
      actions: [{type: Restart, restart: {serviceName: trueup-agent.service}}]
"""
UNIT = """\
[Service]
ExecStartPre=cp /etc/greeter/greeting /run/greeted
{}
[Install]
WantedBy=multi-user.target
"""
RUNS = "ExecStart=sleep infinity"
FAILS = "Type=notify\nExecStart=false"
"""It counts as starting until it has failed, however long a slow machine takes to run it."""
KILL_WHILE_SETTLING = """
import anyio
from trueup.agent.hosts import systemctl

async def show_and_then_kill(name, show=systemctl.show):
    unit = await show(name)
    await anyio.run_process(["systemctl", "kill", "--signal=KILL", name], check=False)
    return unit

systemctl.STEADY_SECONDS, systemctl.show = 3600, show_and_then_kill
anyio.run(systemctl.settle, ["brief.service"])
"""
MAX_RSS_MIB = 50


def greeter(greeting, program=RUNS):
    unit = {"name": "greeter.service", "enabled": True, "contents": UNIT.format(program)}
    return machine_config("50-greeter", {"/etc/greeter/greeting": greeting}, units=[unit])


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    with Debian(tmp_path_factory.mktemp("host")) as debian:
        debian.run("useradd", "--uid", "1000", "--create-home", "core")
        yield debian


def test_the_systemd_host_keeps_the_host_contract(debian):
    contract = Path(__file__).with_name("test_host_contract.py")
    words = ("-m", "pytest", "-q", "-p", "no:cacheprovider", f"--rootdir={CHECKOUT}", contract)
    env = {"TRUEUP_TEST_HOST": "systemd", "container": "trueup-test"}
    assert "skipped" not in debian.run(sys.executable, *words, env=env).stdout


def test_a_unit_that_dies_after_it_was_seen_running_has_not_settled(debian):
    debian.run("systemd-run", "--unit=brief", "--service-type=exec", "sleep", "infinity")

    done = debian.run(sys.executable, "-c", KILL_WHILE_SETTLING, check=False)

    debian.run("systemctl", "reset-failed", "brief.service", check=False)
    assert "brief.service failed (signal" in done.stderr


def test_a_real_host_is_enrolled_changed_rebooted_rolled_back_and_restored(debian, tmp_path):
    def greeted():
        assert debian.show("greeter.service", "ActiveState") == "active"
        return debian.run("cat", "/run/greeted").stdout

    def roll_out(*manifests):
        fleet.apply(*manifests)
        fleet.wait()

    with Receiver() as otlp, Fleet(tmp_path, nodes="worker=0", env=otlp.environment) as fleet:
        debian.run("trueup", "join", fleet.token("--role", "worker"), "--name", "debian")
        fleet.wait("node/debian", "Ready")
        roll_out(POLICY)
        etc, boots = snapshot(debian.root / "etc"), fleet.boot_ids()

        # The service runs, and a policy restarts it without a reboot.
        roll_out(greeter("hello"))
        assert greeted() == "hello"
        roll_out(greeter("goodbye"))
        assert (greeted(), debian.boots, fleet.boot_ids()) == ("goodbye", 1, boots)

        # A policy that names a unit which is not there stops the change before it is written.
        fleet.apply(POLICY.replace("serviceName: greeter", "serviceName: greter"))
        fleet.apply(greeter("again"))
        fleet.wait(condition="Degraded")
        assert "names greter.service" in fleet.condition("mcp/worker", "Degraded")["message"]
        assert debian.run("cat", "/etc/greeter/greeting").stdout == "goodbye"
        roll_out(greeter("goodbye"))
        roll_out(POLICY)

        # A unit that fails is rolled back.
        fleet.apply(greeter("broken", FAILS))
        fleet.wait(condition="Degraded")
        assert "greeter.service failed" in fleet.condition("mcp/worker", "Degraded")["message"]
        assert greeted() == "goodbye"
        roll_out(greeter("goodbye"))

        agent = debian.show("trueup-agent.service", "MainPID")
        resident = debian.run("grep", "VmRSS", f"/proc/{agent}/status").stdout.split()[1]
        assert int(resident) / 1024 < MAX_RSS_MIB

        # The agent can be restarted by its own policy, here to send its spans.
        settings = " ".join(f"{name}={value}" for name, value in otlp.environment.items())
        dropin = {"name": "spans.conf", "contents": f"[Service]\nEnvironment={settings}\n"}
        own = {"name": "trueup-agent.service", "dropins": [dropin]}
        roll_out(machine_config("50-agent", units=[own]))
        assert debian.show("trueup-agent.service", "MainPID") not in (agent, "0")

        # A change with no policy really reboots the host, and the service comes up by itself.
        roll_out(machine_config("50-motd", {"/etc/motd": "managed"}))
        assert (greeted(), debian.boots) == ("goodbye", 2)
        assert fleet.boot_ids() != boots
        (write,) = eventually(
            lambda: [span for span in otlp.spans if span.name == "write MachineConfig 50-motd"]
        )
        steps = {"stage", "apply", "reboot", "verify"}
        eventually(lambda: steps <= {span.name for span in otlp.trace(write.trace_id)})

        # A unit that fails at boot is rolled back with a second reboot.
        doomed = {"name": "doomed.service", "enabled": True, "contents": UNIT.format(FAILS)}
        fleet.apply(machine_config("50-doomed", units=[doomed]))
        fleet.wait(condition="Degraded")
        assert "doomed.service failed" in fleet.condition("mcp/worker", "Degraded")["message"]
        assert (debian.show("doomed.service", "LoadState"), debian.boots) == ("not-found", 4)
        fleet.kubectl("delete", "mc", "50-doomed")
        fleet.wait()

        debian.run("chmod", "600", "/etc/motd")
        eventually(lambda: "/etc/motd" in str(fleet.condition("mcp/worker", "Degraded")))

        fleet.kubectl("delete", "mc", "50-motd", "50-agent", "50-greeter")
        fleet.wait()
        assert snapshot(debian.root / "etc") == etc
        assert debian.show("greeter.service", "ActiveState") == "inactive"
