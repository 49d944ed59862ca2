"""The waves that a plan counts are those that rollout's own rules then make."""

import random

import pytest
from msgspec.structs import replace

from builders import machine_config, policy, with_metadata
from rigs.in_memory_fleet import InMemoryFleet
from trueup.api.rules.plan.planner import Planner
from trueup_schemas.gates import Gate
from trueup_schemas.nodes import Node, NodeSpec
from trueup_schemas.policies import After, CanaryStep, Topology
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import LabelSelector

CHANGE = machine_config("motd", {"/etc/motd": "new"})


def planned(table, *changes):
    planner = Planner(table, {})
    for change in changes:
        planner.put(change)
    return planner.plan(table.now, show_private=False).pools[-1]


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_counts_the_waves_that_rollout_makes(seed):
    chance, table = random.Random(seed), InMemoryFleet()
    table.fleet(chance.randint(3, 9), max_unavailable=chance.choice([2, 3, 4, "70%"]))
    steps = [
        CanaryStep(nodes=size) for size in chance.sample([1, 2, 5, "50%"], chance.randint(0, 2))
    ]
    table.apply(policy(steps=tuple(steps), max_unavailable=chance.choice([None, 2, 3])))
    match chance.choice(["offline", "cordoned", "well"]):
        case "offline":
            table.online("worker-1", False)
        case "cordoned":
            table.apply(replace(table.get(Node, "worker-1"), spec=NodeSpec(unschedulable=True)))
    expected = planned(table, CHANGE).waves

    table.apply(CHANGE)

    assert len(table.waves()) == expected


def next_wave(table):
    while table.gates_say():
        pass
    return table.granted


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_counts_the_waves_through_zones_labelled_canaries_gates_and_promotion(seed):
    chance, table = random.Random(seed), InMemoryFleet()
    table.fleet(chance.randint(4, 9), max_unavailable=chance.choice([2, 4, "100%"]))
    for name in list(table.all(Node)):
        zone = chance.choice([{"zone": "a"}, {"zone": "b"}, {"zone": "c"}, {}])
        is_canary = name == "worker-0" or chance.random() < 0.3
        table.label(name, rack=chance.choice("12"), canary=str(is_canary), **zone)
    table.fleet(1, "staging")
    canaries = LabelSelector(match_labels={"canary": "True"})
    steps = [
        CanaryStep(nodes=chance.choice([1, 2, "100%"]), node_selector=canaries),
        CanaryStep(nodes=5),
    ]
    zones = Topology(
        key="zone",
        max_unavailable=chance.choice([None, 1, 2, "50%"]),
        one_at_a_time=chance.random() < 0.5,
    )
    rules = {
        "steps": tuple(steps[: chance.randint(1, 2)]),
        "topology": zones,
        "gates": (Gate(http="http://gate.test"),),
        "after": After(pool="staging"),
    }
    drawn = {field: value for field, value in rules.items() if chance.random() < 0.7}
    worker = with_metadata(table.get(MachineConfigPool, "worker"), labels={"tier": "prod"})
    table.apply(worker, policy(pool_labels={"tier": "prod"}, **drawn))
    if chance.random() < 0.3:
        racks = Topology(key="rack", max_unavailable=1)
        table.apply(policy("racks", pool_labels={"tier": "prod"}, topology=racks))
    if chance.random() < 0.3 and "steps" not in drawn:
        table.online("worker-1", False)
    plan, waves = planned(table, CHANGE), []

    table.apply(CHANGE)
    table.gates_say()
    assert any("comes after pool staging" in hold for hold in plan.holds) == (
        table.granted == ["staging-0"]
    )
    table.finishes("staging-0")
    while wave := next_wave(table):
        waves.append(wave)
        table.finishes(*wave)

    assert any("gates" in hold for hold in plan.holds) == ("gates" in drawn)
    assert len(waves) == plan.waves, waves


def test_a_plan_names_the_soaks_that_are_still_to_come():
    table = InMemoryFleet()
    table.fleet(4)
    table.apply(policy(steps=(CanaryStep(nodes=1, soak="1h"), CanaryStep(nodes=2, soak="90s"))))
    first, second = "the canary step of 1 node", "the canary step of 2 nodes soaks for 0:01:30"
    assert planned(table, CHANGE).holds == (f"{first} soaks for 1:00:00", second)

    table.apply(CHANGE)
    table.waves()
    assert planned(table).holds == (f"{first} soaks until 2026-01-01 01:00:00 UTC", second)

    table.wait(hours=1)
    assert planned(table).holds == (second,)
