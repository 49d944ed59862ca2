"""A pool that comes after another takes a change only once that one has run it."""

import pytest

from builders import machine_config, policy, pool, with_metadata
from trueup.api.rules.admission.checks import admit
from trueup.api.rules.explain.rollouts import explain_pool
from trueup.core.domain.refusal import Refused
from trueup_schemas.configs import MachineConfig
from trueup_schemas.nodes import Node
from trueup_schemas.policies import After
from trueup_schemas.pools import MachineConfigPool


def ordered(later, earlier, delay=None):
    return policy(later, pool_labels={"name": later}, after=After(pool=earlier, delay=delay))


@pytest.fixture
def table(table):
    for name, size in (("worker", 2), ("staging", 1)):
        table.fleet(size, name)
        table.apply(with_metadata(pool(name), labels={"name": name}))
    table.apply(ordered("worker", "staging", "24h"))
    return table


def why(table):
    return explain_pool(table, "worker", table.now).causes[0].message


def test_a_change_waits_for_the_earlier_pool_and_then_for_the_delay(table):
    table.wait(hours=48)
    table.change()
    assert "which is not yet updated and ready, and must then run its target for 24h" in why(table)
    assert table.waves() == [["staging-0"]]
    assert why(table).endswith("until 2026-01-04 00:00:00 UTC")

    table.wait(hours=23)
    assert table.granted == []
    table.wait(hours=1)
    assert table.waves() == [["worker-0"], ["worker-1"]]


def test_a_change_that_the_earlier_pool_rolled_back_or_died_of_goes_no_further(table):
    table.change("one")
    table.fails("staging-0")
    table.wait(hours=48)
    assert table.granted == []

    table.change("two")
    table.waves()
    table.online("staging-0", False)
    table.wait(hours=48)
    assert table.granted == []


def test_a_rollout_that_has_begun_goes_on_when_the_earlier_pool_starts_another(table):
    table.change()
    table.waves()
    table.wait(hours=24)

    table.apply(machine_config("own", {"/etc/own": "x"}, role="staging"))
    table.finishes("worker-0")

    assert table.granted == ["staging-0", "worker-1"]


def test_an_undo_waits_for_no_pool(table):
    table.change()
    table.waves()
    table.wait(hours=24)
    table.waves()

    table.remove(MachineConfig, "50-worker")

    assert table.granted == ["staging-0", "worker-0"]
    table.waves()
    table.wait(hours=48)
    table.change()
    assert table.granted == ["staging-0"]


def test_time_that_the_earlier_pool_was_down_does_not_count(table):
    table.change()
    table.waves()
    table.online("staging-0", False)
    table.wait(hours=24)
    table.online("staging-0", True)
    assert table.granted == []
    table.wait(hours=24)
    assert table.granted == ["worker-0"]


def test_a_pool_that_was_paused_asks_the_earlier_one_when_it_starts(table):
    table.apply(with_metadata(pool(paused=True), labels={"name": "worker"}))
    table.change()
    table.waves()
    table.wait(hours=24)

    table.online("staging-0", False)
    table.apply(with_metadata(pool(), labels={"name": "worker"}))

    assert table.granted == []


def test_an_earlier_pool_that_is_empty_or_missing_has_proved_nothing(table):
    table.remove(Node, "staging-0")
    table.change()
    assert why(table) == "it comes after pool staging, which has no nodes"
    table.remove(MachineConfigPool, "staging")
    assert why(table) == "it comes after pool staging, which does not exist"


def test_a_cycle_is_refused_whether_a_policy_or_a_label_would_make_it(table):
    with pytest.raises(Refused, match=r"cycle of pools: staging after worker after staging"):
        admit(table, None, ordered("staging", "worker"))
    old = table.get(MachineConfigPool, "staging")
    with pytest.raises(Refused, match=r"metadata.labels: .* staging after staging"):
        admit(table, old, with_metadata(old, labels={"name": "worker"}))
