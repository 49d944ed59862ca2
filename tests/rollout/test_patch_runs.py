"""When a patch run starts, and how it goes through a pool."""

from datetime import timedelta

import pytest

from builders import machine_config, policy, pool
from trueup.api.rules.admission.checks import admit
from trueup.api.rules.plan.planner import Planner
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.names import PATCH
from trueup_schemas.patching import Patching
from trueup_schemas.policies import CanaryStep, Window

SATURDAY_NIGHT = Window(start="02:00", end="04:00", days=("Sat",))


@pytest.fixture
def table(table):
    table.fleet(3, max_unavailable=3)
    return table


def asking(value):
    return pool(max_unavailable=3, annotations={PATCH: value} if value else {})


def upgrading(table):
    reports = (table.get(Report, name) for name in table.granted)
    return [
        it.name
        for it in reports
        if table.get(Assignment, it.name).target.asks_for_upgrade(it.current, it.previous)
    ]


def test_a_run_goes_through_the_canary_steps_and_a_plan_says_what_it_costs(table):
    table.apply(policy(steps=(CanaryStep(nodes=1, soak="1h"),)))
    planner = Planner(table, table.blobs)
    planner.put(asking("1"))
    plan = planner.plan(table.now, show_private=False)
    actions = plan.pools[0].nodes[0].cost.actions
    assert actions == ("drain", "upgrade packages", "reboot if the host needs it")
    assert "is not undone" in plan.warnings[0]

    table.apply(asking("1"))
    assert upgrading(table) == ["worker-0"]
    table.waves()
    table.wait(hours=1)
    assert upgrading(table) == ["worker-1", "worker-2"]


def test_no_node_upgrades_for_a_later_change_a_cancellation_or_a_revert(table):
    table.apply(policy(on_failure="Revert"), asking("1"))
    table.waves()
    table.change()
    assert table.granted and not upgrading(table)
    table.waves()

    table.apply(asking("2"))
    table.finishes("worker-0")
    table.fails("worker-1")
    table.finishes("worker-1", "worker-2")
    assert table.granted == ["worker-0"] and not upgrading(table)
    table.apply(asking(""))
    assert not upgrading(table)


def test_a_weekly_run_starts_as_the_window_opens_and_only_once(table):
    table.apply(policy(windows=(SATURDAY_NIGHT,), patching=Patching(interval="168h")))
    started, end = [], table.now + timedelta(days=21)
    while table.now < end:
        assert table.holding() == {"Updated"}
        table.now = min(table.alarms)
        table.settle()
        if upgrading(table):
            started.append(f"{table.now:%a %d %H:%M}")
            table.waves()
    assert started[:3] == ["Sat 03 02:00", "Sat 10 02:00", "Sat 17 02:00"]


def test_a_run_that_failed_is_not_tried_again_by_the_next_one(table):
    table.apply(policy(patching=Patching(interval="24h")))
    table.fails("worker-0")
    table.says("worker-1")
    table.says("worker-2")

    table.wait(hours=48)

    assert (table.granted, table.condition("Updated").reason) == ([], "Halted")


def test_a_pool_with_an_image_is_not_patched_and_its_user_is_told(table):
    table.apply(machine_config("os", os_image_url=f"registry.test/os@sha256:{'a' * 64}"))
    table.waves()

    (warning,) = admit(table, table.get(type(asking("")), "worker"), asking("1"))
    table.apply(asking("1"))

    assert ("whose packages are in its OS image" in warning.message, table.granted) == (True, [])
