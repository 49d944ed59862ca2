"""The builder's rules over an in-memory store. Each test sets the outcome of the builds itself."""

import pytest
from msgspec.structs import replace

from builders import machine_config, node, pool, report
from rigs.build_fleet import BASE, BuildFleet, rebuild
from rigs.images import login, os_config, running
from trueup.builder.rules import layering, pruning
from trueup.core.domain.steps import Delete
from trueup.render.rules.inputs import NoTargetReason
from trueup_schemas import names
from trueup_schemas.assignments import Assignment
from trueup_schemas.builds import Build, BuildState, ImageResult, Listing
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Secret
from trueup_schemas.ledger import Ledger, Progress
from trueup_schemas.os_images import (
    MachineOSBuild,
    MachineOSBuildStatus,
    MachineOSConfig,
    MachineOSConfigStatus,
)
from trueup_schemas.os_images_v1alpha1 import BASE_IMAGE
from trueup_schemas.pools import MachineConfigPool

TAG = "registry.test/base:stable"


@pytest.fixture
def fleet():
    fleet = BuildFleet()
    fleet.apply(pool(), login(), machine_config("00-base", os_image_url=BASE))
    return fleet


def test_a_pool_without_a_machineosconfig_needs_no_builder(fleet):
    assert layering.requested(fleet, "worker") == ""
    assert (fleet.goal.target.image, fleet.goal.target.layered) == (BASE, False)


@pytest.mark.parametrize(
    "edit",
    [
        lambda fleet: fleet.apply(os_config(running("other")), settle=False),
        lambda fleet: fleet.apply(os_config(running("one"), "other.test"), settle=False),
        lambda fleet: fleet.delete(Secret, f"{names.MCO_NAMESPACE}/login"),
        rebuild,
    ],
)
def test_a_result_is_stale_as_soon_as_an_input_is_written(fleet, edit):
    fleet.builds("one")

    edit(fleet)

    assert fleet.goal.target is None


def test_going_back_reuses_the_image_and_interrupts_the_build(fleet):
    first = fleet.builds("one")
    fleet.change()
    abandoned = fleet.build.name

    fleet.remove(MachineConfig, "50-worker")

    assert fleet.goal.target == first
    assert fleet.phase(abandoned) == "Interrupted"
    fleet.change()
    assert (fleet.build.name, fleet.phase(abandoned)) == (abandoned, "Prepared")


def test_a_new_login_builds_nothing(fleet):
    first = fleet.builds("one")

    fleet.apply(login(name="other"), os_config(running("one"), push="other"))

    assert fleet.goal.target == first
    assert fleet.build.logins.push == (f"{names.MCO_NAMESPACE}/other",)


def test_no_prefix_of_a_rebuild_shows_the_old_image_or_builds_twice(fleet):
    for cut in range(5):
        before = fleet.builds("one")
        known = set(fleet.all(Build))
        rebuild(fleet)

        fleet.play(list(fleet.plan(fleet, "worker", fleet.now))[:cut])

        assert fleet.goal.target is None
        fleet.settle()
        assert len(fleet.all(Build).keys() - known) == 1
        assert names.REBUILD not in fleet.get(MachineOSConfig, "worker").metadata.annotations
        assert list(fleet.all(MachineOSBuild)) == [fleet.build.name]
        assert fleet.succeeds().image != before.image


def test_rebuilding_a_bad_text_does_not_cost_the_good_one_its_image(fleet):
    good = fleet.builds("one")
    fleet.apply(os_config(running("false")))
    rebuild(fleet)
    fleet.settle()

    fleet.apply(os_config(running("one")))

    assert fleet.goal.target == good


def test_deleting_the_machineosbuild_builds_again(fleet):
    fleet.builds("one")
    first = fleet.build.name

    fleet.remove(MachineOSBuild, first)

    assert fleet.build.name != first
    assert fleet.get(MachineOSBuildStatus, first) is None


def test_leaving_image_mode_and_coming_back_reuses_the_image(fleet):
    built = fleet.builds("one")

    fleet.remove(MachineOSConfig, "worker")

    assert fleet.goal.target.image == BASE
    for kind in (MachineOSBuild, MachineOSBuildStatus, MachineOSConfigStatus, ImageResult):
        assert not fleet.all(kind)
    fleet.apply(os_config(running("one")))
    assert fleet.goal.target == built


def test_a_tag_is_resolved_once_for_the_pool_until_a_rebuild(fleet):
    fleet.apply(machine_config("00-base", os_image_url=TAG))
    assert fleet.goal.lack is NoTargetReason.BUILDING
    fleet.resolves(BASE)
    assert (fleet.goal.target.image, fleet.goal.target.layered) == (BASE, False)

    fleet.apply(os_config())
    fleet.change()
    assert fleet.build.recipe.base == BASE

    rebuild(fleet)
    fleet.settle()
    fleet.resolves(moved := BASE.replace("bb", "cc"))
    assert fleet.build.recipe.base == moved


