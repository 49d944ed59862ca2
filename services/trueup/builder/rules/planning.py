"""Decides which build a pool's current inputs need, and what becomes of its other builds.

The wanted build is found by its recipe, never through a stored pointer. So going back to earlier
inputs reuses the earlier image, and an old success cannot hide a new failure. A failed build is not
retried by itself. A build runs, or runs again, for one of these reasons:

- The base image, the repository or the Containerfile changed (`layering`).
- The pool follows its base image's tag, and that has moved (`following`).
- The pool's nodes have an architecture that its image lacks (`architectures`).
- The rendered config changed in a way that no image that the pool has can serve (`reuse`).
- A user annotated the MachineOSConfig to ask for a rebuild (`_rebuild`).
- A user deleted the MachineOSBuild, which retires its build (`_update_listing`).
- Other inputs interrupted the build, and then were taken back (`_wanted`).
- Its image vanished from the registry (`image_gc.py`), or its builder stopped (`leases.py`).
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from trueup.builder.rules import architectures, following, layering, reuse, statuses
from trueup.builder.rules.layering import BuildRequest
from trueup.core.domain import digests
from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import View
from trueup.core.versions import capabilities, newer
from trueup_schemas import names
from trueup_schemas.builds import Build, BuildState, ImageResult, Listing, Recipe, Resolution
from trueup_schemas.os_images import (
    MachineOSBuild,
    MachineOSBuildStatus,
    MachineOSConfig,
    MachineOSConfigStatus,
)
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.references import Reference

_MAX_PREFIX = 90
"""A build's name is also a tag, which has at most 128 characters."""


def plan(
    view: View, pool_name: str, now: datetime, differences: reuse.Differences
) -> Iterator[Step]:
    """The ImageResult is written last, so that the objects that it names already exist."""
    request, config = layering.request(view, pool_name), layering.os_config(view, pool_name)
    needs = request.target.needs if request and request.target else ()
    if newer.is_newer(config) or capabilities.unknown(needs):
        return  # An image would lack what this release does not understand.
    resolution = layering.resolution(view, pool_name, request)
    recipe = _recipe(view, request, resolution)
    stored = (build for build in view.all(Build).values() if build.recipe.pool == pool_name)
    builds = [_update_listing(view, build, now) for build in stored]
    if request and request.rebuild and config:
        able = reuse.all_able(view, builds, recipe, request, differences) if recipe else []
        yield from _rebuild(
            config, builds, {b.name for b in builds if b.recipe == recipe or b in able}, now
        )
        return
    yield Put(following.tidied(view, resolution)) if resolution else Delete(Resolution, pool_name)

    wanted = None
    if request and recipe and not request.problems:
        kept = reuse.find(view, builds, recipe, request, differences)
        wanted = _wanted(
            kept or layering.last_attempt(builds, recipe),
            recipe,
            request,
            _layers_since(builds, now),
            now,
        )
    others = [_interrupted(old, now) for old in builds if not wanted or old.name != wanted.name]
    builds = [*others, wanted] if wanted else others
    if shown := statuses.machine_os_build(view, wanted, config) if wanted and config else None:
        # This goes first, as a listed build with no MachineOSBuild counts as deleted by a user.
        yield Put(shown)
    yield from map(Put, builds)
    yield from statuses.of_builds(view, pool_name, builds, shown, now)

    result = statuses.result(view, pool_name, request, resolution, wanted) if request else None
    yield from statuses.of_configs(view, pool_name, result, now)
    yield Put(result) if result else Delete(ImageResult, pool_name)


def plan_orphans(view: View, _: str, now: datetime) -> Iterator[Step]:
    """Handle the objects whose pool or owner is gone, for which `plan` is never called."""
    named = {build.recipe.pool for build in view.all(Build).values()}
    named |= {statuses.pool_of(shown) for shown in view.all(MachineOSBuild).values()}
    named |= {config.spec.machine_config_pool.name for config in view.all(MachineOSConfig).values()}
    for pool_name in sorted(named - view.all(MachineConfigPool).keys()):
        yield from plan(view, pool_name, now, {})
    for key in sorted(view.all(MachineOSConfigStatus).keys() - view.all(MachineOSConfig).keys()):
        yield Delete(MachineOSConfigStatus, key)
    for key in sorted(view.all(MachineOSBuildStatus).keys() - view.all(MachineOSBuild).keys()):
        yield Delete(MachineOSBuildStatus, key)


def waiting(build: Build, reason: str = "", message: str = "") -> Build:
    """Reset a build, so that it runs again from the start."""
    build = replace(build, holder="", ended=None, image="")
    return replace(build, state=BuildState.WAITING, reason=reason, message=message)


def _recipe(
    view: View, request: BuildRequest | None, resolution: Resolution | None
) -> Recipe | None:
    """The recipe, once its base is known by digest."""
    if not (request and request.recipe and request.base):
        return None
    base = resolution.image if resolution else str(Reference.of(request.base))
    return architectures.completed(view, request.recipe, base) if base else None


def _update_listing(view: View, build: Build, now: datetime) -> Build:
    if build.listing is not Listing.LISTED:
        return build
    if view.get(MachineOSConfig, build.recipe.os_config) is None:
        return replace(build, listing=Listing.SHELVED)
    if view.get(MachineOSBuild, build.name) is None:
        # Deleting the build in use is another way to ask for a rebuild.
        result = view.get(ImageResult, build.recipe.pool)
        since = now if result and result.build == build.name else build.layers_since
        return replace(build, listing=Listing.RETIRED, layers_since=since)
    return build


def _rebuild(
    config: MachineOSConfig, builds: list[Build], retired: set[str], now: datetime
) -> Iterator[Step]:
    """Retire builds, and only then remove the annotation, so that nothing looks up to date."""
    pool_name = config.spec.machine_config_pool.name
    yield Delete(ImageResult, pool_name)
    for build in builds:
        listing = Listing.RETIRED if build.name in retired else build.listing
        yield Put(replace(build, listing=listing, layers_since=now))
    yield Delete(Resolution, pool_name)
    annotations = {k: v for k, v in config.metadata.annotations.items() if k != names.REBUILD}
    yield Put(replace(config, metadata=replace(config.metadata, annotations=annotations)))


def _layers_since(builds: list[Build], now: datetime) -> datetime:
    """The time from which cached layers may be reused.

    Each build inherits it from the earlier ones, so that no builder goes back to older layers.
    """
    return max((build.layers_since for build in builds if build.layers_since), default=now)


def _wanted(
    last: Build | None, recipe: Recipe, request: BuildRequest, layers_since: datetime, now: datetime
) -> Build:
    if last and last.listing is not Listing.RETIRED:
        serves = "" if last.recipe.blob == recipe.blob else recipe.blob
        build = replace(last, logins=request.logins, listing=Listing.LISTED, serves=serves)
        return waiting(build) if build.state is BuildState.INTERRUPTED else build
    attempt = last.attempt + 1 if last else 0
    return Build(
        name=f"{recipe.os_config[:_MAX_PREFIX].rstrip('.')}-{digests.of_values(recipe, attempt)}",
        recipe=recipe,
        attempt=attempt,
        logins=request.logins,
        created=now,
        state=BuildState.WAITING,
        listing=Listing.LISTED,
        keeps_base_etc=True,
        layers_since=layers_since,
    )


def _interrupted(build: Build, now: datetime) -> Build:
    if not build.state.active:
        return build
    return replace(
        build,
        state=BuildState.INTERRUPTED,
        reason="Superseded",
        message="the pool's inputs no longer call for this build",
        holder="",
        ended=now,
    )
