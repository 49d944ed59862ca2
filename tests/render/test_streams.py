"""Which images a pool gets from the OS streams."""

import json

import pytest
import yaml

from builders import machine_config, pool
from rigs.images import ImageFleet
from rigs.registry import os_files
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import Draft
from trueup.render.rules import inputs
from trueup.render.rules.rendering import render
from trueup_schemas.os_streams import OSImageStream, OSImageStreamSpec, OSStream, OSStreamSpec
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import NameReference, ObjectMeta


def image(name):
    return f"registry.test/{name}@sha256:{'a' * 64}"


def stream(name, os_image=None):
    spec = OSStreamSpec(os_image=os_image or image(name), os_extensions_image=image(f"{name}-ext"))
    return OSStream(metadata=ObjectMeta(name=name), spec=spec)


def default(name):
    spec = OSImageStreamSpec(default_stream=name)
    return OSImageStream(metadata=ObjectMeta(name="cluster"), spec=spec)


def on(name, pool_name="worker"):
    return pool(pool_name, os_image_stream=NameReference(name=name))


def rendered(name, *records):
    pools = pool("master"), pool("worker"), pool("infra")
    view = Draft(records=[*pools, stream("nine"), stream("ten"), *records])
    return render(name, inputs.selected(view, view.get(MachineConfigPool, name)))


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([], ["", "", ""]),
        ([default("nine")], ["nine", "nine", "nine"]),
        ([default("nine"), on("ten")], ["nine", "ten", "ten"]),
        ([on("ten"), on("nine", "infra")], ["", "ten", "nine"]),
    ],
)
def test_a_pool_takes_its_own_stream_or_the_workers_or_the_default(records, expected):
    for name, wanted in zip(("master", "worker", "infra"), expected, strict=True):
        found = rendered(name, *records)
        assert (found.rendering.stream, found.rendering.sources) == (wanted, ())
        assert found.spec.os_image_url == (wanted and image(wanted))
        assert found.spec.base_os_extensions_container_image == (wanted and image(f"{wanted}-ext"))


@pytest.mark.parametrize("name", ["nine", "absent"])
def test_a_default_stream_changes_nothing_for_a_pool_that_has_an_image_of_its_own(name):
    own = machine_config("os", os_image_url=image("own"))
    assert rendered("worker", own, default(name)) == rendered("worker", own)


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([on("ten"), machine_config("os", os_image_url=image("own"))], "MachineConfig os sets"),
        ([on("eleven")], "stream is eleven, and there is no OSStream"),
        ([default("eleven")], "stream is eleven, and there is no OSStream"),
    ],
)
def test_a_pool_whose_image_is_in_doubt_does_not_render(records, words):
    with pytest.raises(Refused, match=words):
        rendered("worker", *records)


@pytest.mark.slow
def test_streams_are_applied_planned_rendered_offline_and_undone(tmp_path, registry):

    def text(*resources):
        return yaml.safe_dump_all(resource.manifest() for resource in resources)

    def running():
        fleet.wait()
        return fleet.get("mcp/worker")["status"]["osImageStream"]["name"], fleet.read(
            "worker-0", "/usr/os"
        )

    images = {
        name: registry.push(f"streams/{name}", os_files() | {"usr/os": name})
        for name in ("nine", "ten")
    }
    first = [*(stream(*each) for each in images.items()), default("nine")]
    env = {"TRUEUP_INSECURE_REGISTRY": registry.host}
    with ImageFleet(tmp_path, registry, nodes="worker=1", env=env) as fleet:
        fleet.apply(*first)
        assert running() == ("nine", "nine")
        status = fleet.get("osimagestream/cluster")["status"]
        assert {each["name"]: each["osImage"] for each in status["availableStreams"]} == images
        assert status["defaultStream"] == "nine"
        offline = fleet.trueup("render", "--pool=worker", "-ojson", "-f-", stdin=text(*first))
        served = fleet.get("mcp/worker")["status"]["configuration"]["name"]
        assert json.loads(offline.stdout)["metadata"]["name"] == served

        assert "there is no OSStream tan" in fleet.apply(default("tan"), check=False).stderr
        refused = fleet.trueup("apply", "-f-", stdin=text(on("tan")), check=False)
        assert "would not render" in refused.stderr

        plan = json.loads(fleet.trueup("plan", "-ojson", "-f-", stdin=text(on("ten"))).stdout)
        assert [(each["name"], each["cost"]["reboot"]) for each in plan["pools"]] == [
            ("worker", True)
        ]
        fleet.trueup("apply", "-f-", stdin=text(on("ten")))
        assert running() == ("ten", "ten")
        change = json.loads(fleet.trueup("history", "-ojson", "--limit=1").stdout)["items"][0]
        assert [each["pool"] for each in change["rollouts"]] == ["worker"]
        fleet.trueup("undo", str(change["number"]), "--yes")
        assert running() == ("nine", "nine")
