"""An admin reads a node's journal over the agent's own connection, and nobody else can."""

import asyncio
import json
import subprocess

import pytest
from msgspec.structs import replace

from builders import NOW, node
from rigs.fleet import Fleet
from rigs.waiting import eventually
from trueup.api.routes import node_logs
from trueup.core.domain.steps import Delete, Wake
from trueup.core.domain.view import Draft
from trueup.gateway.rules import node_logs as relay
from trueup_schemas.node_logs import LogAnswer, LogQuery

QUERY = LogQuery(name="q", node="a", created=NOW, public_key=b"")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), nodes="worker=2") as fleet:
        yield fleet


def writes(fleet, *lines):
    with fleet.root("worker-0").with_name("actions.log").open("a") as journal:
        print(*lines, sep="\n", file=journal)


@pytest.mark.slow
def test_lines_are_bounded_filtered_made_harmless_and_never_stored(fleet):
    writes(fleet, *map(str, range(300)), "web.service xyzzy \x1b[2J")

    assert len(fleet.trueup("logs", "node/worker-0").stdout.splitlines()) == 200
    assert fleet.trueup("logs", "node/worker-0", "--tail=2").stdout.startswith("299\n")
    assert (
        fleet.trueup("logs", "node/worker-0", "-u", "web").stdout == "web.service xyzzy \\x1b[2J\n"
    )

    async def left():
        async with fleet.store() as store:
            return [it for it in await store.history.recent() if it.kind == "LogAnswer"]

    eventually(lambda: [it.outcome for it in asyncio.run(left())].count("Deleted") == 3)
    stored = b"".join(path.read_bytes() for path in (fleet.state / "nats").rglob("*.blk"))
    assert b"LogAnswer" in stored and b"xyzzy" not in stored + fleet.logs().encode()


@pytest.mark.slow
def test_following_gives_each_new_line_once_and_a_reboot_that_was_asked_for(fleet):
    writes(fleet, "last")
    boots, command = fleet.boot_ids(), [*fleet.program, "logs", "-f", "--tail=1", "node/worker-0"]
    with subprocess.Popen(command, env=fleet.env, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.readline() == "last\n"
            writes(fleet, "next")
            assert follower.stdout.readline() == "next\n"
            fleet.trueup("reboot", "node/worker-0")
            fleet.wait()
            assert follower.stdout.readline() == "reboot\n"
        finally:
            follower.terminate()
    assert [name for name, boot in fleet.boot_ids().items() if boot != boots[name]] == ["worker-0"]


@pytest.mark.slow
def test_only_an_admin_may_ask_and_only_for_what_makes_sense(fleet, tmp_path):
    editor = tmp_path / "kubeconfig"
    editor.write_text(fleet.trueup("token", "grant", "ed", "--role=editor").stdout)
    refused = fleet.trueup("logs", "node/worker-0", "--kubeconfig", editor, check=False)
    assert (refused.returncode, "admin" in refused.stderr) == (1, True)
    with fleet.http() as client:
        for path, code in (
            ("worker-0/log?unit=-x", 400),
            ("worker-0/log?lines=9999", 400),
            ("no/log", 404),
        ):
            assert client.get(f"/trueup/v1/nodes/{path}").status_code == code


@pytest.mark.slow
def test_a_node_shows_the_addresses_that_ip_shows(fleet):
    links = json.loads(fleet.run("ip", "-json", "address").stdout)
    own = {it["local"] for link in links for it in link["addr_info"] if it["scope"] == "global"}
    *shown, name = fleet.get("node/worker-0")["status"]["addresses"]
    assert name == {"type": "Hostname", "address": "worker-0"}
    # Other tests add interfaces of their own for a time, so only the first address must agree.
    assert bool(shown) == bool(own) and {it["address"] for it in shown[:1]} <= own


def test_a_node_cannot_answer_for_another_or_twice():
    view, answer = Draft(records=[node("a"), node("b"), QUERY]), LogAnswer(name="q", sealed=b"1")
    assert [len(list(relay.record(view, name, answer))) for name in "ab"] == [1, 0]
    view.put(answer)
    assert not list(relay.record(view, "a", replace(answer, sealed=b"2")))


def test_the_query_of_an_api_that_died_is_deleted():
    view, due = Draft(records=[QUERY]), NOW + node_logs.ABANDONED_AFTER
    assert list(node_logs.expire(view, "q", NOW)) == [Wake(due)]
    assert list(node_logs.expire(view, "q", due)) == [Delete(LogQuery, "q")]
