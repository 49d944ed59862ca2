"""A rollout survives a few rollbacks after its steps, and none in them."""

from builders import node, policy
from trueup.api.rules.explain.rollouts import explain_pool
from trueup.rollout.rules.readiness import status_with_readiness
from trueup_schemas.assignments import Assignment
from trueup_schemas.ledger import Ledger
from trueup_schemas.policies import CanaryStep
from trueup_schemas.pools import MachineConfigPool


def past_its_canary(table, size=5, step=1, **spec):
    table.fleet(size)
    table.apply(policy(steps=(CanaryStep(nodes=step),), **spec))
    table.change()
    table.finishes("worker-0")


def test_one_bad_disk_does_not_halt_the_rest_and_the_pool_does_not_hide_it(table):
    past_its_canary(table, max_failures="20%", on_failure="Revert")
    table.fails("worker-1")

    assert table.waves() == [["worker-2"], ["worker-3"], ["worker-4"]]
    served = status_with_readiness(table, table.get(MachineConfigPool, "worker"))
    holding = {condition.type for condition in served.conditions if condition.status == "True"}
    assert holding == {"NodeDegraded", "Degraded", "Stalled"}
    summary = explain_pool(table, "worker", table.now).summary
    assert summary.endswith("and 1 rolled back (maxFailures allows 1).")
    good = table.get(Ledger, Ledger.NAME).pools["worker"].last_good
    assert good == table.get(Assignment, "worker-0").target


def test_one_failure_too_many_halts_it(table):
    past_its_canary(table, max_failures=1)
    table.fails("worker-1")
    table.fails("worker-2")

    assert table.granted == []
    assert table.condition("Updated").message.endswith(
        "2 nodes have failed, and maxFailures allows 1"
    )


def test_a_canary_that_fails_halts_it(table):
    table.fleet(5)
    table.apply(policy(steps=(CanaryStep(nodes=1),), max_failures="100%"))
    table.change()
    table.fails("worker-0")
    assert (table.granted, table.condition("Updated").reason) == ([], "Halted")


def test_a_percentage_rounds_down_to_none_and_the_strictest_policy_counts(table):
    past_its_canary(table, max_failures=3)
    table.apply(policy("strict", max_failures="10%"))
    table.fails("worker-1")
    assert table.granted == []


def test_a_step_that_grows_with_the_pool_makes_no_earlier_failure_a_canarys(table):
    past_its_canary(table, step="34%", max_failures=1)
    table.fails("worker-1")

    table.apply(node("worker-5"))

    assert table.condition("Updated").reason != "Halted"


def test_the_bad_disk_is_not_the_next_changes_canary(table):
    past_its_canary(table, max_failures=1)
    table.fails("worker-1")
    table.waves()
    table.apply(policy(steps=(CanaryStep(nodes=2),), max_failures=1))

    table.change("next")

    assert table.waves()[:2] == [["worker-0"], ["worker-2"]]
