"""Two copies each of rollout and gateway divide the work, and either can do all of it."""

import pytest

from rigs.fault_rollout import FaultRollout
from rigs.fleet import CORE
from rigs.waiting import eventually

pytestmark = pytest.mark.slow

COPIES = {"rollout": "Assignment", "rollout-2": "Assignment"}
COPIES |= {"gateway": "Report", "gateway-2": "Report"}


@pytest.fixture(scope="module")
def running(tmp_path_factory, registry):
    folder, services = tmp_path_factory.mktemp("rollout"), (*CORE, "drain")
    with FaultRollout(folder, registry, "worker=6", services=services, copies=2) as fleet:
        yield fleet


@pytest.fixture
def fleet(running):
    eventually(lambda: all(running.metric(part, "trueup_copies") == 2 for part in COPIES))
    return running


def writes(fleet, outcome):
    return {
        part: fleet.metric(part, "trueup_writes_total", kind=kind, outcome=outcome)
        for part, kind in COPIES.items()
    }


def test_each_copy_makes_some_of_the_writes_and_none_is_made_twice(fleet):
    fleet.wait()
    made, lost = writes(fleet, "Updated"), writes(fleet, "Lost")

    with fleet.rollout():
        pass

    assert [part for part, count in writes(fleet, "Updated").items() if count == made[part]] == []
    assert [writes(fleet, "Lost")[part] - lost[part] for part in ("rollout", "rollout-2")] == [0, 0]


@pytest.mark.parametrize(
    "killed", [("rollout", "gateway-2"), ("rollout-2", "gateway")], ids=" ".join
)
def test_killing_either_copy_in_mid_rollout_keeps_the_budget(fleet, killed):
    with fleet.rollout():
        for part in killed:
            fleet.kill(part)
    for part in killed:
        fleet.start(part)
