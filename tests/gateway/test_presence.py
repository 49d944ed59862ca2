import signal
from datetime import timedelta

import anyio
import pytest

from builders import NOW, node, report
from rigs.waiting import until
from trueup.core.domain.view import Draft
from trueup.core.protocol import gateway_client
from trueup.gateway.rules import presence
from trueup_schemas.assignments import Presence


def listening(heartbeats, start, end, delay=0):
    for sent in range(start, end + 1, 5):
        heartbeats.hear_self(sent, sent + delay)
    return heartbeats


def expecting(name, at=0, nodes=1):
    heartbeats = presence.Heartbeats(10, lambda: nodes)
    heartbeats.expect(name, at)
    return heartbeats


@pytest.mark.parametrize(
    ("nodes", "beat", "timeout"), [(4_999, 10, 40), (5_000, 25, 75), (100_000, 50, 110)]
)
def test_a_node_of_a_larger_fleet_beats_less_often_and_has_longer(nodes, beat, timeout):
    heartbeats = listening(expecting("a", nodes=nodes), 0, 100)
    heartbeats.hear("a", 100)
    assert heartbeats.beat_seconds == beat
    assert not listening(heartbeats, 105, 100 + timeout).timed_out()
    assert listening(heartbeats, 105 + timeout, 105 + timeout).timed_out() == ["a"]


def test_one_lost_beat_makes_no_node_time_out():
    assert all(pace.timeout > 2 * pace.beat for pace in presence.PACES)


def test_a_fleet_that_shrinks_keeps_its_timeout_until_the_nodes_have_learnt_of_it():
    heartbeats = listening(expecting("a", nodes=20_000), 0, 100)
    heartbeats.hear("a", 100)
    heartbeats.fleet_size = lambda: 10
    assert not listening(heartbeats, 105, 210).timed_out()
    heartbeats.hear("a", 210)
    assert listening(heartbeats, 215, 255).timed_out() == ["a"]


def test_only_the_silent_nodes_time_out_in_whatever_order_they_were_first_heard():
    heartbeats = presence.Heartbeats(10)
    for at, name in enumerate("abc"):
        heartbeats.hear(name, at)
    heartbeats.hear("a", 30)
    heartbeats.expect("b", 30)
    assert listening(heartbeats, 0, 50).timed_out() == ["b", "c"]


def test_a_new_gateway_gives_every_node_its_full_time():
    heartbeats = expecting("a")
    assert not heartbeats.timed_out()
    assert not listening(heartbeats, 1000, 1040).timed_out()
    assert listening(heartbeats, 1045, 1045).timed_out() == ["a"]


def test_time_that_the_gateway_could_not_hear_does_not_count():
    heartbeats = listening(expecting("a"), 0, 20)
    for sent in range(25, 300, 5):  # Held in the client's buffer until NATS is back.
        heartbeats.hear_self(sent, 300)
        assert not heartbeats.timed_out()
    assert not listening(heartbeats, 300, 340).timed_out()
    assert listening(heartbeats, 345, 345).timed_out() == ["a"]


def test_a_backlog_of_beats_does_not_count():
    heartbeats = listening(expecting("a"), 0, 20)
    assert not listening(heartbeats, 25, 200, delay=60).timed_out()


def test_a_node_that_another_gateway_just_heard_is_left_online():
    view = Draft(records=[node("a"), Presence(name="a", online=True, since=NOW)])
    assert not list(presence.departures(view, ["a"], 40, NOW + timedelta(seconds=5)))
    offline, event = presence.departures(view, ["a"], 40, NOW + timedelta(seconds=60))
    assert (offline.record.online, event.record.reason) == (False, "NodeNotReady")


@pytest.mark.slow
async def test_a_node_that_was_online_in_the_store_and_is_never_heard_goes_offline(gate):
    await gate.put(node("before"), Presence(name="before", online=True, since=NOW))
    await gate.open(beat_seconds=0.1)
    await gate.put(node("after"), Presence(name="after", online=True, since=NOW))
    for name in ("before", "after"):
        await gate.wait(Presence, name, lambda record: not record.online)


@pytest.mark.slow
async def test_an_idle_node_learns_from_its_heartbeat_that_the_fleet_has_grown(gate, monkeypatch):
    monkeypatch.setattr(presence, "PACES", (presence.Pace(2, 5, 11), presence.Pace(0, 1, 100)))
    await gate.open(beat_seconds=0.1)
    link = await gate.node("a")
    await link.exchange(report("a"))
    await gate.join("b")
    with anyio.fail_after(30):
        await link.changed()
    await link.exchange(report("a"))
    assert link._beat_seconds == 0.5


@pytest.mark.slow
async def test_a_node_gives_up_a_connection_on_which_nats_has_stopped_answering(gate, monkeypatch):
    await gate.open(beat_seconds=0.1)
    link = await gate.node("a")
    await link.exchange(report("a"))
    connection = link._client
    await connection.beat(b"")
    assert not connection.closed.is_set()
    monkeypatch.setattr(gateway_client, "PONG_SECONDS", 0.2)
    gate.server._process.send_signal(signal.SIGSTOP)
    try:
        await until(lambda: not link.connected)
    finally:
        gate.server._process.send_signal(signal.SIGCONT)
    await until(lambda: link.connected)


@pytest.mark.slow
async def test_two_gateways_write_presence_only_when_it_changes(gate):
    first = await gate.open(beat_seconds=0.5)
    await gate.open(beat_seconds=0.5)
    for name in ("stays", "goes"):
        await (await gate.node(name)).exchange(report(name))
        await gate.wait(Presence, name)
    online = gate.hand.cache.revision(Presence, "stays")
    await gate.stop(first)
    await gate.open(beat_seconds=0.5)
    await gate.unplug("goes")
    await gate.wait(Presence, "goes", lambda record: not record.online)
    await (await gate.node("goes")).exchange(report("goes"))
    await gate.wait(Presence, "goes", lambda record: record.online)
    assert gate.hand.cache.revision(Presence, "stays") == online
