"""Faults in the rules that simulated runs have found, each cut down to its cause."""

from builders import node, pool
from trueup.runtime.errors import Unavailable
from trueup.runtime.logs import Log
from trueup_schemas.assignments import Assignment, FailureReason, Phase
from trueup_schemas.drains import DrainResult


def test_a_forced_node_that_cannot_stage_is_not_granted_again_and_again(table):
    table.fleet(2)
    table.says("worker-0", forced=True)
    table.change()
    table.fails("worker-0", FailureReason.UNSUPPORTED, Phase.STAGING)
    serial = table.get(Assignment, "worker-0").serial
    table.fails("worker-0", FailureReason.UNSUPPORTED, Phase.STAGING)
    assert table.get(Assignment, "worker-0").serial == serial
    assert table.granted == ["worker-1"]


def test_a_stranded_node_that_changes_pool_can_be_mended_there(table):
    table.fleet(1)
    table.change()
    table.apply(DrainResult(name="worker-0", request="r", state="Drained", since=table.now))
    table.fails("worker-0", FailureReason.ROLLBACK_FAILED)
    table.says("worker-0")
    table.apply(pool("infra"), node("worker-0", "worker", "infra"))
    assert table.granted == ["worker-0"]


def test_an_expected_failure_inside_a_task_group_is_not_logged_as_a_bug(caplog):
    Log("test").failure("will retry", ExceptionGroup("", [Unavailable("no answer")]))
    Log("test").failure("will retry", ExceptionGroup("", [Unavailable("no answer"), KeyError()]))
    assert [each.levelname for each in caplog.records] == ["WARNING", "ERROR"]
