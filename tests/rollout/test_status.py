from datetime import timedelta

import pytest
from msgspec.structs import replace

from builders import machine_config, node, pool
from trueup.render.rules.reconcile import render_pool
from trueup.rollout.rules import fleet
from trueup.rollout.rules.reconcile import roll_out
from trueup_schemas.assignments import Assignment, Drift, Failure, FailureReason, Phase, Report
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Event
from trueup_schemas.names import AUTO_REPAIR, REPAIR

DRIFT = (Drift(path="/etc/motd", difference="content mismatch"),)


def counters(status):
    return (
        status.machine_count,
        status.updated_machine_count,
        status.ready_machine_count,
        status.unavailable_machine_count,
        status.degraded_machine_count,
    )


def test_counters_and_configuration_follow_a_rollout(table):
    table.fleet(3)
    old = table.status().configuration
    table.change()
    assert counters(table.status()) == (3, 0, 0, 1, 0)
    table.finishes("worker-0")
    assert counters(table.status()) == (3, 1, 1, 1, 0)
    assert table.status().configuration == old and table.holding() == {"Updating"}
    table.waves()
    assert counters(table.status()) == (3, 3, 3, 0, 0)
    assert [source.name for source in table.status().configuration.source] == ["50-worker"]
    assert "RolloutComplete" in {event.reason for event in table.all(Event).values()}


@pytest.mark.parametrize(
    "write",
    [
        machine_config("new", {"/etc/new": ""}),
        node("worker-9"),
        node("worker-0", "infra"),
        node("worker-0", unschedulable=True),
    ],
    ids=["a config", "a node", "a label", "a cordon"],
)
def test_updated_is_withdrawn_by_a_write_before_any_service_has_run(table, write):
    table.fleet(2)
    table.apply(pool("infra"))
    assert "Updated" in table.holding()
    table.apply(write, settle=False)
    assert "Updated" not in table.holding()


def test_updated_stays_withdrawn_between_render_and_rollout(table):
    table.fleet(1)
    table.apply(machine_config("new", {"/etc/new": ""}), settle=False)
    table.play(render_pool(table, "worker", table.now))
    assert "Updated" not in table.holding()
    assert counters(table.status()) == (1, 0, 0, 0, 0)


def test_a_revert_is_not_updated_while_a_node_may_still_be_applying_the_change(table):
    table.fleet(1)
    table.change()
    table.remove(MachineConfig, "50-worker")
    assert "Updated" not in table.holding()
    table.says("worker-0")
    assert table.holding() == {"Updated"}


def test_a_change_made_and_undone_during_a_pause_reaches_nobody(table):
    table.fleet(2, paused=True)
    before = dict(table.all(Assignment))
    table.change()
    assert table.holding() == set()
    table.remove(MachineConfig, "50-worker")
    assert table.holding() == {"Updated"}
    table.apply(pool())
    assert table.all(Assignment) == before


def test_a_rollback_halts_the_pool_until_the_input_is_fixed(table):
    table.fleet(4, max_unavailable=2)
    table.change("bad")
    table.fails("worker-0")
    assert not table.granted
    assert table.holding() == {"NodeDegraded", "Degraded"}
    assert table.condition("Degraded").message == "worker-0 rolled back: it broke"
    table.change("good")
    table.waves()
    assert table.holding() == {"Updated"}


def test_a_repair_annotation_retries_a_failed_target_once(table):
    table.fleet(2)
    table.change()
    table.fails("worker-0")
    table.apply(node("worker-0", annotations={REPAIR: "1"}))
    assert table.granted == ["worker-0"] and table.get(Assignment, "worker-0").repair
    table.fails("worker-0")
    assert not table.granted


def test_a_retry_stands_when_two_copies_of_rollout_grant_it_at_once(table):
    table.fleet(2)
    table.change()
    table.fails("worker-0")
    table.apply(node("worker-0", annotations={REPAIR: "1"}), settle=False)
    ledger, *rest = roll_out(table, "", table.now)
    table.play([ledger])
    table.play([next(iter(roll_out(table, "", table.now + timedelta(milliseconds=3))))])
    table.play(rest)
    table.settle()
    assert table.granted == ["worker-0"]


def test_a_repair_does_not_carry_a_halted_change_to_another_node(table):
    table.fleet(3)
    table.change()
    table.fails("worker-0")
    table.says("worker-2", drift=DRIFT)
    table.apply(node("worker-2", annotations={REPAIR: "1"}))
    assert not table.granted


