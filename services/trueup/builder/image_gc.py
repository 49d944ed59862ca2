"""Rebuilds images that have vanished from their registry, and deletes those that are unused.

This reads every node's report, so it runs on a timer and on a few rare events, not on each report.
"""

import contextlib
from collections.abc import Sequence

import anyio

from trueup.builder.rules import planning, pruning
from trueup.builder.tool import Registry, logins
from trueup.core.containers.facts import Auth, ImageError, ImageMissing, RegistryUnreachable
from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import View
from trueup.core.runtime.cache import Change
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.wakeup import Dirty
from trueup_schemas.assignments import Report
from trueup_schemas.builds import Build, BuildState, ImageResult

ROUND_SECONDS = 30
REST_SECONDS = 1
"""The shortest time between rounds, however many nodes report that they cannot pull."""


async def run(registry: Registry, runtime: Runtime) -> None:
    dirty = Dirty()

    def notice(changes: Sequence[Change]) -> None:
        if any(map(_triggers_round, changes)):
            dirty.mark()

    with runtime.cache.listening(notice):
        while True:
            try:
                await _round(registry, runtime)
            except Exception as error:
                runtime.log.failure("will retry", error, job="image gc")
            await anyio.sleep(REST_SECONDS)
            with anyio.move_on_after(ROUND_SECONDS):
                await dirty.take()


async def _round(registry: Registry, runtime: Runtime) -> None:
    cache = runtime.cache
    for name in [result.build for result in cache.all(ImageResult).values()]:
        if (build := cache.get(Build, name)) and build.state is BuildState.SUCCEEDED:
            await _rebuild_if_vanished(registry, runtime, build)
    await runtime.update(pruning.retire)
    for build in pruning.discarded(cache):
        await runtime.sync()
        if build in pruning.discarded(cache):
            await _discard(registry, runtime, build)


async def _rebuild_if_vanished(registry: Registry, runtime: Runtime, build: Build) -> None:
    try:
        await registry.resolve(build.image, _auth(runtime.cache, build))
    except ImageMissing:
        message = f"{build.image} is gone from the registry"
        await _if_unchanged(runtime, build, Put(planning.waiting(build, "ImageVanished", message)))
    except ImageError as error:
        # Nodes that have the image are fine, and those that need it report this themselves.
        runtime.log.debug("cannot confirm an image", image=build.image, cause=str(error))


async def _discard(registry: Registry, runtime: Runtime, build: Build) -> None:
    # A build that did not succeed may still have got as far as pushing its tag.
    image = build.image or build.tag
    try:
        await registry.delete(image, _auth(runtime.cache, build))
    except ImageError as error:
        if build.image and isinstance(error, RegistryUnreachable):
            return
        if build.image and not isinstance(error, ImageMissing):
            runtime.log.warning("cannot delete an old image", image=image, cause=str(error))
    for architecture in build.recipe.architectures:
        with contextlib.suppress(ImageError):
            await registry.delete(build.tag_for(architecture), _auth(runtime.cache, build))
    await _if_unchanged(runtime, build, Delete(Build, build.name))


async def _if_unchanged(runtime: Runtime, build: Build, step: Step) -> None:
    await runtime.update(lambda view: [step] if view.get(Build, build.name) == build else [])


def _auth(view: View, build: Build) -> Auth:
    return logins(view, build.logins.pull + build.logins.push)


def _triggers_round(change: Change) -> bool:
    record = change.record
    if isinstance(record, Report):
        return bool(record.failure and record.failure.target and record.failure.target.layered)
    return change.kind is ImageResult
