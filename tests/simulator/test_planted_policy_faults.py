"""Each rule of a RolloutPolicy is broken on purpose, and the simulator must find it."""

import pytest

from simulator.test_planted_faults import caught
from trueup.rollout.rules import budgets, gates, promotion, shares
from trueup.rollout.rules.fleet import Pool
from trueup.simulator.world import Feature

pytestmark = pytest.mark.slow


def test_a_zone_has_no_budget(monkeypatch):
    monkeypatch.setattr(budgets.Budgets, "counting", lambda self, node: self.whole)
    assert "and the zone" in caught("budget", Feature.SHAPES)


def test_zones_do_not_take_turns(monkeypatch):
    monkeypatch.setattr(budgets.OneZone, "has_room", lambda *_: True)
    assert caught("budget", Feature.SHAPES).endswith("beside another zone's node")


def test_any_node_may_be_the_canary(monkeypatch):
    monkeypatch.setattr(shares.Terms, "selects", lambda *_: True)
    assert caught("canary-first", Feature.SHAPES, Feature.POLICY).endswith("no canary's label")


def test_one_yes_serves_for_the_whole_rollout(monkeypatch):
    def once_begun(pool, now, truly=gates.let_through):
        has_begun = any(node.updated for node in pool.nodes)
        return {node.name for node in pool.nodes} if has_begun else truly(pool, now)

    monkeypatch.setattr(gates, "let_through", once_begun)
    assert caught("budget", Feature.SHAPES).endswith("no new yes from its gate")


def test_a_gate_holds_a_revert(monkeypatch):
    monkeypatch.setattr(gates, "spare", lambda *_: False)
    assert "a gate holds" in caught("way-back", Feature.SHAPES)


def test_no_number_of_rollbacks_halts_a_pool(monkeypatch):
    monkeypatch.setattr(Pool, "max_failures", 99)
    assert caught("budget", Feature.SHAPES, Feature.BAD_CONFIGS).endswith("nodes rolled back")


def test_the_first_rollback_halts_a_pool_that_allows_one(monkeypatch):
    monkeypatch.setattr(Pool, "max_failures", 0)
    assert caught("way-back", Feature.SHAPES, Feature.BAD_CONFIGS).endswith("its maxFailures")


def test_a_canary_may_fail_like_any_node(monkeypatch):
    monkeypatch.setattr(Pool, "_failed_as_canary", lambda *_: False)
    features = Feature.SHAPES, Feature.BAD_CONFIGS, Feature.POLICY
    assert caught("canary-first", *features).endswith("what its canary rolled back")


def test_a_pool_does_not_wait_for_the_earlier_one(monkeypatch):
    monkeypatch.setattr(promotion, "_wait", lambda *_: None)
    assert caught("canary-first", Feature.SHAPES, Feature.INFRA).endswith("of the pool worker")


def test_a_quiet_period_holds_no_node(monkeypatch):
    monkeypatch.setattr(Pool, "quiet_period", None)
    assert caught("quiet", Feature.POLICY).endswith("in its quiet period")
