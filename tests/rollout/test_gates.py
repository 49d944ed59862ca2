"""Gates hold a rollout unless they have just said yes, and never hold the way back."""

import http.server
import json
import signal
import threading

import anyio
import pytest
import yaml

from builders import machine_config, node, policy, pool, rollout_policy
from rigs.fleet import Fleet
from rigs.programs import require
from rigs.waiting import eventually
from trueup.api.rules.explain.rollouts import explain_pool
from trueup.cli.local_fleet.nats_process import reserved_port
from trueup.rollout import asking, gate_client
from trueup.rollout.rules import gates
from trueup_schemas.assignments import Assignment, Drift, Report
from trueup_schemas.configs import MachineConfig
from trueup_schemas.drains import ClusterNode
from trueup_schemas.gates import Gate, GateAnswer, PrometheusGate
from trueup_schemas.names import AUTO_REPAIR, REPAIR

GATES = (Gate(http="http://gate.test"),)


def gated(table, size=3, **spec):
    table.fleet(size, max_unavailable=2)
    table.apply(policy(gates=GATES, **spec))
    table.change()


def test_each_grant_needs_a_yes_that_was_asked_for_once_there_was_room_for_it(table):
    gated(table, 4)
    assert table.granted == []
    assert table.gates_say() == table.granted == ["worker-0", "worker-1"]
    assert not gates.inquiries(table)

    table.finishes("worker-0", "worker-1")

    assert table.granted == []
    assert table.gates_say() == table.granted == ["worker-2"]
    assert table.gates_say() == ["worker-3"]


def test_a_no_is_shown_until_it_is_a_yes(table):
    gated(table)
    table.gates_say("the gate answered 503")

    (cause,) = explain_pool(table, "worker", table.now).causes
    assert (table.granted, cause.reason, cause.message) == (
        [],
        "GateClosed",
        "the gate answered 503",
    )
    table.gates_say()
    assert table.granted


@pytest.mark.parametrize("spoil", ["time", "edit"])
def test_a_yes_is_void_once_it_is_old_or_the_gates_have_changed(table, spoil):
    gated(table)
    yes = GateAnswer(
        name="worker", question=gates.inquiries(table)["worker"].digest, asked=table.now
    )
    table.apply(yes, settle=False)

    if spoil == "time":
        table.wait(seconds=31)
    else:
        table.apply(policy(gates=(Gate(http="http://other.test"),)))

    assert table.granted == []


def test_a_closed_gate_holds_no_repair_and_no_fix_of_a_node_that_is_out_of_service(table):
    gated(table)
    table.gates_say("no")

    table.says("worker-2", drift=(Drift(path="/etc/a", difference="content mismatch"),))
    table.apply(
        node("worker-2", annotations={REPAIR: "1"}), ClusterNode(name="worker-1", ready=False)
    )

    assert table.granted == ["worker-1", "worker-2"]


def test_a_closed_gate_holds_no_revert(table):
    gated(table, on_failure="Revert")
    table.gates_say()
    table.finishes("worker-0")
    table.fails("worker-1")
    table.finishes("worker-1")
    assert table.granted == ["worker-0"]


@pytest.mark.parametrize("changes", [["whole"], ["part", "another part"]])
def test_a_closed_gate_holds_no_undo(table, changes):
    gated(table)
    for text in changes:
        table.change(text)
        while table.gates_say() and text == "whole":
            table.waves()
        table.finishes(*table.granted)

    table.remove(MachineConfig, "50-worker")

    assert table.waves()[0] == ["worker-0", "worker-1"]


def test_an_undo_of_several_changes_is_not_held_and_applying_them_again_is(table):
    table.fleet(3)
    for text in "ab":
        table.change(text)
        table.waves()
    table.change("c")
    table.finishes("worker-0")
    table.apply(policy(gates=GATES))

    table.change("a")
    table.waves()
    assert table.holding() == {"Updated"}

    table.change("b")
    assert table.granted == []


