"""What an operator sees of a node, and does to it, with kubectl."""

import base64
import uuid

import pytest

from builders import machine_config
from rigs.fleet import Fleet
from rigs.otlp import Receiver
from rigs.waiting import eventually

pytestmark = pytest.mark.slow

NODE = "worker-0"
PULL_SECRET = "/var/lib/kubelet/config.json"


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, receiver):
    env = receiver.environment | {"TRUEUP_LOG_LEVEL": "debug"}
    with Fleet(tmp_path_factory.mktemp("fleet"), nodes="worker=1", env=env) as fleet:
        yield fleet


def roll_out(fleet, *manifests):
    fleet.apply(*manifests)
    fleet.wait()


def degraded(fleet, words):
    def said():
        condition = fleet.condition("mcp/worker", "Degraded")
        assert condition["status"] == "True" and words in condition["message"], condition
        return True

    eventually(said)


def restored(fleet, text):
    eventually(lambda: fleet.read(NODE, PULL_SECRET) == text)
    fleet.wait(condition="Degraded=False")
    fleet.wait()


def test_drift_is_named_and_each_of_three_ways_repairs_it(fleet):
    roll_out(fleet, machine_config("50-secret", {PULL_SECRET: "{}"}))
    path, boots = fleet.root(NODE) / PULL_SECRET[1:], fleet.boot_ids()

    path.write_text("edited")
    degraded(fleet, PULL_SECRET)
    assert PULL_SECRET in fleet.kubectl("get", "node", NODE, "-o", "yaml").stdout
    assert path.read_text() == "edited"
    fleet.kubectl("annotate", "node", NODE, "trueup.dev/repair=1")
    restored(fleet, "{}")
    assert fleet.boot_ids() == boots

    path.unlink()
    (fleet.root(NODE) / "run/machine-config-daemon-force").touch()
    restored(fleet, "{}")
    assert fleet.boot_ids() != boots

    # Automatic repairs keep a minute from the last, so this one is on a node of its own.
    fleet.join("worker-1")
    fleet.kubectl("annotate", "mcp", "worker", "trueup.dev/auto-repair=true")
    fleet.wait("node/worker-1", "Ready")
    fleet.wait()
    (fleet.root("worker-1") / PULL_SECRET[1:]).write_text("edited")
    eventually(lambda: fleet.read("worker-1", PULL_SECRET) == "{}")
    fleet.kubectl("annotate", "mcp", "worker", "trueup.dev/auto-repair-")
    fleet.wait()


def test_an_extension_is_refused_by_name_before_any_disruption(fleet):
    boots = fleet.boot_ids()
    fleet.apply(machine_config("50-extension", {"/etc/early": ""}, extensions=("usbguard",)))
    degraded(fleet, "the extension usbguard")
    fleet.kubectl("delete", "mc", "50-extension")
    fleet.wait()
    assert (fleet.boot_ids(), fleet.read(NODE, "/etc/early")) == (boots, None)


def test_a_marker_in_a_file_or_secret_reaches_no_log_span_or_event(fleet, receiver):
    marker = uuid.uuid4().hex
    unit = {"name": "marked.service", "contents": f"[Service]\nEnvironment=A={marker}\n"}
    user = {"name": "core", "passwordHash": f"$6${marker}", "sshAuthorizedKeys": [marker]}
    fleet.kubectl("create", "secret", "generic", "marked", f"--from-literal=key={marker}")
    roll_out(
        fleet, machine_config("50-marked", {"/etc/marked": marker}, units=[unit], users=[user])
    )

    (fleet.root(NODE) / "etc/marked").write_text(f"drifted {marker}")
    degraded(fleet, "/etc/marked")
    statuses = fleet.kubectl("get", "mcp,nodes,machineconfignodes", "-o", "yaml").stdout
    fleet.apply(machine_config("50-marked", {"/etc/passwd/marked": marker}))
    eventually(lambda: "/etc/passwd is not a directory" in fleet.logs())
    broken = [{"path": "/etc/marked", "contents": {"source": f"data:,{marker} {marker}"}}]
    refusal = fleet.apply(machine_config("50-marked", broken), check=False).stderr
    assert "not allowed in a URL" in refusal
    fleet.kubectl("delete", "mc", "50-marked")
    fleet.wait()

    # Spans are sent in order, so once those of a further rollout are here, all are.
    roll_out(fleet, machine_config("50-last", {"/etc/last": ""}))
    last = fleet.get("mcp/worker")["status"]["configuration"]["name"]
    eventually(lambda: any(span.attributes.get("trueup.config") == last for span in receiver.spans))
    events = fleet.kubectl("get", "events", "-A", "-o", "yaml").stdout
    assert "RolloutComplete" in events
    assert '"message":"drift"' in fleet.logs()
    for text in (fleet.logs(), repr(receiver.spans), events, statuses):
        assert marker not in text
        assert base64.b64encode(marker.encode()).decode()[:24] not in text


def test_the_agent_never_guesses_its_host_or_runs_unenrolled(fleet, tmp_path):
    assert "Missing option '--host'" in fleet.trueup("agent", check=False).stderr
    stranger = fleet.trueup("agent", "--host", "sandbox", "--state", tmp_path, check=False)
    assert "enrol this host with `trueup join`" in stranger.stderr
