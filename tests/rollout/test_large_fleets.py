"""A pass costs what has changed, and decides just as one that looked at every node would."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from builders import machine_config, node, policy, pool, report, with_metadata
from rigs.images import pinned_set
from rigs.in_memory_fleet import InMemoryFleet
from trueup.core.domain.shards import Shard
from trueup.core.domain.steps import Put
from trueup.core.domain.view import Draft
from trueup.rollout.rules import budgets, queue, reconcile
from trueup.rollout.rules.fleet import read_fleet
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.reconcile import roll_out
from trueup.rollout.rules.scheduling import make_schedule
from trueup_schemas.assignments import Assignment, Drift, HealthCheck, Phase, Presence, Report
from trueup_schemas.gates import Gate
from trueup_schemas.ledger import Ledger
from trueup_schemas.names import PER_NODE, REBOOT, REPAIR
from trueup_schemas.nodes import Node
from trueup_schemas.policies import CanaryStep, Topology
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import LabelSelector

INFRA = "node-role.kubernetes.io/infra"
GATES = (Gate(http="http://gate.test"),)
HALVES = Shard(0, 2), Shard(1, 2)


def crowd(table, size, labels=lambda number: {}, **spec):
    """An updated pool. `table.fleet` would make several passes for each node."""
    names = [f"node-{number:04}" for number in range(size)]
    table.apply(pool(**spec))
    target = read_fleet(table).pools["worker"].target
    for number, name in enumerate(names):
        online = Presence(name=name, online=True, since=table.now)
        joined = node(name, labels=labels(number))
        table.apply(joined, online, report(name, current=target), settle=False)
    table.settle()
    return names


def written(steps, kind):
    return [step.record for step in steps if isinstance(step, Put) and type(step.record) is kind]


@pytest.fixture
def looked_at(monkeypatch):
    """A function that calls another, and returns the nodes whose records it read."""

    def during(call):
        names = set()

        def spy(self, field):
            if field in ("report", "assignment", "slot", "resource", "current", "online"):
                names.add(id(self))
            return object.__getattribute__(self, field)

        with monkeypatch.context() as spying:
            spying.setattr(PoolNode, "__getattribute__", spy)
            call()
        return len(names)

    return during


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"gates": GATES},
        {"steps": (CanaryStep(nodes=1, soak="1h"),)},
        {"topology": Topology(key="rack", max_unavailable=1, one_at_a_time=True)},
    ],
    ids=["budget", "gates", "steps", "zones"],
)
def test_a_node_that_finishes_costs_a_look_at_a_few_others(table, looked_at, limits):
    crowd(table, 400, lambda number: {"rack": str(number % 4)}, max_unavailable=2)
    table.apply(policy(**limits))
    table.change()
    table.gates_say()
    table.finishes(table.granted[0])
    table.wait(hours=1)
    table.gates_say()

    assert looked_at(lambda: table.finishes(table.granted[0])) < 20
    assert table.status().updated_machine_count == 2


def test_an_updated_pool_is_served_without_a_look_at_its_nodes(table, looked_at):
    first, *_ = crowd(table, 400)
    assert "Updated" in table.holding()

    assert looked_at(table.status) == 0
    table.put(replace(table.get(Report, first), drift=(Drift(path="/a", difference="gone"),)))
    assert 0 < looked_at(table.status) < 3
    assert "Updated" not in table.holding()


def test_a_new_pool_leaves_the_nodes_that_it_does_not_select_as_they_were_read(table):
    first, *others = crowd(table, 20, lambda number: {} if number else {INFRA: ""})
    before = dict(read_fleet(table).nodes)

    table.apply(pool("infra"))

    after = read_fleet(table).nodes
    assert after[first].membership.pool == "infra"
    assert all(after[name] is before[name] for name in others)


def test_a_new_target_reaches_a_large_pool_over_several_passes_with_grants_first(
    table, monkeypatch
):
    monkeypatch.setattr(reconcile, "WRITES_IN_A_PASS", 10)
    names = crowd(table, 30, lambda number: {"rack": str(29 - number)}, max_unavailable=2)
    table.apply(policy(topology=Topology(key="rack", max_unavailable=1)))
    table.apply(pool(max_unavailable=2, paused=True))
    table.change()
    table.apply(pool(max_unavailable=2), settle=False)

    first_pass = written(roll_out(table, "", table.now), Assignment)

    assert [(it.name, it.granted) for it in first_pass[:3]] == [
        (names[28], True),
        (names[29], True),
        (names[0], False),
    ]
    assert len(first_pass) == 12
    table.settle()
    assert len({it.target.config for it in table.all(Assignment).values()}) == 1


def test_no_more_nodes_update_at_once_than_the_ledger_can_hold(table, monkeypatch):
    monkeypatch.setattr(budgets, "MOST_SLOTS", 4)
    crowd(table, 10, max_unavailable="100%")
    table.change()

    assert "the budget of the whole fleet (4) is in use" in table.condition("Updating").message
    assert list(map(len, table.waves())) == [4, 4, 2]


def test_each_copy_writes_for_its_own_nodes_and_leaves_room_for_the_others(table):
    names = crowd(table, 40, max_unavailable=10)
    table.apply(pool(max_unavailable=10, paused=True))
    table.change()
    table.apply(pool(max_unavailable=10), settle=False)

    for shard in HALVES:
        steps = list(roll_out(table, "", table.now, shard=shard))
        assert sorted(it.name for it in written(steps, Assignment)) == [*filter(shard.has, names)]
        table.play(steps)
        assert not written(roll_out(table, "", table.now, shard=shard), Assignment)

    assert table.granted == sorted(table.get(Ledger, Ledger.NAME).slots) == names[:10]
    assert all(any(map(shard.has, names[:10])) for shard in HALVES)


def test_one_copy_writes_for_all_of_a_pool_with_gates_so_that_no_yes_is_wasted(table):
    names = crowd(table, 10, max_unavailable="100%")
    table.apply(policy(gates=GATES))
    table.change()
    settle, table.settle = table.settle, lambda: None
    table.gates_say()

    for shard in sorted(HALVES, key=lambda shard: shard.has("worker")):
        table.play(roll_out(table, "", table.now, shard=shard))

    assert table.granted == names
    settle()
    assert table.granted == names


def random_policy(rng):
    canaries = LabelSelector(match_labels={"canary": "true"})
    topology = Topology(
        key="rack", max_unavailable=rng.choice([None, 1, 2]), one_at_a_time=rng.random() < 0.5
    )
    first = CanaryStep(nodes=2, soak="1m", node_selector=rng.choice([None, canaries]))
    choices = {
        "gates": GATES,
        "topology": topology,
        "steps": (first, CanaryStep(nodes="40%")),
        "health_checks": (HealthCheck(unit="app.service"),),
        "on_failure": "Revert",
        "max_failures": 2,
    }
    return policy(**{name: value for name, value in choices.items() if rng.random() < 0.5})


def act(table, rng, names):
    """Do one thing at random. The rules do not run."""
    name, worker = rng.choice(names), table.get(MachineConfigPool, "worker")
    busy, stamp = rng.choice(table.granted or names), {"at": str(rng.random())}

    def annotate(resource, key):
        table.apply(with_metadata(resource, annotations={key: stamp["at"]}))

    def configure():
        config = machine_config("50-a", {"/etc/a": rng.choice("ab") + " ${node.labels.value}"})
        table.apply(with_metadata(config, annotations=rng.choice([{}, {PER_NODE: "true"}])))

    def new_values():
        for each in rng.sample(names, 8):
            table.label(each, value=rng.choice("xy"))

    def add_or_delete_infra():
        if table.get(MachineConfigPool, "infra"):
            table.delete(MachineConfigPool, "infra")
        else:
            table.apply(pool("infra"))

    def pin():
        image = "registry.test/tool@sha256:" + rng.choice("ab") * 64
        table.apply(pinned_set("tools", image, role=rng.choice(["worker", "infra"])))

    def respec(**spec):
        table.apply(replace(worker, spec=replace(worker.spec, **spec)))

    actions = {
        lambda: table.finishes(*table.granted): 10,
        lambda: table.finishes(busy): 6,
        table.gates_say: 8,
        lambda: table.gates_say("no"): 1,
        lambda: table.wait(minutes=1): 4,
        configure: 3,
        new_values: 2,
        lambda: table.says(busy, Phase.REBOOTING): 1,
        lambda: table.fails(busy): 1,
        lambda: table.says(name, drift=(Drift(path="/etc/a", difference="gone"),)): 0.5,
        lambda: table.online(name, rng.random() < 0.6): 1,
        lambda: table.label(name, rack=rng.choice("abc")): 1,
        lambda: table.label(name, **{INFRA: ""}): 1,
        add_or_delete_infra: 1,
        pin: 1,
        lambda: annotate(table.get(Node, name), rng.choice([REBOOT, REPAIR])): 1,
        lambda: annotate(worker, REBOOT): 0.3,
        lambda: respec(paused=rng.random() < 0.3): 1,
        lambda: respec(max_unavailable=rng.choice([1, 3, "50%"])): 1,
        lambda: table.apply(random_policy(rng)): 1,
    }
    rng.choices(list(actions), list(actions.values()))[0]()


def decisions(view, now):
    steps, fleet = list(roll_out(view, "", now)), read_fleet(view)
    schedule = make_schedule(fleet, now)
    waiting = {name for name, it in fleet.nodes.items() if schedule.wait_of(it)}
    return written(steps, Ledger), {it.name: it for it in written(steps, Assignment)}, waiting


def random_walk(seed):
    """Yield a fleet after each action, before the rules have answered it."""
    table, rng = InMemoryFleet(), random.Random(seed)

    def labels(number):
        return {"rack": "abc"[number % 3], "value": "x", "canary": str(number % 5 == 4).lower()}

    table.apply(pool("infra"))
    names = crowd(table, 15, labels, max_unavailable=3)
    table.apply(random_policy(rng))
    table.change()
    settle, table.settle = table.settle, lambda: None
    for _ in range(40):
        act(table, rng, names)
        yield table
        settle()


@pytest.mark.slow
def test_a_pass_decides_as_if_it_had_read_and_judged_every_node(monkeypatch):
    seen = Counter()
    for table in (table for seed in range(12) for table in random_walk(seed)):
        with monkeypatch.context() as thorough:
            thorough.setattr(queue, "is_special", lambda node: True)
            thorough.setattr(reconcile, "rescheduled", lambda nodes, *_: set(nodes.by_name))
            expected = decisions(Draft(table), table.now)
        assert decisions(table, table.now) == expected
        runs = make_schedule(read_fleet(table), table.now).refused
        seen.update(
            grants=sum(it.granted for it in expected[1].values()),
            skipped=sum(len(run.nodes) - run.start - 1 for run in runs),
        )

    assert seen["grants"] > 100 and seen["skipped"] > 1000
