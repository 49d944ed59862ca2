"""A change that is made and taken back while a layered pool is paused reaches no node."""

import json

import pytest

from builders import machine_config
from rigs.images import ImageFleet, login, older, os_config
from rigs.waiting import eventually

pytestmark = pytest.mark.slow


def test_an_abandoned_image_is_never_booted(tmp_path, registry, base_image):
    def pause(paused):
        patch = json.dumps({"spec": {"paused": paused}})
        fleet.kubectl("patch", "mcp/worker", "--type=merge", "-p", patch)

    def progress():
        conditions = fleet.get("mcp/worker")["status"]["conditions"]
        return [c["status"] for c in conditions if c["type"] in ("Updated", "Updating")]

    def last_changes_in_etc():
        return [(fleet.root(node) / "etc").stat().st_ctime_ns for node in fleet.nodes]

    with ImageFleet(tmp_path, registry) as fleet:
        base = machine_config("00-base", os_image_url=base_image)
        fleet.apply(login(), older(os_config(host=registry.host)), base)
        fleet.wait()
        (first,) = fleet.builds()
        assert fleet.images() == {fleet.current_image()}
        before = fleet.disruptions(), last_changes_in_etc()
        pause(True)

        with registry.stalled():
            fleet.apply(machine_config("50-one-file", {"/etc/one-file.conf": "hello"}))
            assert progress() == ["False", "False"]
            (second,) = eventually(lambda: fleet.builds().keys() - {first})
            fleet.wait(f"machineosbuild/{second}", "Building")
            assert progress() == ["False", "False"]
        fleet.wait(f"machineosbuild/{second}", "Succeeded")
        eventually(lambda: fleet.condition("mcp/worker", "Updated")["reason"] == "Paused")
        assert progress() == ["False", "False"]
        builds = fleet.builds()

        fleet.kubectl("delete", "mc/50-one-file")
        fleet.wait()
        pause(False)
        fleet.wait()

        assert fleet.builds() == builds
        assert fleet.current_image() == builds[first]["status"]["digestedImagePushSpec"]
        assert (fleet.disruptions(), last_changes_in_etc()) == before
        assert {fleet.read(node, "/etc/one-file.conf") for node in fleet.nodes} == {None}
