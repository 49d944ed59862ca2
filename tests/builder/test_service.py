"""Builders on a real store, with a fake build tool whose pulls wait until the test lets them go."""

import contextlib

import anyio
import pytest

from builders import machine_config, pool
from rigs.images import login, os_config, running
from rigs.waiting import until
from trueup.builder import image_gc, leases
from trueup.builder.rules import pruning
from trueup.builder.service import service
from trueup.core.containers.facts import Facts, ImageMissing
from trueup.core.domain import digests
from trueup.render.service import SERVICE as RENDER
from trueup_schemas.builds import Build, BuildState, ImageResult

FACTS = Facts("amd64", ("layer",))


class Tool:
    """A build tool that is also its own workspace and registry."""

    def __init__(self, identity, world, images):
        self.identity, self.registry, self.world, self.images = identity, self, world, images
        self.pulling, self.go = anyio.Event(), anyio.Event()
        self.began = self.running = 0

    @contextlib.asynccontextmanager
    async def workspace(self, output, setup):
        self.began, self.running, self.output = self.began + 1, self.running + 1, output
        try:
            yield self
        finally:
            self.running -= 1

    async def pull(self, image, auth):
        self.pulling.set()
        await self.go.wait()
        return FACTS

    async def build(self, stage, auth):
        return FACTS

    inspect = build

    async def file_digest(self, stage, path):
        return next(iter(self.world.all(Build).values())).recipe.blob

    async def push(self, stage, tag, auth):
        image = f"registry.test/os@sha256:{digests.of_bytes(f'{self.identity}{tag}'.encode())}"
        self.images[image] = self.identity
        return image

    async def resolve(self, image, auth):
        if image not in self.images:
            raise ImageMissing("manifest unknown")
        return image

    async def delete(self, image, auth):
        del self.images[await self.resolve(image, auth)]


@pytest.fixture
async def tools(world, monkeypatch):
    monkeypatch.setattr(leases, "OUTPUT_SECONDS", 0.01)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(image_gc, "REST_SECONDS", 0.01)
    monkeypatch.setattr(image_gc, "ROUND_SECONDS", 0.05)
    await world.start(RENDER)
    base = machine_config("00-base", os_image_url=f"registry.test/base@sha256:{'b' * 64}")
    await world.put(pool(), login(), base, os_config(running("true")))
    images = {}
    return Tool("one", world, images), Tool("two", world, images)


async def offered(world, other_than=None):
    return await world.wait(
        ImageResult, "worker", lambda r: r.target and r.target.image != other_than
    )


async def test_two_builders_build_once(world, tools):
    for tool in tools:
        await world.start(service(tool))
    await until(lambda: any(build.beats > 5 for build in world.all(Build).values()))

    for tool in tools:
        tool.go.set()

    image = (await offered(world)).target.image
    assert sorted(tool.began for tool in tools) == [0, 1]
    assert list(tools[0].images) == [image]


async def test_another_builder_takes_over_from_a_dead_one(world, tools, monkeypatch):
    one, two = tools
    first = await world.start(service(one))
    await until(lambda: one.running)
    await world.stop(first)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.1)

    two.go.set()
    await world.start(service(two))

    assert one.images[(await offered(world)).target.image] == "two"


async def test_a_builder_that_was_only_slow_cannot_replace_the_image(world, tools, monkeypatch):
    one, two = tools
    monkeypatch.setattr(leases, "OUTPUT_SECONDS", 3600)
    await world.start(service(one))
    await until(lambda: one.running)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.1)
    await world.start(service(two))
    await until(lambda: two.running)

    one.go.set()
    await until(lambda: not one.running)
    two.go.set()

    result = await offered(world)
    assert one.images[result.target.image] == world.get(Build, result.build).holder


async def test_a_vanished_image_is_built_again_and_spare_ones_are_deleted(
    world, tools, monkeypatch
):
    tool = tools[0]
    monkeypatch.setattr(pruning, "SPARES", 0)
    tool.go.set()
    await world.start(service(tool))
    result = await offered(world)
    first, built = result.target.image, world.get(Build, result.build)

    tool.images.clear()
    # The image is pushed before it is recorded, and this registry cannot delete one by its tag.
    await world.wait(Build, built.name, lambda b: b.beats > built.beats and b.image == first)
    assert first in tool.images
    await world.put(os_config(running("other")))

    second = await offered(world, other_than=first)
    await until(lambda: list(world.all(Build)) == [second.build])
    assert list(tool.images) == [second.target.image]


async def test_a_flood_of_output_keeps_the_log_and_the_record_bounded(world, tools, monkeypatch):
    tool = tools[0]
    monkeypatch.setattr(leases, "MAX_LOG_BYTES", 2000)
    monkeypatch.setattr(leases, "MAX_CHUNKS", 3)
    await world.start(service(tool))
    await until(tool.pulling.is_set)  # From here on, the builder adds no lines of its own.
    (name,) = await until(lambda: world.all(Build))

    for number in range(6):
        log = world.get(Build, name).log
        tool.output(b"%d" % number * 100)
        await world.wait(Build, name, lambda build, log=log: build.log != log)
    for _ in range(100):
        tool.output(b"x" * 100)
    tool.go.set()

    build = await world.wait(Build, name, lambda build: build.state is BuildState.SUCCEEDED)
    text = b"".join([await world.store.blobs.get(digest) for digest in build.log])
    assert len(build.log) <= 3
    assert b"".join(b"%d" % number * 100 for number in range(6)) in text
    assert text.endswith(b"left out]\n")
    assert len(text) < 2200