@pytest.mark.parametrize("by_itself", [True, False])
def test_a_repair_passes_a_closed_gate_and_leaves_the_change_behind(table, by_itself):
    gated(table)
    table.gates_say("no")
    table.apply(pool(max_unavailable=2, annotations={AUTO_REPAIR: str(by_itself).lower()}))
    before = table.get(Report, "worker-2").current

    table.says("worker-2", drift=(Drift(path="/etc/a", difference="missing"),))
    table.apply(node("worker-2", annotations={} if by_itself else {REPAIR: "1"}))

    assert table.waves() == [["worker-2"]]
    assert table.get(Report, "worker-2").current == before
    assert table.get(Assignment, "worker-2").target != before


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        (Gate(), "needs one of http and prometheus"),
        (Gate(http="ceph.test/health"), "is not a URL"),
        (Gate(http="https://admin:hush@ceph.test/"), "has a login"),
        (Gate(prometheus=PrometheusGate(url="http://p.test", query=" ")), "query: is empty"),
    ],
)
def test_a_gate_that_cannot_be_asked_is_refused(gate, words):
    (problem,) = policy(gates=(gate,)).problems()
    assert words in str(problem)


ANSWERS = {
    "ok": (204, ""),
    "busy": (503, "<html>"),
    "login": (302, ""),
    "page": (200, "<html>"),
    "huge": (200, " " * 2**21),
    "partial": (
        200,
        '{"status":"success","data":{"resultType":"vector","result":[]},"warnings":["a\\nb"]}',
    ),
}


@pytest.fixture(scope="module")
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if (name := self.path.split("/")[1].partition("?")[0]) == "hang":
                self.rfile.read()
                return
            code, body = ANSWERS[name]
            self.send_response(code)
            self.send_header("Location", "/ok")
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def refusal(url, query=""):
    gate = Gate(prometheus=PrometheusGate(url=url, query=query)) if query else Gate(http=url)
    return (await asking._refusal(gate_client.ask, "p", gate)).partition("RolloutPolicy p ")[2]


@pytest.mark.parametrize(
    ("path", "query", "words"),
    [
        ("ok", "", ""),
        ("busy", "", "answered 503"),
        ("login", "", "answered 302"),
        ("busy", "up", "answered 503"),
        ("page", "up", "did not answer with a list of Prometheus series"),
        ("huge", "up", "answered with over 1 MiB"),
        ("partial", "up", "answered with a warning: a b"),
    ],
)
async def test_only_a_clear_yes_is_a_yes(server, monkeypatch, path, query, words):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert await refusal(f"{server}/{path}", query) == words


async def test_a_gate_that_hangs_or_is_down_is_a_no(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with reserved_port() as port:
        assert (await refusal(f"http://127.0.0.1:{port}")).startswith("did not answer: ")
    monkeypatch.setattr(asking, "ANSWER_SECONDS", 0.3)
    assert await refusal(f"{server}/hang") == "did not answer in 0.3 s"


@pytest.mark.slow
def test_a_firing_alert_in_a_real_prometheus_holds_a_rollout_and_explain_names_it(
    tmp_path, monkeypatch
):
    def alert_if(expression):
        rule = {"alert": "CephDegraded", "expr": expression, "labels": {"severity": "critical"}}
        (tmp_path / "rules.yml").write_text(
            yaml.safe_dump({"groups": [{"name": "g", "rules": [rule]}]})
        )

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    alert_if("vector(1)")
    settings = {"global": {"evaluation_interval": "200ms"}, "rule_files": ["rules.yml"]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
    query = 'ALERTS{severity="critical"}'
    with reserved_port() as port, Fleet(tmp_path / "fleet", nodes="worker=2") as fleet:
        url = f"http://127.0.0.1:{port}"
        listen = f"--web.listen-address=127.0.0.1:{port}"
        own_files = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
        prometheus = fleet.add(
            "prometheus", require("prometheus"), listen, *own_files, cwd=tmp_path
        )
        eventually(lambda: anyio.run(refusal, url, query).startswith("found"))
        fleet.apply(rollout_policy("ceph", gates=[{"prometheus": {"url": url, "query": query}}]))

        fleet.apply(machine_config("motd", {"/etc/motd": "new"}))
        eventually(lambda: fleet.condition("mcp/worker", "Updated")["reason"] == "GateClosed")
        explained = json.loads(fleet.trueup("explain", "mcp/worker", "-ojson").stdout)
        assert explained["causes"][0]["message"].endswith("found the alert CephDegraded")
        assert [fleet.read(name, "/etc/motd") for name in fleet.nodes] == [None, None]
        assert "parse error" in anyio.run(refusal, url, "up{")
        assert "list of Prometheus series" in anyio.run(refusal, url, "1")

        alert_if("vector(1) == 0")
        prometheus.process.send_signal(signal.SIGHUP)
        fleet.wait()
        assert [fleet.read(name, "/etc/motd") for name in fleet.nodes] == ["new", "new"]
