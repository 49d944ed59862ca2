"""A reboot that is asked for is a rollout of nothing: once for each node, within the budget."""

import pytest
from msgspec.structs import replace

from builders import node, pool
from trueup.api.rules.plan.planner import Planner
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.names import REBOOT


@pytest.fixture
def table(table):
    table.fleet(3, max_unavailable=2)
    return table


def asking(value):
    return pool(max_unavailable=2, annotations={REBOOT: value} if value else {})


def reboots(table, *names, **facts):
    for name in names:
        old = table.get(Report, name).facts
        assert table.get(Assignment, name).reboot_from == old.boot_id
        table.says(name, facts=replace(old, boot_id=f"{old.boot_id}+", **facts))


def test_each_request_reboots_each_node_once_and_the_pool_is_not_updated_until_then(table):
    for value in "12":
        table.apply(asking(value), settle=False)
        assert table.condition("Updated").status == "False"
        table.settle()
        assert table.granted == ["worker-0", "worker-1"]
        reboots(table, *table.granted)
        assert table.granted == ["worker-2"]
        reboots(table, "worker-2")
        assert (table.granted, table.holding()) == ([], {"Updated"})


def test_one_node_can_be_asked_and_a_plan_says_so(table):
    asked = node("worker-1", annotations={REBOOT: "1"})
    planner = Planner(table, table.blobs)
    planner.put(asked)
    (group,) = planner.plan(table.now, show_private=False).pools[0].nodes
    assert (group.names, group.cost.reboot) == (("worker-1",), True)

    table.apply(asked)
    assert table.granted == ["worker-1"]


def test_a_node_that_joins_or_enters_the_pool_later_is_not_rebooted(table):
    table.fleet(1, "infra")
    table.apply(asking("1"))
    while table.granted:
        reboots(table, *table.granted)

    table.join(node("late"))
    table.apply(node("infra-0"))
    table.waves()

    assert table.holding() == {"Updated"}


def test_a_request_that_is_withdrawn_or_that_a_node_fails_goes_no_further(table):
    table.apply(asking("1"))
    table.apply(asking(""))
    table.waves()
    assert table.holding() == {"Updated"}

    table.apply(asking("2"))
    table.fails("worker-0")
    table.says("worker-1")
    assert (table.granted, table.condition("Updated").reason) == ([], "Halted")


def test_a_released_agent_is_named_until_someone_reboots_its_host(table):
    table.says("worker-0", facts=replace(table.get(Report, "worker-0").facts, capabilities=()))
    table.apply(node("worker-0", annotations={REBOOT: "1"}))

    assert table.granted == []
    assert "worker-0 cannot be rebooted" in table.condition("Degraded").message
    reboots(table, "worker-0")
    assert table.holding() == {"Updated"}
