import pytest
from msgspec.structs import replace

from builders import NOW, report
from rigs.waiting import until
from trueup.core.domain.view import Draft
from trueup.core.trust.subjects import Verb
from trueup.gateway.rules.duplicates import Agents, record_duplicates
from trueup.gateway.rules.presence import Heartbeats
from trueup_schemas.assignments import Presence
from trueup_schemas.messages import Exchange


@pytest.fixture
def agents():
    return Agents(Heartbeats(10))


def beats(agents, start, end, *ids):
    for second in range(start, end + 1, 10):
        agents.heartbeats.hear_self(second, second)
        for agent in ids:
            agents.hear("node", agent, second)


def recorded(agents, *duplicates):
    view = Draft(records=[Presence(name="node", online=True, since=NOW, duplicates=duplicates)])
    return [step.record.duplicates for step in record_duplicates(view, agents, ["node"])]


def test_two_agents_that_both_keep_beating_are_duplicates(agents):
    beats(agents, 0, 100, "one")
    beats(agents, 110, 130, "one", "two")
    assert recorded(agents) == [("one", "two")]


def test_only_a_node_that_has_had_another_agent_is_looked_at(agents):
    beats(agents, 0, 100, "one")
    assert agents.suspects() == []
    beats(agents, 110, 110, "two")
    assert agents.suspects() == ["node"]


def test_a_restart_is_no_duplicate_even_if_a_message_comes_late(agents):
    beats(agents, 0, 100, "old")
    beats(agents, 101, 111, "new")
    agents.hear("node", "old", 112)
    assert recorded(agents) == []


def test_it_is_over_when_one_has_missed_four_beats(agents):
    beats(agents, 0, 100, "one", "two")
    beats(agents, 110, 130, "one")
    assert recorded(agents, "one", "two") == []
    beats(agents, 140, 140, "one")
    assert recorded(agents, "one", "two") == [()]


def test_a_new_gateway_listens_before_it_says_that_it_is_over(agents):
    beats(agents, 1000, 1010, "one")
    assert recorded(agents, "one", "two") == []


@pytest.mark.slow
async def test_agents_that_give_no_id_are_told_apart_by_their_boots(gate):
    await gate.open(beat_seconds=0.2)
    link, mine = await gate.node("node"), report("node")
    clones = replace(mine, facts=replace(mine.facts, boot_id="boot-2"))

    async def both_report():
        for sent in (mine, clones):
            await link._ask(Verb.EXCHANGE, Exchange(report=sent, replaces=0))
        presence = gate.get(Presence, "node")
        return presence and presence.duplicates

    assert await until(both_report) == ("boot boot-1", "boot boot-2")
