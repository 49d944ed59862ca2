"""Runs one build, from pulling its base image to pushing the result and checking it.

A step that fails for a cause outside the recipe is retried until the cause is gone, and the build's
status shows the failure meanwhile. The steps before it are not repeated.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import anyio

from trueup.builder import mirrors, stages
from trueup.builder.leases import Lease
from trueup.builder.rules import containerfiles, mounts
from trueup.builder.tool import (
    BuildFailed,
    BuildTool,
    Setup,
    Stage,
    Workspace,
    logins,
    rendered,
)
from trueup.builder.transcript import LINE_LENGTH
from trueup.core.containers.facts import Auth, Facts, ImageError, ProgramBroken
from trueup.core.domain.view import View
from trueup.core.runtime import backoff
from trueup.core.runtime.runtime import Runtime
from trueup_schemas.builds import BUILDER_BROKEN, Build, BuildState, Recipe
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.references import Reference

T = TypeVar("T")


def wanted(view: View) -> Mapping[str, Recipe]:
    return {name: build.recipe for name, build in view.all(Build).items() if build.state.active}


async def run(tool: BuildTool, seconds: float, runtime: Runtime, name: str, _: Recipe) -> None:
    # This loops until the Worker cancels it. If a build ends and is at once wanted again, the
    # Worker may never see the gap, and so would not start it again.
    while True:
        lease = Lease(runtime, name, tool.identity)
        build = await lease.acquire()
        with lease.scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lease.keep_renewing)
                async with AsyncExitStack() as opened:
                    await _Attempt(runtime, tool, lease, build, seconds, opened).run()
                lease.scope.cancel()


@dataclass
class _Attempt:
    runtime: Runtime
    tool: BuildTool
    lease: Lease
    build: Build
    seconds: float
    opened: AsyncExitStack
    """The open workspaces. Closing one takes a while, so the result is stored first."""
    workspace: Workspace = field(init=False)

    async def run(self) -> None:
        if self.build.holder:
            self._log("starting again, as the builder that ran this build stopped")
        fetch = partial(rendered, self.runtime, self.build.recipe.blob)
        blob, spec = await self._step("fetch the config", "ConfigUnavailable", fetch)
        try:
            image = await self._make_images(blob, spec)
        except BuildFailed as error:
            self._log(f"failed: {error.message.splitlines()[0]}")
            if error.detail:
                self._log(error.detail)
            await self._finish(BuildState.FAILED, error.reason, error.message)
        else:
            self._log(f"built {image}")
            await self._finish(BuildState.SUCCEEDED, "", "", image)

    async def _make_images(self, blob: bytes, spec: RenderedSpec) -> str:
        """Return the one image, or the list of an image for each architecture."""
        build, images = self.build, {}
        pool, since = build.recipe.pool, build.layers_since or build.created
        routes, mounted = mirrors.of_pool(spec), mounts.of_pool(self.runtime.cache, pool)
        for folder in mounted:
            self._log(f"mount {folder}")
        for architecture in build.recipe.architectures or ("",):
            setup = Setup(pool, architecture, since, routes, mounted)
            workspace = self.tool.workspace(self.lease.output, setup)
            self.workspace = await self.opened.enter_async_context(workspace)
            images[architecture] = await self._run_steps(blob, spec, architecture)
        if not build.recipe.architectures:
            return images[""]
        push = partial(self.tool.registry.push_list, build.tag, images)
        return await self._step(
            f"push {build.tag}", "PushFailed", lambda: push(self._auth(push=True))
        )

    async def _run_steps(self, blob: bytes, spec: RenderedSpec, architecture: str) -> str:
        build, recipe = self.build, self.build.recipe
        if architecture:
            self._log(f"build for {architecture}")
        base = await self._pull(recipe.base, "BaseImageUnavailable")
        if architecture not in ("", base.architecture):
            summary = (
                f"the pool has {architecture} nodes, and {recipe.base} is for {base.architecture}; "
                "use a base that lists both, or give each architecture a pool of its own"
            )
            raise BuildFailed("ArchitectureMissing", summary)
        text = containerfiles.choose(recipe.containerfiles, base.architecture)
        if error := containerfiles.first_error(text):
            at = error.instruction
            detail = f"line {at.line}: {at.keyword} {at.arguments}"[:LINE_LENGTH]
            raise BuildFailed(error.reason, error.message, detail)
        if extensions := stages.extensions_image(build, spec):
            extensions = str(Reference.of(extensions))
            await self._pull(extensions, "ExtensionsImageUnavailable")
        configs = await self._build(stages.configs(build, spec, blob, extensions))
        final = await self._build(stages.final(build, text))
        await self._step("check the image", "CheckFailed", lambda: self._check(configs, final))
        tag = build.tag_for(architecture) if architecture else build.tag
        return await self._step(f"push {tag}", "PushFailed", lambda: self._push(final, tag))

    async def _pull(self, image: str, reason: str) -> Facts:
        pull = self.workspace.pull
        return await self._step(f"pull {image}", reason, lambda: pull(image, self._auth()))

    async def _build(self, stage: Stage) -> Facts:
        async def limited() -> Facts:
            with anyio.move_on_after(self.seconds):
                return await self.workspace.build(stage, self._auth())
            summary = f"{what} took over {self.seconds:.0f} s; shorten it, or raise --build-timeout"
            raise BuildFailed("TimedOut", summary)

        what = "the Containerfile" if stage.name == stages.FINAL else f"the stage {stage.name}"
        return await self._step(f"build {what}", "BuildBlocked", limited)

    async def _check(self, configs: Facts, final: Facts) -> None:
        if not final.derives_from(configs):
            summary = "the image does not derive from the stage configs; end with FROM configs"
            raise BuildFailed(containerfiles.NOT_DERIVED, summary)
        digest = await self.workspace.file_digest(stages.FINAL, stages.SPEC_PATH)
        if digest != self.build.recipe.blob:
            summary = f"the image does not carry its config; leave {stages.SPEC_PATH} as it is"
            raise BuildFailed("WrongConfig", summary)

    async def _push(self, final: Facts, tag: str) -> str:
        image = await self.workspace.push(stages.FINAL, tag, self._auth(push=True))
        if await self.tool.registry.inspect(image, self._auth(push=True)) != final:
            raise ImageError(f"the registry's {image} is not the image that was pushed")
        return image

    async def _step(self, what: str, reason: str, act: Callable[[], Awaitable[T]]) -> T:
        self._log(what)
        async for attempt in backoff.Attempts():
            try:
                with self.runtime.tracer.span(what):
                    value = await act()
            except ImageError as error:
                cause, message = reason, f"cannot {what}: {error}"
                if isinstance(error, ProgramBroken):
                    cause, message = BUILDER_BROKEN, f"the builder needs fixing: {error}"
                self._log(f"{message}; trying again")
                await self.lease.record(state=BuildState.BLOCKED, reason=cause, message=message)
                continue
            if attempt > 1:
                await self.lease.record(state=BuildState.RUNNING, reason="", message="")
            break
        return value

    async def _finish(self, state: BuildState, reason: str, message: str, image: str = "") -> None:
        await self.lease.record(
            state=state, reason=reason, message=message, image=image, ended=self.runtime.now()
        )

    def _auth(self, *, push: bool = False) -> Auth:
        """The push credentials are given only to the push, never to a step of the Containerfile."""
        cache = self.runtime.cache
        keys = (cache.get(Build, self.build.name) or self.build).logins
        return logins(cache, keys.pull + keys.push if push else keys.pull)

    def _log(self, line: str) -> None:
        self.lease.output(f"trueup: {line}\n".encode())
