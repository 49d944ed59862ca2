"""Every way in which a node's target can change goes through the canary steps."""

import pytest
from msgspec.structs import replace

from builders import machine_config, node, policy, pool, report
from trueup.api.rules.joining import safe_target
from trueup_schemas.assignments import (
    Assignment,
    FailingCheck,
    FailureReason,
    HealthCheck,
    Phase,
    Presence,
    Report,
)
from trueup_schemas.drains import ClusterNode
from trueup_schemas.ledger import Ledger
from trueup_schemas.names import PER_NODE, REPAIR
from trueup_schemas.nodes import Node
from trueup_schemas.policies import CanaryStep
from trueup_schemas.pools import MachineConfigPool

WORKERS = [f"worker-{index}" for index in range(4)]


def canary_policy(nodes=1, **spec):
    return policy(steps=(CanaryStep(nodes=nodes, soak="1h"),), **spec)


@pytest.fixture
def canaried(table):
    """Four workers that have proved their config, and an empty pool whose config is untried."""
    table.fleet(4, max_unavailable="100%")
    table.apply(canary_policy(), pool("edge", max_unavailable="100%"))
    table.change("untried", role="edge")
    return table


def goes_one_first(table):
    """Check that one node goes, and the rest only after its soak. Give those others."""
    [[_canary]] = table.waves()
    table.wait(minutes=59)
    assert not table.granted
    table.wait(minutes=1)
    return sorted(name for wave in table.waves() for name in wave)


def arrive(table, name, *roles):
    table.apply(node(name, *roles), Presence(name=name, online=True, since=table.now), report(name))


def test_nodes_that_are_labelled_into_a_new_pool(canaried):
    canaried.apply(*(node(name, "worker", "edge") for name in WORKERS))
    assert goes_one_first(canaried) == WORKERS[1:]


def test_nodes_that_are_labelled_in_after_the_first_has_finished(canaried):
    canaried.apply(node("worker-0", "worker", "edge"))
    assert canaried.waves() == [["worker-0"]] and "Updated" in canaried.holding("edge")
    canaried.wait(minutes=30)
    canaried.apply(*(node(name, "worker", "edge") for name in WORKERS[1:]))
    assert not canaried.granted
    canaried.wait(minutes=30)
    assert canaried.granted == WORKERS[1:]


def test_nodes_that_a_wider_selector_takes_in(canaried):
    edge = canaried.get(MachineConfigPool, "edge")
    wider = replace(edge.spec, node_selector=pool().spec.node_selector)
    canaried.apply(replace(edge, spec=wider))
    assert goes_one_first(canaried) == WORKERS[1:]


def test_nodes_that_fall_back_to_an_empty_worker_pool_when_theirs_is_deleted(canaried):
    canaried.apply(*(node(name, "worker", "edge") for name in WORKERS))
    goes_one_first(canaried)
    canaried.apply(machine_config("60-only", {"/etc/only": ""}, role="worker"))
    canaried.remove(MachineConfigPool, "edge")
    canaried.says("worker-0", Phase.STAGED)
    assert len(goes_one_first(canaried)) == 3


def test_nodes_that_join_the_fleet(canaried):
    for index in range(4):
        arrive(canaried, f"new-{index}", "edge")
    assert goes_one_first(canaried) == ["new-1", "new-2", "new-3"]


def test_new_nodes_that_their_cluster_does_not_yet_call_ready(canaried):
    names = [f"new-{index}" for index in range(4)]
    canaried.apply(*(ClusterNode(name=name, ready=False) for name in names))
    for name in names:
        arrive(canaried, name, "edge")
    assert canaried.granted == ["new-0"]


def test_nodes_that_were_offline_while_the_others_took_the_change(table):
    table.fleet(5, max_unavailable="100%")
    table.apply(canary_policy(nodes=3))
    table.online("worker-3", False)
    table.online("worker-4", False)
    table.change()
    assert table.waves() == [WORKERS[:3]]
    table.online("worker-3", True)
    assert not table.granted
    table.wait(hours=1)
    assert table.granted == ["worker-3"]


