"""Copies of the gateway divide the nodes between them."""

import anyio
import anyio.lowlevel
import pytest

from builders import NOW, node, report
from rigs.waiting import until
from trueup.core.protocol.gateway_client import GatewayClient
from trueup.core.trust import subjects
from trueup.gateway.monitor import Monitor
from trueup.gateway.server import Server
from trueup_schemas.assignments import Assignment, Presence
from trueup_schemas.messages import Exchange
from trueup_schemas.nodes import Node

pytestmark = pytest.mark.slow

NAMES = [f"n{index}" for index in range(8)]


async def two_gateways(gate, beat_seconds):
    copies = [await gate.open(beat_seconds) for _ in range(2)]
    await until(lambda: all(copy.sharding.shard.copies == 2 for copy in copies))
    return copies


def share(copy):
    return [name for name in NAMES if copy.sharding.shard.has(name)]


@pytest.fixture
def sent(monkeypatch):
    """Each notification, as the copy that sent it and its subject."""
    sent, send = [], Server._send

    async def note(server, subject, data):
        if not data:
            sent.append((server.runtime, subject))
        await send(server, subject, data)

    monkeypatch.setattr(Server, "_send", note)
    return sent


async def test_one_copy_notifies_each_node_and_the_other_takes_over_when_it_stops(gate, sent):
    def notified_by(copy):
        names = {subjects.notify_subject(gate.get(Node, n).metadata.uid): n for n in NAMES}
        return sorted(names[subject] for sender, subject in sent if sender is copy)

    first, second = await two_gateways(gate, beat_seconds=300)
    for name in NAMES:
        await gate.join(name)
    await gate.put(*(Assignment(name=name, serial=1) for name in NAMES))
    await until(lambda: len(sent) >= len(NAMES))
    assert share(first) and notified_by(first) == share(first)
    assert share(second) and notified_by(second) == share(second)

    answered, *waiting = NAMES
    await gate.put(report(answered, 1))
    await second.sync()
    sent.clear()
    await gate.stop(first)
    await until(lambda: notified_by(second) == waiting)


async def test_one_copy_marks_each_silent_node(gate):
    await two_gateways(gate, beat_seconds=0.25)
    await gate.put(*map(node, NAMES))
    await gate.put(*(Presence(name=name, online=True, since=NOW) for name in NAMES))
    for name in NAMES:
        await gate.wait(Presence, name, lambda record: not record.online)
    attempts = await gate.store.history.recent("Presence")
    assert "Lost" not in {attempt.outcome for attempt in attempts}


async def test_every_copy_hears_the_report_of_an_agent_of_the_first_release(gate, monkeypatch):
    heard = set()
    monkeypatch.setattr(GatewayClient, "beat", lambda *_: anyio.lowlevel.checkpoint())
    monkeypatch.setattr(Monitor, "hear", lambda monitor, *_: heard.add(monitor))
    await two_gateways(gate, beat_seconds=300)
    link = await gate.node("a")
    await link._client.ask(subjects.Verb.EXCHANGE, Exchange(report=report("a"), replaces=0), 30)
    await until(lambda: len(heard) == 2)


async def test_a_node_is_online_with_its_first_report_whichever_copy_gets_that(gate, monkeypatch):
    monkeypatch.setattr(GatewayClient, "beat", lambda *_: anyio.lowlevel.checkpoint())
    await two_gateways(gate, beat_seconds=300)
    for name in NAMES:
        await (await gate.node(name)).exchange(report(name))
        await gate.wait(Presence, name)