def test_drift_degrades_the_pool_by_path_and_is_left_alone(table):
    table.fleet(2)
    table.says("worker-1", drift=DRIFT)
    assert counters(table.status()) == (2, 1, 1, 1, 1) and not table.granted
    assert "/etc/motd (content mismatch)" in table.condition("NodeDegraded").message


def test_automatic_repair_keeps_to_the_budget_and_does_not_fight(table):
    table.fleet(2, annotations={AUTO_REPAIR: "true"})
    table.says("worker-0", drift=DRIFT)
    table.says("worker-1", drift=DRIFT)
    assert table.waves() == [["worker-0"], ["worker-1"]]
    table.says("worker-0", drift=DRIFT)
    assert not table.granted
    table.wait(seconds=(min(table.alarms) - table.now).total_seconds())
    assert table.granted == ["worker-0"]


def test_the_force_file_asks_for_a_grant(table):
    table.fleet(2)
    table.says("worker-1", forced=True)
    assert table.waves() == [["worker-1"]]


def test_a_node_in_two_custom_pools_keeps_what_it_has_and_both_say_so(table):
    table.fleet(1)
    table.apply(pool("infra"), pool("gpu"), node("worker-0", "worker", "infra", "gpu"))
    assert table.get(Assignment, "worker-0").target is None
    assert table.status().machine_count == 0
    for name in ("infra", "gpu"):
        assert "gpu and infra each select it" in table.condition("Degraded", name).message


def test_a_node_without_a_value_is_degraded_and_not_disturbed(table):
    table.fleet(2)
    config = machine_config("rack", {"/etc/rack": "${node.labels.rack}"})
    config.metadata.annotations["trueup.dev/per-node"] = "true"
    table.apply(node("worker-1", labels={"rack": "r7"}), config)
    assert table.waves() == [["worker-1"]]
    assert table.get(Report, "worker-1").current.values == {"node.labels.rack": "r7"}
    assert "kubectl label node worker-0 rack=" in table.condition("NodeDegraded").message


def test_a_rollback_still_halts_the_pool_when_its_node_loses_a_value(table):
    table.fleet(2)
    config = machine_config("rack", {"/etc/rack": "${node.labels.rack}"})
    config.metadata.annotations["trueup.dev/per-node"] = "true"
    table.apply(*(node(f"worker-{n}", labels={"rack": "r7"}) for n in range(2)), config)
    table.fails("worker-0")

    table.apply(node("worker-0"))

    assert not table.granted


def test_a_rebooting_node_is_not_blamed_for_missing_heartbeats(table):
    table.fleet(2)
    table.change()
    table.says("worker-0", Phase.REBOOTING)
    table.online("worker-0", False)
    assert "worker-0 is rebooting" in table.condition("Updating").message


def test_reading_one_pool_leaves_no_other_pool_out_of_date(table):
    table.fleet(2, "master")
    table.fleet(3)
    table.apply(pool("infra"), machine_config("50-new", {"/etc/new": ""}))

    assert fleet.read_pool(table, "master").updated

    workers = fleet.read_fleet(table).pools["worker"]
    assert [it.desired for it in workers.nodes] == [workers.target] * 3


def test_a_force_file_asks_no_more_once_a_failed_rollback_hides_that_the_agent_failed(table):
    table.fleet(1)
    stored = fleet.read_fleet(table).nodes["worker-0"]
    failure = Failure(reason=FailureReason.ROLLBACK_FAILED, message="", target=stored.current)
    stuck = replace(stored.report, forced=True, failure=failure)

    def asks(agent):
        given = replace(stored.assignment, target=replace(stored.current, agent=agent))
        table.put(stuck)
        table.put(given)
        return fleet.read_fleet(table).nodes["worker-0"].asks_for_repair

    assert (asks(""), asks("4.0")) == (True, False)


def test_a_force_file_asks_for_no_second_repair_before_the_node_has_answered_the_first(table):
    table.fleet(1)
    stored = fleet.read_fleet(table).nodes["worker-0"]

    def asks(repair):
        table.put(replace(stored.report, forced=True))
        table.put(replace(stored.assignment, serial=repair, repair=str(repair)))
        return fleet.read_fleet(table).nodes["worker-0"].asks_for_repair

    assert (asks(stored.report.serial), asks(stored.report.serial + 1)) == (True, False)