def test_a_node_that_is_asked_to_repair_itself(canaried):
    canaried.change()
    canaried.waves()
    canaried.apply(node("worker-3", annotations={REPAIR: "now"}))
    assert not canaried.granted


def test_a_canary_whose_withdrawn_grant_may_still_be_used(canaried):
    canaried.change()
    canaried.apply(pool(paused=True, max_unavailable="100%"), node("worker-0", unschedulable=True))
    canaried.apply(pool(max_unavailable="100%"))
    assert not canaried.granted
    canaried.says("worker-0", Phase.STAGED)
    assert canaried.granted == ["worker-1"]


def test_a_revert_never_goes_to_a_target_that_has_run_nowhere(canaried):
    canaried.apply(canary_policy(on_failure="Revert"))
    canaried.change("also untried", role="edge")
    canaried.apply(*(node(name, "worker", "edge") for name in WORKERS))
    canaried.fails("worker-0")
    assert not canaried.granted and canaried.condition("Updated", "edge").reason == "Halted"


def test_a_pool_with_the_contents_that_its_nodes_already_run_holds_nobody_up(canaried):
    canaried.apply(pool("infra", max_unavailable="100%"))
    canaried.apply(*(node(name, "worker", "infra") for name in WORKERS))
    assert canaried.waves() == [WORKERS]


def test_nodes_that_join_a_pool_whose_config_has_passed_need_no_canary(canaried):
    arrive(canaried, "new-0")
    arrive(canaried, "new-1")
    assert canaried.granted == ["new-0", "new-1"]


def test_a_machine_boots_with_an_untried_config_only_while_the_step_has_room(canaried):
    def served():
        return safe_target(canaried, canaried.get(MachineConfigPool, "edge"))

    untried = served()
    arrive(canaried, "new-0", "edge")
    canaried.waves()
    assert untried == canaried.get(Report, "new-0").current and served() is None
    canaried.wait(hours=1)
    assert served() == untried


def test_with_no_steps_a_machine_in_an_emptied_pool_boots_with_its_newest_config(table):
    table.fleet(1)
    old = table.get(Report, "worker-0").current
    table.remove(Node, "worker-0")
    table.change()
    assert safe_target(table, table.get(MachineConfigPool, "worker")) not in (None, old)


@pytest.mark.parametrize("timed_out", [False, True])
def test_a_health_check_that_fails_in_the_soak_starts_it_again(canaried, timed_out):
    canaried.apply(canary_policy(health_checks=(HealthCheck(unit="app.service"),)))
    canaried.change()
    canaried.waves()
    assert [
        name for name, assignment in canaried.all(Assignment).items() if assignment.soaking
    ] == ["worker-0"]
    canaried.wait(minutes=59)
    canaried.says("worker-0", failing_check=FailingCheck(message="it is down", timed_out=timed_out))
    canaried.wait(hours=2)
    assert not canaried.granted and ("Degraded" in canaried.holding()) == timed_out
    assert "it is down" in canaried.condition("Updated").message
    canaried.says("worker-0", failing_check=None)
    canaried.wait(minutes=59)
    assert not canaried.granted
    canaried.wait(minutes=1)
    assert canaried.granted == WORKERS[1:]
    assert not any(assignment.soaking for assignment in canaried.all(Assignment).values())


@pytest.fixture
def racked(table):
    config = machine_config("50-rack", {"/etc/rack": "${node.labels.rack}"})
    config = replace(config, metadata=replace(config.metadata, annotations={PER_NODE: "true"}))
    table.apply(pool(max_unavailable="100%"), config)
    table.join(*(node(name, labels={"rack": "old"}) for name in WORKERS))
    table.apply(canary_policy())
    return table


def move(table, rack, names=WORKERS):
    for name in names:
        table.apply(node(name, labels={"rack": rack}))


