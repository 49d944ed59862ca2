"""A new agent version goes through the same rules as any other change of a target."""

import pytest
from msgspec.structs import replace

from builders import NOW, policy
from trueup.agent.rules import upgrades
from trueup.agent.rules.journal import Journal
from trueup.agent.rules.states import Upgrade
from trueup.api.resources import nodes
from trueup.api.rules.explain.rollouts import explain_pool
from trueup.api.rules.plan.planner import Planner
from trueup.cli import plan_text
from trueup.core.domain.steps import Put
from trueup.core.versions import capabilities
from trueup.gateway.rules import deliveries
from trueup.rollout.rules.fleet import read_fleet
from trueup.rollout.rules.reconcile import roll_out
from trueup.simulator.manifests import agent_build
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.configs import RenderedConfig
from trueup_schemas.policies import CanaryStep, RolloutPolicy

CANARY = (CanaryStep(nodes=1, soak="1h"),)


def has_agent(table, name, version, stated=None):
    report = table.get(Report, name)
    stated = report.facts.capabilities if stated is None else stated
    facts = replace(report.facts, agent_version=version, capabilities=stated)
    table.apply(replace(report, facts=facts))


def upgrade(table, name):
    has_agent(table, name, table.get(Assignment, name).target.agent)
    table.finishes(name)


@pytest.fixture
def table(table):
    table.fleet(4, max_unavailable=2)
    for name in table.all(Report):
        has_agent(table, name, "1.0")
    table.apply(agent_build("2.0"))
    return table


def test_publishing_a_build_changes_no_node(table):
    before = dict(table.all(Assignment))
    table.apply(agent_build("3.0"))
    assert table.all(Assignment) == before and table.holding() == {"Updated"}


def test_it_keeps_to_the_canary_steps_and_the_budget_and_renders_nothing(table):
    rendered = set(table.all(RenderedConfig))
    table.apply(policy(agent_version="2.0", steps=CANARY))
    assert table.granted == ["worker-0"]
    upgrade(table, "worker-0")
    assert table.granted == [] and table.condition("Updated").reason == "Soaking"
    assert "1 of 4 nodes run " in (summary := explain_pool(table, "worker", NOW).summary)
    assert summary.endswith(" and the agent 2.0.")
    info = nodes.status(read_fleet(table).nodes["worker-1"]).node_info
    assert (info.agent_version, info.desired_agent_version) == ("1.0", "2.0")

    table.wait(hours=1)
    assert table.waves() == [["worker-1", "worker-2"], ["worker-3"]]
    assert set(table.all(RenderedConfig)) == rendered


def test_a_node_may_fetch_only_the_build_that_it_is_given(table):
    (part,) = agent_build("2.0").spec.parts
    assert not deliveries.may_fetch(table, "worker-0", part)
    table.apply(policy(agent_version="2.0"))
    assert deliveries.may_fetch(table, "worker-0", part)


def test_it_is_traced_from_the_policy(table):
    table.apply(policy(agent_version="2.0"), settle=False)
    puts = [step for step in roll_out(table, "", NOW) if isinstance(step, Put)]
    causes = {step.because for step in puts if isinstance(step.record, Assignment)}
    assert causes == {(RolloutPolicy, "careful")}


def test_a_failed_upgrade_halts_the_pool(table):
    table.apply(policy(agent_version="2.0", steps=CANARY))
    table.fails("worker-0")
    assert table.granted == [] and table.condition("Updating").reason == "Halted"


def test_the_force_file_does_not_retry_a_failed_upgrade_without_end(table):
    table.apply(policy(agent_version="2.0", steps=CANARY))
    table.fails("worker-0")
    table.apply(replace(table.get(Report, "worker-0"), forced=True))
    assert table.granted == []


def test_a_revert_takes_upgraded_nodes_back_though_no_earlier_version_was_ever_named(table):
    table.apply(policy(agent_version="2.0", on_failure="Revert"))
    upgrade(table, "worker-0")
    table.fails("worker-1")
    assignment = table.get(Assignment, "worker-0")
    assert assignment.granted and assignment.target.agent == ""

    journal = Journal(since=NOW, previous_agent="1.0")
    assert upgrades.needed(journal, assignment, "2.0") == Upgrade(version="1.0", former="2.0")
    assert upgrades.needed(replace(journal, previous_agent="2.0"), assignment, "1.0") is None


def test_an_agent_that_was_installed_by_hand_is_reported_and_so_upgraded_again(table):
    table.apply(policy(agent_version="2.0"))
    target = table.get(Assignment, "worker-0").target
    assert upgrades.running(Journal(since=NOW, current=target), "1.5").current.agent == "1.5"


@pytest.mark.parametrize("stated", [(), capabilities.stated(self_contained=False)])
def test_a_released_agent_or_one_in_a_venv_is_told_what_to_do(table, stated):
    has_agent(table, "worker-0", "0.1.0", stated)
    table.apply(policy(agent_version="2.0"))
    assert table.waves() == [["worker-1", "worker-2"], ["worker-3"]]
    degraded = table.condition("Degraded")
    assert degraded.reason == "Unsupported"
    assert "its agent 0.1.0 cannot upgrade itself to 2.0" in degraded.message
    assert "trueup token join-command" in degraded.message


def test_policies_that_disagree_stop_the_pool(table):
    table.apply(policy("a", agent_version="2.0"), policy("b", agent_version="3.0"))
    assert table.granted == []
    assert table.condition("Degraded").message.endswith("a asks for 2.0 and b asks for 3.0")


@pytest.mark.parametrize("version", ["v2", "../2.0", "2.0\n", "2" * 64])
def test_what_cannot_be_a_version_is_refused(version):
    assert [p.path for p in policy(agent_version=version).problems()] == ["spec.agentVersion"]


def test_a_plan_shows_the_upgrade_its_waves_and_who_cannot_take_it(table):
    has_agent(table, "worker-3", "0.1.0", ())
    planner = Planner(table, {})
    planner.put(policy(agent_version="2.0"))
    plan = planner.plan(NOW, show_private=False)
    text = "\n".join(plan_text.lines(plan))
    assert "~ agent" in text and "+2.0" in text and "no disruption" in text
    (pool,) = plan.pools
    assert (pool.after, pool.waves, pool.builds_image) == (pool.before, 2, False)
    (error,) = pool.errors
    assert error.startswith("worker-3 cannot apply its target: its agent 0.1.0 cannot upgrade")
