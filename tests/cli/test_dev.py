"""`trueup dev`, and the commands that let nodes and people in, as a user runs them."""

import contextlib
import os
import re
import signal
import urllib.request
from pathlib import Path

import pytest

from builders import machine_config
from rigs.fleet import Fleet
from rigs.waiting import eventually
from trueup.cli.local_fleet.nats_process import reserved_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a fleet")
    with (
        reserved_port() as port,
        Fleet(folder, "worker=2,master=1", flags=["--health", f"127.0.0.1:{port}"]) as fleet,
    ):
        fleet.health = f"http://127.0.0.1:{port}"
        yield fleet


def nats_pid(fleet):
    return int((fleet.state / "nats/nats.pid").read_text())


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def listening_hosts(pid):
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It may be closed at any moment.
            held.add(str(descriptor.readlink()))
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held}


def test_once_ready_its_nodes_have_joined_and_it_listens_on_loopback_only(fleet):
    rows = [line.split()[:3] for line in fleet.kubectl("get", "nodes").stdout.splitlines()[1:]]
    assert rows == [[name, "Ready", fleet.roles[name]] for name in sorted(fleet.nodes)]
    for pid in (fleet.parts["dev"].process.pid, nats_pid(fleet)):
        assert listening_hosts(pid) == {"0100007F"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{fleet.health}/readyz") as answer:
        assert answer.status == 200
    with direct.open(f"{fleet.health}/metrics") as answer:
        assert set(re.findall(r"trueup_ready{.*} (.*)", answer.read().decode())) == {"1.0"}


def test_after_kill_9_it_leaves_no_nats_and_carries_on(fleet):
    fleet.apply(machine_config("50-a", {"/etc/a": "one"}))
    fleet.wait()
    boots, kubeconfig, nats = fleet.boot_ids(), fleet.kubeconfig.read_text(), nats_pid(fleet)
    fleet.kill("dev")
    eventually(lambda: not alive(nats))
    fleet.start("dev")
    fleet.wait()
    assert (fleet.boot_ids(), fleet.kubeconfig.read_text()) == (boots, kubeconfig)
    fleet.apply(machine_config("50-a", {"/etc/a": "two"}))
    fleet.wait()
    assert [fleet.read(name, "/etc/a") for name in fleet.nodes] == ["two", "two", None]


def test_it_starts_nats_again_if_that_dies(fleet):
    os.kill(nats_pid(fleet), signal.SIGKILL)
    eventually(
        lambda: not fleet.apply(machine_config("50-b", {"/etc/b": "b"}), check=False).returncode
    )
    eventually(lambda: all(fleet.read(name, "/etc/b") for name in fleet.workers))


def test_a_second_one_on_the_same_state_is_refused(fleet):
    done = fleet.trueup("dev", "--state", fleet.state, "--port", "0", check=False)
    assert done.returncode == 1 and "in use by another trueup" in done.stderr


def test_a_token_lets_in_one_host_with_the_labels_that_it_fixes(fleet):
    token = fleet.token("--role", "master", "--label", "rack=7")
    agent = fleet.join("extra", token)
    fleet.wait("node/extra", "Ready")
    assert fleet.get("node/extra")["metadata"]["labels"] == {
        "kubernetes.io/os": "linux",
        "node-role.kubernetes.io/master": "",
        "rack": "7",
    }
    assert fleet.get("jointokens")["items"][0]["status"]["used"] == 1
    where = ("--host", "sandbox", "--state", fleet.folder / "second")
    spent = fleet.trueup(
        "join", "--token-file", "-", *where, "--name", "b", stdin=token, check=False
    )
    assert spent.returncode == 1 and "used up" in spent.stderr
    where = ("--host", "sandbox", "--state", fleet.root("worker-0").parent)
    assert "is worker-0 already" in fleet.trueup("join", token, *where).stdout
    assert "in no pool" in fleet.trueup("token", "create", "--role", "wroker").stderr
    assert "in no pool" not in fleet.trueup("token", "create").stderr
    bad = fleet.trueup("token", "create", "--label", "a b=c", "--node-name", "A_", check=False)
    assert bad.returncode == 1 and "spec.nodeLabels" in bad.stderr and "nodeName" in bad.stderr

    fleet.kubectl("delete", "node", "extra")
    agent.wait_for("does not accept this credential")
    assert agent.stop() in (0, -signal.SIGTERM)


def test_an_api_token_has_its_role_until_it_is_revoked(fleet):
    file = fleet.folder / "alice"
    file.write_text(
        fleet.trueup("token", "grant", "alice", "--read-only", "--state", fleet.state).stdout
    )

    def as_alice(*words):
        return fleet.kubectl("--kubeconfig", file, *words, check=False)

    assert as_alice("get", "mcp").returncode == 0
    assert "Forbidden" in as_alice("get", "secrets").stderr
    assert "Forbidden" in as_alice("delete", "node", "worker-0").stderr
    fleet.trueup("token", "revoke", "alice", "--state", fleet.state)
    assert "logged in" in as_alice("get", "mcp").stderr


def test_a_kubeconfig_on_the_command_line_wins_over_the_environments_state_folder(fleet, tmp_path):
    named = "--kubeconfig", fleet.kubeconfig
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fleet.env, "TRUEUP_STATE", str(tmp_path))
        fleet.trueup("token", "grant", "bob", *named)
        assert "bob" in fleet.trueup("token", "list").stdout
        fleet.trueup("token", "revoke", "bob", *named)
    assert "bob" not in fleet.trueup("token", "list").stdout

    both = fleet.trueup("token", "revoke", "bob", "--state", fleet.state, *named, check=False)
    assert "--state does not go with --kubeconfig" in both.stderr


def test_it_stops_cleanly_and_a_deleted_node_joins_afresh_at_the_next_start(fleet):
    uid, nats = fleet.get("node/worker-1")["metadata"]["uid"], nats_pid(fleet)
    fleet.kubectl("delete", "node", "worker-1")
    assert fleet.parts["dev"].stop() == 0
    assert not alive(nats)
    fleet.start("dev")
    assert fleet.get("node/worker-1")["metadata"]["uid"] != uid
    fleet.apply(machine_config("50-c", {"/etc/c": "c"}))
    fleet.wait()
    assert fleet.read("worker-1", "/etc/c") == "c"
    assert "Traceback" not in fleet.logs()


def test_it_warns_of_a_role_with_no_pool_and_of_nodes_that_it_no_longer_runs(tmp_path):
    with Fleet(tmp_path, "worker=2") as fleet:
        assert "--nodes" not in fleet.logs()
    with Fleet(tmp_path, "worker=1,wroker=1") as fleet:
        assert "no pool selects wroker-0;" in fleet.logs()
        assert "--nodes leaves out worker-1," in fleet.logs()
