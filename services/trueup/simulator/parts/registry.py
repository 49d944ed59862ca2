"""A registry that knows what really went into each image, and a build tool that fills it."""

import asyncio
import contextlib
import tarfile
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

from trueup.builder.stages import FINAL
from trueup.builder.tool import BuildFailed, Setup, Stage
from trueup.core.containers.facts import Auth, Facts, ImageMissing, RegistryUnreachable
from trueup.core.domain import digests
from trueup.core.ignition.registries.settings import Settings
from trueup.simulator.checks.expected import BASE, BROKEN_STEP, PINNABLE
from trueup.simulator.world import World


@dataclass(frozen=True)
class Image:
    blob: str
    containerfile: str
    facts: Facts


@dataclass
class FakeRegistry:
    world: World
    deleting: Callable[[str], None]
    down: bool = False
    made: dict[str, Image] = field(default_factory=dict)
    """Every image that was ever pushed."""
    present: dict[str, str] = field(default_factory=dict)
    """The tag of each image that the registry still has, by digest."""
    bases: dict[str, float] = field(default_factory=lambda: {f"{BASE}@sha256:{0:064}": 0.0})
    """Each image that has had the base's tag, and when it got it."""

    @property
    def base(self) -> str:
        return next(reversed(self.bases))

    def move_tag(self) -> None:
        self.bases[f"{BASE}@sha256:{len(self.bases):064}"] = self.world.loop.time()
        self.world.note("registry", f"moves the base's tag to {self.base}", notable=True)

    async def pull(self, image: str) -> None:
        await asyncio.sleep(2 * self.world.rng.random())
        await self.resolve(image, ())

    async def resolve(self, image: str, auth: Auth) -> str:
        await self.reach()
        if image.startswith(BASE):
            return image if image in self.bases else self.base
        if image not in self.present and image not in PINNABLE:
            raise ImageMissing("manifest unknown")
        return image

    async def inspect(self, image: str, auth: Auth) -> Facts:
        return self.made[await self.resolve(image, auth)].facts

    async def delete(self, image: str, auth: Auth) -> None:
        await self.reach()
        image = next((digest for digest, tag in self.present.items() if tag == image), image)
        if self.present.pop(image, None) is None:
            raise ImageMissing("manifest unknown")
        self.world.note("registry", f"deletes {image}", count="images pruned")
        self.deleting(image)

    async def push_list(self, tag: str, images: Mapping[str, str], auth: Auth) -> str:
        raise AssertionError("every simulated host has the same architecture")

    async def reach(self) -> None:
        await asyncio.sleep(self.world.latency())
        if self.down:
            raise RegistryUnreachable("connection refused")


@dataclass(frozen=True)
class FakeBuildTool:
    """A `BuildTool`."""

    identity: str
    registry: FakeRegistry

    async def resolve_base(self, tag: str, auth: Auth, mirrors: Settings) -> str:
        return await self.registry.resolve(tag, auth)

    @contextlib.asynccontextmanager
    async def workspace(
        self, output: Callable[[bytes], None], setup: Setup
    ) -> AsyncIterator["FakeWorkspace"]:
        yield FakeWorkspace(self.registry)


@dataclass
class FakeWorkspace:
    registry: FakeRegistry
    blob: str = ""
    built: Image | None = None

    async def pull(self, image: str, auth: Auth) -> Facts:
        await self.registry.resolve(image, auth)
        return Facts("amd64", ("base",))

    async def build(self, stage: Stage, auth: Auth) -> Facts:
        if stage.name != FINAL:
            self.blob = digests.of_bytes(_first_file(stage.archive))
            return Facts("amd64", ("base", self.blob))
        world = self.registry.world
        await asyncio.sleep(world.rng.random())
        if BROKEN_STEP in stage.containerfile:
            world.note("builder", "a step fails", count="failed builds")
            raise BuildFailed("StepFailed", f"{BROKEN_STEP} exited with 1")
        # Building again gives the same image only if every step is reproducible.
        layer = digests.of_values(stage.containerfile, world.rng.randrange(2))
        below = ("base", self.blob) if "FROM configs" in stage.containerfile else ()
        facts = Facts("amd64", (*below, layer), dict(stage.labels))
        self.built = Image(self.blob, stage.containerfile, facts)
        return facts

    async def file_digest(self, stage: str, path: str) -> str:
        return self.blob

    async def push(self, stage: str, tag: str, auth: Auth) -> str:
        assert self.built
        await self.registry.reach()
        image = f"{tag.rpartition(':')[0]}@sha256:{digests.of_values(self.built.facts) * 2}"
        self.registry.made[image], self.registry.present[image] = self.built, tag
        self.registry.world.note("builder", f"pushes {image}", count="images built")
        return image


def _first_file(archive: bytes) -> bytes:
    """The rendered spec is the first file in the archive of the stage `configs`."""
    header = tarfile.TarInfo.frombuf(archive[: tarfile.BLOCKSIZE], "utf-8", "strict")
    return archive[tarfile.BLOCKSIZE :][: header.size]
