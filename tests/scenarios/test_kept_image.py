"""In image mode, a change that needs no reboot needs no build either."""

import json

import pytest

from builders import disruption_policy, machine_config
from rigs.images import ImageFleet, login, os_config, running
from rigs.registry import os_files

pytestmark = pytest.mark.slow

UNIT = "/etc/systemd/system/app.service"


def test_files_come_change_and_go_with_no_build_and_no_reboot(tmp_path, registry):
    def everywhere(*paths):
        (texts,) = {tuple(fleet.read(node, path) for path in paths) for node in fleet.nodes}
        return texts

    def roll_out(config):
        asked = ("plan", "-ojson", "-f", "-")
        plan = json.loads(fleet.trueup(*asked, stdin=json.dumps(config.manifest())).stdout)
        fleet.apply(config)
        fleet.wait()
        return [(pool["buildsImage"], pool["cost"]["reboot"]) for pool in plan["pools"]]

    base = registry.push("kept/base", os_files() | {"etc/app/shipped": "the base's own"})
    built_in = {"/etc/app/built-in": "one", "/etc/app/shipped": "ours"}
    units = [{"name": "app.service", "contents": "[Service]\nExecStart=/bin/true\n"}]
    env = {"TRUEUP_INSECURE_REGISTRY": registry.host}
    with ImageFleet(tmp_path, registry, nodes="worker=1", env=env) as fleet:
        fleet.apply(
            login(),
            disruption_policy("/etc/app", units=["app.service"]),
            machine_config("50-app", built_in, units=units),
            machine_config("00-base", os_image_url=base),
            os_config(running("cat /etc/app/built-in >/usr/seen"), registry.host),
        )
        fleet.wait()
        before = fleet.builds().keys(), fleet.disruptions()

        for text in ("added", "changed"):
            assert roll_out(machine_config("60-new", {"/etc/app/new": text})) == [(False, False)]
            assert everywhere("/etc/app/new") == (text,)
        fleet.kubectl("delete", "mc/50-app", "mc/60-new")
        fleet.wait()
        assert (fleet.builds().keys(), fleet.disruptions()) == before

        fleet.join("late")
        fleet.nodes.append("late")
        fleet.wait("node/late", "Ready")
        fleet.wait()
        paths = (*built_in, "/etc/app/new", UNIT, "/usr/seen")
        assert everywhere(*paths) == (None, "the base's own", None, None, "one")

        boots = fleet.boot_ids()
        assert roll_out(machine_config("70-boot", kernel_arguments=("quiet",))) == [(False, True)]
        assert fleet.builds().keys() == before[0]
        assert not boots.items() & fleet.boot_ids().items()