def test_new_per_node_values(racked):
    move(racked, "new")
    assert goes_one_first(racked) == WORKERS[1:]
    assert racked.get(Ledger, Ledger.NAME).pools["worker"].new_values is None


def test_values_that_change_again_after_the_step_has_passed(racked):
    racked.apply(node("worker-3", labels={"rack": "old"}, unschedulable=True))
    move(racked, "new", WORKERS[:3])
    racked.apply(node("worker-3", labels={"rack": "new"}, unschedulable=True))
    assert goes_one_first(racked) == WORKERS[1:3]
    move(racked, "newer", WORKERS[:3])
    assert goes_one_first(racked) == WORKERS[1:3]


def test_going_back_to_earlier_values_needs_no_canary(racked):
    old = {name: racked.get(Report, name).current for name in WORKERS}
    move(racked, "new")
    goes_one_first(racked)
    for name in WORKERS:
        racked.says(name, previous=old[name])
    move(racked, "old")
    assert racked.granted == WORKERS


@pytest.mark.parametrize("rolled_back", [False, True])
def test_a_canary_that_is_given_its_old_values_back_proves_nothing(racked, rolled_back):
    old = racked.get(Report, "worker-0").current
    move(racked, "bad")
    if rolled_back:
        racked.fails("worker-0")
    else:
        racked.finishes("worker-0")
        racked.says("worker-0", previous=old)
    move(racked, "old", ["worker-0"])
    racked.finishes("worker-0")
    racked.wait(hours=1)
    assert racked.granted == ["worker-1"]


def test_a_canary_that_cannot_stage_its_values_is_replaced(racked):
    move(racked, "new")
    for _ in ("the grant", "its withdrawal"):
        racked.fails("worker-0", FailureReason.STAGING_FAILED, Phase.STAGING)
    assert goes_one_first(racked) == WORKERS[2:]


def test_the_canaries_of_a_config_and_of_values_never_wait_for_each_other(racked):
    move(racked, "new", ["worker-3"])
    racked.waves()
    racked.change()
    assert racked.waves() == [["worker-0"]]
    move(racked, "new", ["worker-0"])
    assert goes_one_first(racked) == WORKERS[1:]


@pytest.mark.parametrize("phase", [Phase.REBOOTING, Phase.VERIFYING])
def test_a_change_that_a_canary_never_came_back_from_has_not_passed(canaried, phase):
    canaried.apply(canary_policy(nodes=4))
    good = canaried.get(Report, "worker-0").current
    canaried.change()
    canaried.says("worker-3", phase, pending=canaried.get(Assignment, "worker-3").target)
    canaried.online("worker-3", False)
    canaried.finishes(*WORKERS[:3])
    for _ in ("the reboot's time limit", "the soak"):
        canaried.wait(hours=1)
    assert safe_target(canaried, canaried.get(MachineConfigPool, "worker")) == good

    canaried.change("fixed")
    canaried.finishes(*WORKERS[:3])
    canaried.wait(hours=1)
    fixed = canaried.get(Report, "worker-0").current
    assert safe_target(canaried, canaried.get(MachineConfigPool, "worker")) == fixed


def test_a_node_that_ignores_its_grant_does_not_keep_a_change_from_passing(canaried):
    canaried.change()
    canaried.says("worker-0", Phase.IDLE)
    canaried.says("worker-0", Phase.IDLE)
    assert goes_one_first(canaried) == WORKERS[2:]
    last_good = canaried.get(Ledger, Ledger.NAME).pools["worker"].last_good
    assert last_good == canaried.get(Report, "worker-1").current


def test_a_canary_that_leaves_the_pool_is_replaced_and_the_soak_starts_again(canaried):
    canaried.change()
    canaried.waves()
    canaried.wait(minutes=59)
    canaried.remove(Node, "worker-0")
    assert goes_one_first(canaried) == WORKERS[2:]
    assert canaried.get(Assignment, "worker-0") is None