@pytest.mark.parametrize(
    ("bad", "reason", "words"),
    [
        (os_config(push="absent"), "SecretMissing", "operator/absent does not exist"),
        (os_config(pull="opaque"), "SecretMissing", "holds no registry login"),
        (machine_config("00-base"), "NoBaseImage", "set osImageURL"),
    ],
)
def test_bad_input_shows_on_the_object_and_the_pool_until_it_is_fixed(fleet, bad, reason, words):
    fleet.apply(replace(login(name="opaque"), data={}), os_config())
    good = fleet.succeeds()

    fleet.apply(bad)

    _, degraded = fleet.get(MachineOSConfigStatus, "worker").conditions
    assert (degraded.status, degraded.reason) == ("True", reason)
    assert words in degraded.message
    assert fleet.goal.lack is NoTargetReason.BUILD_FAILED
    assert words in fleet.goal.message
    fleet.apply(os_config(), machine_config("00-base", os_image_url=BASE))
    assert fleet.goal.target == good


def test_a_machineosconfig_says_when_its_pool_is_missing(fleet):
    fleet.apply(os_config())

    fleet.remove(MachineConfigPool, "worker")

    assert fleet.get(MachineOSConfigStatus, "worker").conditions[1].reason == "PoolMissing"
    assert [build.state for build in fleet.all(Build).values()] == [BuildState.INTERRUPTED]


def test_nodes_never_get_the_push_secret(fleet):
    fleet.apply(login(name="pull-secret", namespace=names.CONFIG_NAMESPACE), os_config(push="push"))

    assert layering.pull_secrets(fleet, "worker") == (
        "openshift-config/pull-secret",
        f"{names.MCO_NAMESPACE}/login",
    )


def test_pruning_keeps_what_is_wanted_in_use_or_recent(fleet):
    old = [fleet.builds(str(number)) for number in range(7 + pruning.SPARES + 1)]
    fleet.put(report("a", current=old[0], previous=old[1], pending=old[2]))
    fleet.put(Assignment(name="b", serial=1, target=old[3]))
    fleet.put(Ledger(name=Ledger.NAME, pools={"worker": Progress(uid="", last_good=old[4])}))

    fleet.play(pruning.retire(fleet))
    fleet.settle()

    assert {build.image for build in pruning.discarded(fleet)} == {old[5].image, old[6].image}
    assert len(fleet.all(MachineOSBuild)) == len(old) - 2


def test_pruning_keeps_the_base_of_a_wanted_build(fleet):
    first = fleet.builds("one")
    fleet.apply(os_config(annotations={BASE_IMAGE: first.image}))
    (base,) = (build for build in fleet.all(Build).values() if build.image == first.image)

    fleet.apply(replace(base, listing=Listing.RETIRED))

    assert fleet.build.recipe.base == first.image
    assert pruning.discarded(fleet) == []


def test_a_retired_build_is_never_offered_and_keeps_its_image_while_a_node_has_it(fleet):
    first = fleet.builds("one")
    fleet.put(report("a", previous=first))

    fleet.apply(replace(fleet.build, listing=Listing.RETIRED))

    assert fleet.goal.lack is NoTargetReason.BUILDING
    assert pruning.discarded(fleet) == []


def test_an_image_is_built_for_a_second_architecture_and_kept_when_that_goes(fleet):
    def joins(name, architecture, role="worker"):
        facts = replace(report(name).facts, architecture=architecture)
        fleet.apply(node(name, role), report(name, facts=facts))

    alone = fleet.builds("one")
    joins("a", "amd64")
    joins("elsewhere", "s390x", "master")
    assert fleet.goal.target == alone

    joins("b", "arm64")
    assert fleet.build.recipe.architectures == ("amd64", "arm64")
    both = fleet.succeeds()
    joins("b", "arm64", "master")
    assert fleet.goal.target == both != alone


@pytest.mark.parametrize("by", ["annotation", "deletion"])
def test_a_rebuild_bars_older_layers_for_every_later_build(fleet, by):
    fleet.builds("one")
    first = fleet.build.layers_since
    fleet.builds("two")
    assert fleet.build.layers_since == first

    if by == "annotation":
        rebuild(fleet)
    else:
        fleet.play([Delete(MachineOSBuild, fleet.build.name)])
    fleet.settle()
    fresh = fleet.build.layers_since
    fleet.builds("three")
    assert first < fresh == fleet.build.layers_since
