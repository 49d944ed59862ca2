"""Asks a registry for the digest behind the tag of a pool's OS image, once or on a schedule."""

from collections.abc import Iterator, Mapping

import anyio
from msgspec.structs import replace

from trueup.builder import mirrors
from trueup.builder.rules import following, layering
from trueup.builder.tool import BuildTool, logins, rendered
from trueup.core.containers.facts import ImageError, ProgramBroken
from trueup.core.domain.steps import Put, Step
from trueup.core.domain.view import View
from trueup.core.ignition.registries.settings import NO_SETTINGS, Settings
from trueup.core.runtime.runtime import Runtime
from trueup_schemas.builds import BUILDER_BROKEN, Resolution


def wanted(view: View) -> Mapping[str, str]:
    return {name: entry.tag for name, entry in view.all(Resolution).items() if not entry.image}


async def run(tool: BuildTool, runtime: Runtime, pool_name: str, tag: str) -> None:
    async def record(image: str, error: str = "", reason: str = "") -> None:
        def rule(view: View) -> Iterator[Put]:
            if resolution := _unresolved(view, pool_name, tag):
                yield Put(replace(resolution, image=image, error=error, reason=reason))

        await runtime.update(rule)

    cache = runtime.cache
    # This loops until the Worker cancels it. If a tag is resolved and at once reset by a rebuild,
    # the Worker may never see the gap, and so would not start this again.
    while True:
        await cache.changed.until(lambda: _unresolved(cache, pool_name, tag))
        try:
            await record(await _ask(tool, runtime, cache.all(Resolution)[pool_name]))
        except ImageError as error:
            await record("", str(error), BUILDER_BROKEN if isinstance(error, ProgramBroken) else "")
            raise


def followed(view: View) -> Mapping[str, following.Schedule]:
    resolved = (name for name, entry in view.all(Resolution).items() if entry.image)
    return {name: found for name in resolved if (found := following.schedule_of(view, name))}


async def follow(
    tool: BuildTool, runtime: Runtime, pool_name: str, schedule: following.Schedule
) -> None:
    while True:
        asked = runtime.now()
        if (known := runtime.cache.get(Resolution, pool_name)) and known.image:
            await _check(tool, runtime, known)
        due = following.next_check(schedule, runtime.cache.get(Resolution, pool_name), asked)
        await anyio.sleep(max((due - runtime.now()).total_seconds(), 0))


async def _check(tool: BuildTool, runtime: Runtime, known: Resolution) -> None:
    asked, revision = runtime.now(), runtime.cache.revision(Resolution, known.name)
    image = error = ""
    try:
        image = await _ask(tool, runtime, known)
    except ImageError as failure:
        error = str(failure)
        runtime.log.warning("cannot check for a newer image", tag=known.tag, cause=error)

    def rule(view: View) -> Iterator[Step]:
        # After any other write, such as another builder's, this answer may be the older one.
        if view.revision(Resolution, known.name) != revision:
            return
        if image:
            yield from following.after_answer(view, known, image, asked, runtime.now())
        else:
            yield from following.after_error(view, known, error)

    await runtime.update(rule)


async def _ask(tool: BuildTool, runtime: Runtime, known: Resolution) -> str:
    routes = await _mirrors(runtime, known.name)
    return await tool.resolve_base(known.tag, logins(runtime.cache, known.logins.pull), routes)


async def _mirrors(runtime: Runtime, pool_name: str) -> Settings:
    """The pool's mirrors. They are read on each retry, so that a new mirror takes effect."""
    request = layering.request(runtime.cache, pool_name)
    if request is None or request.target is None:
        return NO_SETTINGS
    _, spec = await rendered(runtime, request.target.blob)
    return mirrors.of_pool(spec)


def _unresolved(view: View, pool_name: str, tag: str) -> Resolution | None:
    resolution = view.get(Resolution, pool_name)
    return resolution if resolution and resolution.tag == tag and not resolution.image else None
