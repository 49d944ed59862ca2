"""Which state `mcd_state` gives a node that lacks a value, as alerts select on its reason."""

import pytest

from builders import machine_config
from trueup.core.runtime.gauges import Collector
from trueup.rollout.metrics import GAUGES
from trueup_schemas.assignments import Assignment, FailureReason, Phase
from trueup_schemas.names import PER_NODE


@pytest.fixture
def updating(table):
    table.fleet(2)
    table.change()
    return table


def states_without_a_value(table):
    config = machine_config("60-rack", {"/etc/rack": "${node.labels.rack}"})
    config.metadata.annotations[PER_NODE] = "true"
    table.apply(config)
    (family,) = (it for it in Collector(GAUGES.gauges, table).collect() if it.name == "mcd_state")
    return {it.labels["node"]: (it.labels["state"], it.labels["reason"]) for it in family.samples}


def test_a_missing_value_degrades_an_idle_node_and_does_not_hide_a_reboot(updating):
    target = updating.get(Assignment, "worker-0").target
    updating.says("worker-0", Phase.REBOOTING, pending=target, reboots=True)

    assert states_without_a_value(updating) == {
        "worker-0": ("Working", "Rebooting"),
        "worker-1": ("Degraded", "MissingValue"),
    }


def test_a_missing_value_does_not_hide_a_failed_rollback(updating):
    updating.fails("worker-0", FailureReason.ROLLBACK_FAILED)

    assert states_without_a_value(updating)["worker-0"] == ("Degraded", "RollbackFailed")
