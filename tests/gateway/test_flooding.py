"""A node that sends too much is slowed or shut out, and the others go on."""

import asyncio
import time
from datetime import timedelta

import pytest

from builders import report
from rigs.waiting import until
from trueup.core.protocol import gateway_client
from trueup.core.trust.keys import uid_of
from trueup.core.trust.subjects import Verb
from trueup.gateway.rules import flooding
from trueup_schemas.core import Event
from trueup_schemas.enrolment import Suspension
from trueup_schemas.messages import Check


def connected(credential):
    return gateway_client.connect_to_gateway(credential, uid_of(credential.key.public))


async def may_connect(credential):
    try:
        async with connected(credential):
            return True
    except gateway_client.Unauthorized:
        return False


def test_an_allowance_refills_and_counts_large_messages_more():
    allowance = flooding.Allowance(rate=2, burst=2)
    assert [allowance.spend("a", 0, now=0) for _ in range(4)] == [0, 0, 0.5, 1]
    assert allowance.spend("b", 0, now=0) == 0
    assert allowance.spend("a", 0, now=100) == 0
    assert allowance.spend("a", 4 * flooding.BYTES_PER_MESSAGE, now=200) == 1.5


@pytest.mark.slow
async def test_a_node_that_asks_without_a_pause_waits_while_another_is_answered(gate, monkeypatch):
    monkeypatch.setattr(flooding, "PACE", (0.25, 10))
    await gate.open()
    greedy, polite = await gate.join("greedy"), await gate.join("polite")
    async with connected(greedy) as first, connected(polite) as second:
        began = time.monotonic()
        for _ in range(11):
            await first.ask(Verb.CHECK, Check(), 60)
        held = asyncio.create_task(first.ask(Verb.CHECK, Check(), 60))

        for _ in range(10):
            await second.ask(Verb.CHECK, Check(), 60)

        assert not held.done()
        assert (await held).name == "greedy"
        assert time.monotonic() - began > 3.9
    assert not gate.all(Suspension)


@pytest.mark.slow
@pytest.mark.parametrize("nats_program", ["nats-server", "nats-server-newest"])
async def test_nats_shuts_a_flooding_node_out_for_a_while_and_keeps_the_others(gate, monkeypatch):
    monkeypatch.setattr(flooding, "SUSPENDED_FOR", timedelta(seconds=2))
    await gate.open()
    noisy, quiet = await gate.join("noisy"), await gate.node("quiet")
    connection = quiet._client

    async with connected(noisy) as client:
        while not client.closed.is_set():
            for _ in range(500):
                await client.tell(Verb.BEAT, b"")
            await quiet.exchange(report("quiet"))

    assert quiet._client is connection
    await until(lambda: may_connect(noisy))
    assert not gate.all(Suspension)
    warned = {it.involved_object.name for it in gate.all(Event).values() if it.reason == "Flooding"}
    assert warned == {"noisy"}
