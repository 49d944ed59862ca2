"""Budgets for each zone, one zone at a time, and canaries that are chosen by label."""

from builders import node, policy, pool
from trueup.api.rules.explain.rollouts import explain_node, explain_pool
from trueup_schemas.drains import ClusterNode
from trueup_schemas.policies import CanaryStep, Topology
from trueup_schemas.resource import LabelSelector

CANARIES = LabelSelector(match_labels={"canary": "true"})


def zoned(table, zones, **topology):
    """A node for each letter, in the zone of that name. `-` is a node with no label."""
    table.apply(pool(max_unavailable="100%"))
    for index, zone in enumerate(zones):
        table.join(node(f"{zone}{index}", labels={} if zone == "-" else {"rack": zone}))
    table.apply(policy(topology=Topology(key="rack", **topology)))


def test_each_zone_has_a_budget_and_the_unlabelled_nodes_share_one(table):
    zoned(table, "aaaabb--", max_unavailable="50%")
    table.change()
    assert table.waves() == [["-6", "a0", "a1", "b4"], ["-7", "a2", "a3", "b5"]]


def test_a_dead_node_uses_up_only_its_own_zone_and_explain_names_it(table):
    zoned(table, "aabb", max_unavailable=1, one_at_a_time=True)
    table.online("a0", False)
    table.change()

    assert table.waves() == [["b2"], ["b3"]]
    (cause,) = explain_node(table, "a1", table.now).causes
    assert cause.message.startswith(
        "the budget of RolloutPolicy careful for rack=a (1) is in use: a0"
    )
    assert cause.command == "kubectl delete node a0"


def test_no_zone_starts_until_the_last_node_of_another_is_back(table):
    zoned(table, "abab", one_at_a_time=True)
    table.change()
    table.finishes("a0")

    assert table.granted == ["a2"]
    message = table.condition("Updating").message
    assert message.endswith("one zone at a time, and rack=a is in progress: a2 is updating")
    assert table.waves() == [["a2"], ["b1", "b3"]]


def test_the_pools_of_one_policy_take_their_zones_in_turn_together(table):
    zoned(table, "b", one_at_a_time=True)
    table.apply(pool("infra"))
    table.join(node("infra-a", "infra", labels={"rack": "a"}))
    table.change()
    assert table.waves() == [["infra-a"], ["b0"]]


def test_a_node_that_is_out_of_service_is_fixed_whichever_zone_is_in_progress(table):
    zoned(table, "abb", one_at_a_time=True)
    table.change()
    table.apply(ClusterNode(name="b1", ready=False))
    assert table.granted == ["a0", "b1"]


def test_the_labelled_nodes_go_first_however_large_their_step_is(table):
    table.fleet(6, max_unavailable=6)
    for name in ("worker-3", "worker-5"):
        table.label(name, canary="true")
    steps = CanaryStep(nodes="100%", node_selector=CANARIES), CanaryStep(nodes=3)
    table.apply(policy(steps=steps))
    table.change()
    assert table.waves()[:2] == [["worker-3", "worker-5"], ["worker-0"]]


def test_a_step_that_selects_no_node_holds_the_pool_and_says_so(table):
    table.fleet(3)
    table.apply(policy(steps=(CanaryStep(nodes=1, node_selector=CANARIES),)))
    table.change()

    (cause,) = explain_pool(table, "worker", table.now).causes
    assert (table.granted, cause.reason) == ([], "NoCanary")
    table.label("worker-2", canary="true")
    assert table.granted == ["worker-2"]


def test_no_other_node_stands_in_for_a_canary_that_is_down(table):
    table.fleet(3, max_unavailable=3)
    table.label("worker-2", canary="true")
    table.apply(policy(steps=(CanaryStep(nodes=1, node_selector=CANARIES),)))
    table.online("worker-2", False)
    table.change()

    assert table.granted == []
    assert table.condition("Updated").message == "worker-2 is not ready (no heartbeat)"


def test_a_zone_that_the_change_has_broken_is_not_left_for_the_next(table):
    zoned(table, "abb", one_at_a_time=True)
    table.change()
    table.apply(ClusterNode(name="a0", ready=False))
    table.finishes("a0")
    assert table.granted == []


def test_a_node_that_brings_the_change_with_it_is_no_labelled_canary(table):
    table.fleet(3, max_unavailable=3)
    table.label("worker-2", canary="true")
    table.apply(policy(steps=(CanaryStep(nodes=1, node_selector=CANARIES),)))
    table.online("worker-2", False)
    table.change()

    table.join(node("fresh"))
    assert table.granted == []
    table.online("worker-2", True)
    assert table.granted == ["worker-2"]
