"""Plans for fleets that are in the middle of something."""

from functools import partial

import pytest
from msgspec.structs import replace

from builders import NOW, machine_config, node, policy, pool, report
from rigs.images import login, os_config, running
from trueup.api.changes.proposing import Proposing
from trueup.api.http.exchange import Access, Caller
from trueup.api.rules.plan.planner import Planner
from trueup.builder.rules import planning
from trueup.core.domain import builtin, digests
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Put, PutBlob
from trueup.core.domain.view import Draft
from trueup.render.rules import inputs
from trueup.render.rules.reconcile import render_pool
from trueup_schemas.assignments import (
    Assignment,
    Drift,
    Failure,
    FailureReason,
    HealthCheck,
    Presence,
)
from trueup_schemas.builds import Build, BuildState
from trueup_schemas.configs import MachineConfig
from trueup_schemas.plans import Edit
from trueup_schemas.pools import MachineConfigPool

OS = machine_config("os", os_image_url=f"registry.test/os@sha256:{'1' * 64}")
MOTD = machine_config("motd", {"/etc/motd": "hello"})


class Store(Draft):
    """Holds what the real rules of render and the builder make of some objects."""

    def __init__(self, *records):
        super().__init__(records=[*builtin.RESOURCES, *records])
        self.blobs = {}

    def run(self, rule):
        for step in list(rule(self, "worker", NOW)):
            if isinstance(step, Put):
                self.put(step.record)
            elif isinstance(step, PutBlob):
                self.blobs[digests.of_bytes(step.data)] = step.data

    def answer(self, *records, outcome=BuildState.SUCCEEDED):
        for record in records:
            self.put(record)
        self.run(render_pool)
        self.run(partial(planning.plan, differences={}))
        for build in [build for build in self.all(Build).values() if build.state.active]:
            image = f"registry.test/fleet/os@sha256:{build.name[-32:] * 2}"
            self.put(replace(build, state=outcome, image=image, message="RUN false failed"))
        self.run(partial(planning.plan, differences={}))
        return inputs.goal(self, self.get(MachineConfigPool, "worker")).target

    def add_node(self, name, target, *, online=True, **fields):
        self.put(node(name))
        self.put(report(name, current=target, **fields))
        self.put(Presence(name=name, online=online, since=NOW))

    def plan(self, *wanted, deleting=()):
        planner = Planner(self, self.blobs)
        for resource in wanted:
            planner.put(resource)
        for resource in deleting:
            planner.delete(type(resource), resource.key)
        return planner.plan(NOW, show_private=False)


def test_going_back_to_an_image_that_was_built_builds_nothing_and_spares_who_never_left():
    store = Store(OS, login(), os_config())
    store.add_node("behind", store.answer())
    [forward] = store.plan(MOTD).pools
    assert (forward.builds_image, forward.nodes[0].cost.cause) == (True, "OS image")

    store.add_node("ahead", store.answer(MOTD))
    [back] = store.plan(deleting=[MOTD]).pools
    assert not back.builds_image
    assert [(group.names, group.cost.reboot) for group in back.nodes] == [(("ahead",), True)]


def test_a_recipe_that_has_failed_is_known_to_fail():
    good, bad = os_config(running("true")), os_config(running("false"))
    store = Store(OS, login(), good)
    store.add_node("a", store.answer())
    store.answer(bad, outcome=BuildState.FAILED)
    [fixed] = store.plan(good).pools
    assert (fixed.builds_image, fixed.nodes, fixed.errors) == (False, (), ())
    store.answer(good)
    assert "RUN false failed" in store.plan(bad).pools[0].errors[0]


def test_each_node_is_planned_from_what_it_runs_and_an_offline_one_narrows_the_waves():
    store = Store(pool(max_unavailable=2))
    store.add_node("behind", store.answer())
    present = store.answer(MOTD)
    store.add_node("drifted", present, drift=(Drift(path="/etc/motd", difference="missing"),))
    store.add_node("offline", present, online=False)
    plan = store.plan(machine_config("issue", {"/etc/issue": ""}))
    [workers] = plan.pools
    assert {group.names: group.files for group in workers.nodes} == {
        ("behind",): ("/etc/issue", "/etc/motd"),
        ("drifted", "offline"): ("/etc/issue",),
    }
    assert (workers.waves, workers.holds) == (2, ("offline is not ready (no heartbeat)",))
    assert plan.warnings == ("drifted: an update also undoes drift, which may cost more",)


def test_a_halt_is_not_waited_for_if_the_plan_drops_the_check_that_caused_it():
    checks = (HealthCheck(unit="absent.service"),)
    store = Store(checked := policy(health_checks=checks))
    old, new = store.answer(), store.answer(MOTD)
    failure = Failure(reason=FailureReason.ROLLED_BACK, message="a check failed", target=new)
    store.add_node("a", old, failure=failure)
    store.put(Assignment(name="a", serial=1, target=new, checks=checks))

    assert store.plan().pools[0].holds == ("a rolled back: a check failed",)
    assert store.plan(deleting=[checked]).pools[0].holds == ()


def test_a_node_that_would_fall_between_two_pools_is_named():
    store = Store(pool("infra"), node("a", "worker", "infra", "edge"))
    [warning] = store.plan(pool("edge")).warnings
    assert "node a would be claimed by both edge and infra" in warning


def test_moving_a_node_to_a_pool_with_other_first_boot_settings_is_warned_of():
    store = Store(pool("infra"), node("a"), machine_config("fips", role="infra", fips=True))
    [warning] = store.plan(node("a", "worker", "infra")).warnings
    assert "node a would join pool infra" in warning
    assert "(spec.fips)" in warning


def test_a_move_to_a_pool_that_the_same_plan_makes_is_warned_of_too():
    fips, moved = machine_config("fips", role="infra", fips=True), node("a", "worker", "infra")
    [warning] = Store(node("a")).plan(pool("infra"), fips, moved).warnings
    assert "node a would join pool infra" in warning


def test_a_pool_that_is_already_degraded_does_not_fail_a_plan_for_another():
    store = Store(MOTD, machine_config("beneath", {"/etc/motd/a": ""}))
    plan = store.plan(machine_config("other", {"/etc/a": ""}, role="master"))
    assert [(pool.name, pool.errors) for pool in plan.pools] == [("master", ())]


@pytest.mark.parametrize(
    "edit",
    [
        Edit(kind="Pod", name="a"),
        Edit(kind="MachineConfigPool", name="worker"),
        Edit(kind=MachineConfig.__name__, name="other", patch=MOTD.manifest()),
        Edit(kind=MachineConfig.__name__, name="motd", patch={"metadata": 1}),
    ],
)
def test_an_edit_that_the_api_would_refuse_is_refused_by_name(edit):
    def plan():
        planner = Planner(Store(), {})
        Proposing(planner.proposal, Caller("admin", Access.ADMIN)).add([edit], None)
        planner.plan(NOW, show_private=False)

    with pytest.raises(Refused, match=f"{edit.kind}/{edit.name}"):
        plan()
