"""Finds a build whose image can serve a config that it was not built from.

A node writes its config's files itself, whichever image it runs. So a change that needs no reboot
needs no new image either, and nor do kernel arguments. The disruption policy is asked once, as each
config arrives, and the build notes the answer in `serves`. A later edit of the policy therefore
changes no pool's image.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from msgspec.structs import replace

from trueup.builder.rules import hosts, layering
from trueup.builder.rules.layering import BuildRequest
from trueup.core.domain.lookups import settings_of
from trueup.core.domain.view import View
from trueup.core.ignition import disruption
from trueup.core.ignition.changes import Changes, between
from trueup.core.ignition.fetched import without_fetched
from trueup.core.ignition.image_entries import OS_TREES, etc_copies
from trueup_schemas.builds import Build, BuildState, ImageResult, Listing, Recipe
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.settings import MachineConfiguration
from trueup_schemas.targets import Target

READS = (Build, ImageResult, MachineConfiguration, *hosts.READS)


@dataclass(frozen=True)
class Difference:
    """The differences between two configs that decide whether one image can serve both."""

    changes: Changes
    copies: frozenset[str] = frozenset()
    """The paths under /etc of which the two images would hold different copies."""
    drops_a_copy: bool = False
    folder_in_the_way: bool = False
    """Whether the later config has a file or a link where the earlier copies have a folder."""


Pair = tuple[str, str]
"""The blobs of an earlier and a later config."""
Differences = Mapping[Pair, Difference]

NEEDS_A_BUILD = Difference(Changes(os=frozenset({"OS image"})))


def difference(old: RenderedSpec | None, new: RenderedSpec | None) -> Difference:
    if not (old and new):
        return NEEDS_A_BUILD
    old, new = without_fetched(old), without_fetched(new)
    changes = between(replace(old, kernel_arguments=new.kernel_arguments), new, images=("", ""))
    other_packages = (
        old.base_os_extensions_container_image != new.base_os_extensions_container_image
    )
    if (
        other_packages
        or changes.packages
        or any(path.startswith(OS_TREES) for path in changes.files)
    ):
        return NEEDS_A_BUILD
    before, after = etc_copies(old), etc_copies(new)
    copies = frozenset(path for path, _ in before.items() ^ after.items())
    dropped = before.keys() - after.keys()
    folders = {str(folder) for path in dropped for folder in PurePosixPath(path).parents}
    in_the_way = any(
        it.path in folders for it in (*new.config.storage.files, *new.config.storage.links)
    )
    return Difference(changes, copies, bool(dropped), in_the_way)


def to_compare(view: View, pool_name: str) -> set[Pair]:
    """The configs whose differences `find` may ask for."""
    request = layering.request(view, pool_name)
    if not (request and request.recipe):
        return set()
    builds = (build for build in view.all(Build).values() if build.recipe.pool == pool_name)
    blobs = {blob for build in builds for blob in (build.recipe.blob, build.last_served)}
    return {(blob, request.recipe.blob) for blob in blobs - {request.recipe.blob}}


def compare(view: View, pool_name: str, specs: Mapping[str, RenderedSpec]) -> Differences:
    """Compute the differences that `find` needs, given every spec by the digest of its blob."""
    return {pair: difference(*map(specs.get, pair)) for pair in to_compare(view, pool_name)}


def find(
    view: View,
    builds: Iterable[Build],
    recipe: Recipe,
    request: BuildRequest,
    differences: Differences,
) -> Build | None:
    """The build that serves the recipe's config, or None if that needs a build of its own."""
    result = view.get(ImageResult, recipe.pool)
    in_use, candidates = result.build if result else "", _of_same_steps(builds, recipe)
    # While the config stays, so does its build. No other image may hide that build's failure.
    chosen = [b for b in candidates if b.name == in_use and b.last_served == recipe.blob]
    able = all_able(view, chosen or candidates, recipe, request, differences)

    def preference(build: Build) -> tuple[object, ...]:
        served = build.last_served == recipe.blob
        return build.name == in_use, served, build.recipe == recipe, build.created

    return max(able, key=preference, default=None)


def all_able(
    view: View,
    builds: Iterable[Build],
    recipe: Recipe,
    request: BuildRequest,
    differences: Differences,
) -> list[Build]:
    """Every build that could serve the recipe's config."""

    def is_able(build: Build) -> bool:
        if build.recipe.blob == recipe.blob:
            return True
        since_built = differences.get((build.recipe.blob, recipe.blob), NEEDS_A_BUILD)
        if since_built.folder_in_the_way or (since_built.drops_a_copy and not build.keeps_base_etc):
            return False
        if any(_is_within(path, read) for path in since_built.copies for read in request.reads):
            return False
        since_served = differences.get((build.last_served, recipe.blob), NEEDS_A_BUILD)
        is_live = build.last_served == recipe.blob or needs_no_reboot(since_built, since_served)
        return is_live and _agents_can_keep_images(view, recipe.pool)

    def needs_no_reboot(*ways: Difference) -> bool:
        policy = settings_of(view).node_disruption_policy
        return any(not disruption.choose(policy, way.changes).reboot for way in ways)

    return [b for b in _of_same_steps(builds, recipe) if _has_or_makes_image(b) and is_able(b)]


def target_with(build: Build, target: Target, image: str) -> Target:
    built_from = "" if build.recipe.blob == target.blob else build.recipe.blob
    return replace(target, image=image, layered=True, built_from=built_from)


def _of_same_steps(builds: Iterable[Build], recipe: Recipe) -> list[Build]:
    """The builds whose recipes differ from this one only in config, or by extra architectures."""

    def is_same(build: Build) -> bool:
        own = replace(build.recipe, config=recipe.config, blob=recipe.blob)
        if build.state is BuildState.SUCCEEDED and {*own.architectures} > {*recipe.architectures}:
            own = replace(own, architectures=recipe.architectures)
        return own == recipe

    return [*filter(is_same, builds)]


def _has_or_makes_image(build: Build) -> bool:
    has_image = build.state is BuildState.SUCCEEDED or build.state.active
    return has_image and build.listing is not Listing.RETIRED


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _agents_can_keep_images(view: View, pool_name: str) -> bool:
    return all(host.keeps_images for host in hosts.in_pool(view, pool_name))
