"""What render and the builder would store for a draft, so that rollout's rules can read it."""

from collections.abc import Mapping

from msgspec.structs import replace

from trueup.builder.rules import architectures, layering, reuse
from trueup.builder.rules.layering import BuildRequest
from trueup.core.domain import digests
from trueup.core.domain.lookups import last_rendering
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import Draft, View
from trueup.render.rules import host_configs, inputs
from trueup.render.rules.reconcilable import render_next
from trueup_schemas.builds import Build, BuildState, ImageResult, Listing, Resolution
from trueup_schemas.configs import RenderResult
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.references import Reference
from trueup_schemas.targets import Target

READS = (Resolution, *reuse.READS)

_UNBUILT = "unbuilt:"


def settle(
    draft: Draft, known: Mapping[str, RenderedSpec], *, offline: bool
) -> dict[str, RenderedSpec]:
    """Put every pool's render and image results in the draft. Returns `known` with their specs."""
    specs = dict(known)
    for secret in list(host_configs.stand_ins(draft)) if offline else ():
        draft.put(secret)
    for name, pool in draft.all(MachineConfigPool).items():
        uid, configs = pool.metadata.uid, inputs.selected(draft, pool)
        last = last_rendering(draft, pool)
        result = RenderResult(name=name, uid=uid, inputs=inputs.digest(configs), rendering=last)
        try:
            rendered = render_next(draft, name, configs, last)
        except Refused as refusal:
            draft.put(replace(result, error=str(refusal)))
            continue
        specs[rendered.rendering.target.blob] = rendered.spec
        draft.put(replace(result, rendering=rendered.rendering))
        if (request := layering.request(draft, name)) and request.target:
            # Secrets are seldom kept with manifests, so an offline plan ignores a missing one.
            checked = replace(request, problems=()) if offline else request
            differences = reuse.compare(draft, name, specs)
            draft.put(_image(draft, pool, checked, request.target, differences))
    return specs


def is_unbuilt(target: Target) -> bool:
    return target.image.startswith(_UNBUILT)


def _image(
    view: View,
    pool: MachineConfigPool,
    request: BuildRequest,
    target: Target,
    differences: reuse.Differences,
) -> ImageResult:
    """A build that has yet to run is assumed to succeed."""
    requested = layering.requested(view, pool.key)
    result = ImageResult(name=pool.key, uid=pool.metadata.uid, inputs=requested, state="Succeeded")
    if request.problems or not request.base:
        message = (
            "; ".join(map(str, request.problems)) or "no config gives an osImageURL to build on"
        )
        return replace(result, state="Failed", message=message)
    known = None if request.rebuild else layering.resolution(view, pool.key, request)
    base = (known and known.image) or str(Reference.of(request.base))
    if request.recipe is None:
        return replace(result, target=replace(target, image=base))
    recipe = architectures.completed(view, request.recipe, base)
    builds = view.all(Build).values()
    build = reuse.find(view, builds, recipe, request, differences)
    build = build or layering.last_attempt(builds, recipe)
    if request.rebuild or (build and build.listing is Listing.RETIRED):
        build = None
    if build and build.state is BuildState.FAILED:
        return replace(result, state="Failed", build=build.name, message=build.message)
    if build is None:
        image = _UNBUILT + digests.of_values(recipe, request.rebuild)
        return replace(result, target=replace(target, image=image, layered=True))
    image = build.image or _UNBUILT + digests.of_values(build.recipe, False)
    return replace(result, build=build.name, target=reuse.target_with(build, target, image))
