"""The render service and a builder with real buildah, on a real store."""

import contextlib
import os
import subprocess

import pytest

from builders import machine_config, pool
from rigs.images import login
from rigs.programs import require, require_root
from rigs.registry import ARCHITECTURE
from rigs.waiting import until
from trueup.builder.buildah import CACHE_BYTES, open_buildah
from trueup.builder.service import service
from trueup.render.rules import inputs
from trueup.render.service import SERVICE as RENDER
from trueup_schemas.builds import Build
from trueup_schemas.pools import MachineConfigPool

FOREVER = 90_000_000 + os.getpid()
"""A time to sleep, which differs from that of any other run of these tests on the machine."""


class Site:
    def __init__(self, world, folder, hosts):
        self.world, self.state, self.hosts = world, folder / "state", hosts
        self.stack = contextlib.ExitStack()

    async def start(self, cache_bytes=CACHE_BYTES, **options):
        tool = open_buildah(self.state / "builder", self.state, self.hosts, cache_bytes)
        await self.world.start(service(self.stack.enter_context(tool), **options))

    async def outcome(self, state, reason=""):
        def probe():
            goal = inputs.goal(self.world.hand.cache, self.world.get(MachineConfigPool, "worker"))
            assert goal.image and (goal.image.state, goal.image.reason) == (state, reason), goal
            return goal.image

        return await until(probe)

    async def idle(self):
        """Wait until no build has a folder of its own."""
        await until(lambda: {it.name for it in self.state.glob("builder/*/work/*")} <= {"logins"})

    async def log(self, name):
        chunks = [await self.world.store.blobs.get(d) for d in self.world.get(Build, name).log]
        return b"".join(chunks).decode()

    def unpack(self, image, architecture=ARCHITECTURE):
        layout, root = f"{self.state}/layout:image", self.state / f"{image[-12:]}-{architecture}"
        copy = ["copy", "--src-tls-verify=false", f"docker://{image}", f"oci:{layout}"]
        subprocess.run(
            ["skopeo", f"--override-arch={architecture}", *copy], check=True, capture_output=True
        )
        unpack = [require("umoci"), "raw", "unpack", "--image", layout, root]
        subprocess.run(unpack, check=True, capture_output=True)
        return root


@pytest.fixture
async def site(world, tmp_path, registry, locked_registry, base_image):
    require("buildah"), require("skopeo"), require_root()
    site = Site(world, tmp_path, (registry.host, locked_registry.host))
    await world.start(RENDER)
    await world.put(pool(), login(), machine_config("00-base", os_image_url=base_image))
    with site.stack:
        yield site
        await world.stop()
