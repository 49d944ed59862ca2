"""Selects a pool's configs, and finds the target that they call for now.

Rendering and building lag behind the inputs. Each result holds a digest of its inputs, so any
service can tell a fresh result from a stale one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from trueup.builder.rules import layering
from trueup.core.domain import digests
from trueup.core.domain.selectors import matches
from trueup.core.domain.view import View
from trueup.core.versions.newer import first_newer
from trueup.render.rules import host_configs, streams
from trueup.render.rules.generated import configs as generated
from trueup_schemas.builds import ImageResult
from trueup_schemas.configs import MachineConfig, Rendering, RenderResult
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.names import LAST_APPLIED, ROLE_LABEL
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource
from trueup_schemas.targets import Target

READS = (
    MachineConfig,
    MachineConfigPool,
    RenderResult,
    ImageResult,
    *layering.READS,
    *generated.READS,
    *streams.READS,
    *host_configs.READS,
)


class NoTargetReason(StrEnum):
    RENDERING = "Rendering"
    RENDER_FAILED = "RenderFailed"
    BUILDING = "Building"
    BUILD_FAILED = "BuildFailed"
    NEWER_RELEASE = "NewerRelease"
    AGENT_CONFLICT = "AgentVersionConflict"


@dataclass(frozen=True)
class PoolGoal:
    target: Target | None = None
    """The pool's target, without per-node values. Exactly one of this and `lack` is set."""
    lack: NoTargetReason | None = None
    message: str = ""
    rendering: Rendering | None = None
    image: ImageResult | None = None
    """Set if the pool is layered and the builder has seen these inputs."""


def selected(view: View, pool: MachineConfigPool) -> list[MachineConfig]:
    """The configs that a pool selects, those generated for it or its roles, and its stream's."""
    selector = pool.spec.machine_config_selector
    made = [
        config
        for name, other in view.all(MachineConfigPool).items()
        if name == pool.key or matches(selector, {ROLE_LABEL: name})
        for config in generated.generated_for(view, pool if name == pool.key else other)
    ]
    return [*generated.written_for(view, pool), *made, *streams.config_for(view, pool)]


def sources(view: View, pool: MachineConfigPool) -> list[Resource]:
    """The stored objects that `selected` comes from."""
    kinds = {kind.__name__: kind for kind in generated.READS}
    found = streams.sources(view, pool)
    for config in selected(view, pool):
        if view.all(MachineConfig).get(config.key) is config:
            found.append(config)
        elif isinstance(config, host_configs.FromHostConfig):
            found += host_configs.sources(view, view.all(HostConfig)[config.key])
        else:
            found += (view.all(kinds[it.kind])[it.name] for it in config.metadata.owner_references)
    return found


def digest(configs: Iterable[MachineConfig]) -> str:
    """A digest that changes whenever the rendering might. A generation stands in for its spec."""
    return digests.of_values(
        [
            (
                config.key,
                config.metadata.uid,
                config.metadata.generation or config.spec,
                config.metadata.labels,
                config.metadata.annotations | {LAST_APPLIED: ""},
            )
            for config in sorted(configs, key=lambda config: config.key)
        ]
    )


def from_newer_release(view: View, pool: MachineConfigPool) -> str:
    """Describe an input of the pool that this release understands only in part, if there is one.

    Every pool and every generator counts, as the part that is unknown may be in a selector.
    """
    shared = (
        one for kind in (MachineConfigPool, *generated.READS) for one in view.all(kind).values()
    )
    written = *generated.written_for(view, pool), *host_configs.selected_by(view, pool)
    return first_newer([*written, *shared, *streams.sources(view, pool)])


def goal(view: View, pool: MachineConfigPool) -> PoolGoal:
    os_config = layering.os_config(view, pool.key)
    if message := from_newer_release(view, pool) or first_newer([os_config]):
        return PoolGoal(lack=NoTargetReason.NEWER_RELEASE, message=message)
    uid, result = pool.metadata.uid, view.get(RenderResult, pool.key)
    if not result or (result.uid, result.inputs) != (uid, digest(selected(view, pool))):
        return PoolGoal(
            lack=NoTargetReason.RENDERING, message="the pool's configs are being rendered"
        )
    rendering = result.rendering
    if result.error or not rendering:
        return PoolGoal(lack=NoTargetReason.RENDER_FAILED, message=result.error)
    if not (requested := layering.requested(view, pool.key)):
        return PoolGoal(rendering.target, rendering=rendering)
    image = view.get(ImageResult, pool.key)
    if not image or (image.uid, image.inputs) != (uid, requested):
        return PoolGoal(
            None, NoTargetReason.BUILDING, "the pool's image is about to be built", rendering
        )
    if image.state == "Succeeded" and image.target:
        return PoolGoal(image.target, rendering=rendering, image=image)
    build = f"MachineOSBuild {image.build}" if image.build else "the image build"
    if image.state == "Failed":
        named = image.build and image.build in image.message
        message = image.message if named else f"{build} failed: {image.message}"
        return PoolGoal(None, NoTargetReason.BUILD_FAILED, message, rendering, image)
    return PoolGoal(None, NoTargetReason.BUILDING, f"{build} is running", rendering, image)
