"""Each way to upgrade a node's packages unasked is planted, and the simulator must find it."""

import pytest

from simulator.test_planted_faults import caught
from trueup.simulator.parts.hosts import FakeHost
from trueup.simulator.world import Feature
from trueup_schemas.targets import Target

pytestmark = pytest.mark.slow


def test_a_run_that_is_repeated_with_each_later_change(monkeypatch):
    monkeypatch.setattr(Target, "asks_for_upgrade", lambda target, *_: bool(target.patches))
    assert "no new patch run" in caught("quiet", Feature.DRIFT)


def test_an_upgrade_while_staging(monkeypatch):
    async def eager(host, goal, stage=FakeHost.stage_upgrade):
        return await stage(host, goal) and await host.upgrade(on_trial=False)

    monkeypatch.setattr(FakeHost, "stage_upgrade", eager)
    assert "outside a grant" in caught("budget", Feature.DRIFT)
