"""Which changes keep a pool's image, by the builder's rules over an in-memory store."""

import pytest
from msgspec.structs import replace

from builders import disruption_policy, machine_config, node, pool, report
from rigs.build_fleet import BASE, BuildFleet, rebuild
from rigs.images import login, os_config, running
from trueup_schemas.builds import Build, BuildState
from trueup_schemas.configs import MachineConfig
from trueup_schemas.names import BUILD_READS
from trueup_schemas.os_images import MachineOSBuild


def app(text="one", path="/etc/app/conf", **more):
    return machine_config("50-app", {path: text}, **more)


@pytest.fixture
def fleet():
    fleet = BuildFleet()
    base = machine_config("00-base", os_image_url=BASE)
    fleet.apply(pool(), login(), base, app(), disruption_policy("/etc/app", "/usr/local/bin"))
    fleet.first = fleet.builds("step")
    return fleet


def keeps_the_image(fleet):
    target = fleet.goal.target
    return bool(target) and target.image == fleet.first.image and len(fleet.all(Build)) == 1


@pytest.mark.parametrize(
    ("config", "kept"),
    [
        (app("two"), True),
        (app(path="/etc/app/other"), True),
        (app(kernel_arguments=("quiet",)), True),
        (app(users=[{"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 A"]}]), True),
        (app(path="/etc/elsewhere"), False),
        (app(path="/etc/app"), False),
        (app(path="/usr/local/bin/tool"), False),
        (app(units=[{"name": "a.service", "contents": "[Unit]\n"}]), False),
        (app(extensions=("usbguard",)), False),
        (app(kernel_type="realtime"), False),
        (app(base_os_extensions_container_image=BASE), False),
    ],
)
def test_only_what_a_node_can_change_by_itself_keeps_the_image(fleet, config, kept):
    fleet.apply(config)

    assert keeps_the_image(fleet) == kept
    assert len(fleet.all(MachineOSBuild)) == 2 - kept


def test_the_target_names_the_config_that_its_image_has_until_that_is_its_own_again(fleet):
    fleet.apply(app("two"))
    assert fleet.goal.target.built_from == fleet.first.blob != fleet.goal.target.blob

    fleet.apply(app())
    assert fleet.goal.target == fleet.first


def test_taking_a_policy_away_builds_nothing_until_one_of_its_paths_changes(fleet):
    fleet.apply(app("two"))

    fleet.apply(disruption_policy("/etc/other"))
    assert keeps_the_image(fleet)
    fleet.apply(machine_config("60-other", {"/etc/other": "x"}))
    assert keeps_the_image(fleet)
    fleet.apply(app("three"))
    assert not keeps_the_image(fleet)


def test_adding_a_policy_does_not_send_the_pool_back_to_an_earlier_image(fleet):
    fleet.change()
    second = fleet.succeeds()

    fleet.apply(disruption_policy("/etc/app", "/etc/motd"))
    assert fleet.goal.target == second
    fleet.remove(MachineConfig, "50-worker")
    assert fleet.goal.target.image == second.image


def test_undoing_a_change_that_needed_a_build_returns_to_the_kept_image(fleet):
    fleet.apply(app("two"))
    kept = fleet.goal.target
    fleet.change()
    fleet.succeeds()

    fleet.remove(MachineConfig, "50-worker")

    assert fleet.goal.target == kept


def test_a_file_that_the_steps_read_is_built_in(fleet):
    reading = os_config(running("step"), annotations={BUILD_READS: "/etc/app/conf, /etc/yum/"})
    fleet.apply(reading, machine_config("60-other", {"/etc/app/conf2": "x"}))
    assert keeps_the_image(fleet)

    fleet.apply(app("two"))
    assert not keeps_the_image(fleet)


def test_saying_that_the_steps_read_a_file_replaces_an_image_with_an_old_copy_of_it(fleet):
    fleet.apply(app("two"))

    fleet.apply(os_config(running("step"), annotations={BUILD_READS: "/etc/app"}))

    assert not fleet.succeeds().built_from


def test_a_rebuild_is_from_the_present_config_and_no_older_image_hides_its_failure(fleet):
    fleet.apply(app("two"))
    blob = fleet.goal.target.blob

    rebuild(fleet)
    fleet.settle()
    assert fleet.build.recipe.blob == blob
    fleet.apply(replace(fleet.build, state=BuildState.FAILED))
    fleet.apply(app("three"))

    assert fleet.goal.target is None
    assert fleet.build.state is BuildState.WAITING


def test_a_running_build_goes_on_through_a_change_that_needs_none(fleet):
    fleet.change()
    running_build = fleet.build.name

    fleet.apply(app("two"))

    assert fleet.build.name == running_build


def test_a_pool_with_a_released_agent_gets_an_image_for_each_config(fleet):
    fleet.apply(app("two"))

    new = report("old")
    fleet.apply(node("old"), replace(new, facts=replace(new.facts, capabilities=())))
    assert not fleet.succeeds().built_from
    fleet.apply(app("three"))
    assert not fleet.succeeds().built_from


def test_a_released_image_is_kept_unless_a_node_would_have_to_undo_one_of_its_copies(fleet):
    fleet.apply(replace(fleet.build, keeps_base_etc=False))

    fleet.apply(app("two"))
    assert keeps_the_image(fleet)
    fleet.remove(MachineConfig, "50-app")
    assert not keeps_the_image(fleet)


def test_a_path_that_no_build_has_a_copy_of_is_refused():
    (problem,) = os_config(annotations={BUILD_READS: "/etc/a,/etc/../var/b"}).problems()
    assert "no copy of '/var/b'" in problem.message
