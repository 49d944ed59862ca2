"""What a node should run."""

from typing import Annotated, Literal

from trueup_schemas.base import Struct, doc
from trueup_schemas.resource import Status


class Target(Struct):
    """One value, made whole and compared whole, so that config and image cannot disagree."""

    config: Annotated[str, doc("The name of the rendered MachineConfig.")]
    blob: Annotated[str, doc("The digest of its spec.")]
    image: Annotated[str, doc("The OS image; empty for the one that the host came with.")] = ""
    layered: Annotated[bool, doc("Whether the image was built from this config.")] = False
    values: Annotated[dict[str, str], doc("This node's values for the config's variables.")] = {}


class ImageResult(Status):
    """The outcome of building an image for a pool. It has the pool's name and uid."""

    inputs: Annotated[str, doc("A digest of what was asked for; it shows when this is stale.")]
    state: Literal["Building", "Succeeded", "Failed"]
    build: Annotated[str, doc("The MachineOSBuild, once there is one.")] = ""
    target: Annotated[Target | None, doc("Set once the image is pushed and checked.")] = None
    reason: str = ""
    message: str = ""
