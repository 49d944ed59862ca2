"""The builder's own records. Users see them through MachineOSBuilds and `trueup logs`."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from trueup_schemas.base import Named, Struct, doc
from trueup_schemas.os_images import Containerfile
from trueup_schemas.resource import Status
from trueup_schemas.targets import Target

BUILDER_BROKEN = "BuilderBroken"
"""The failure reason for a problem on the builder's own machine, such as a full disk."""


class Logins(Struct):
    """The keys of the Secrets that hold registry credentials. Later ones take precedence."""

    pull: tuple[str, ...] = ()
    push: tuple[str, ...] = ()


class NewerImage(Struct):
    """An image that a pool's tag has moved to, and that waits out its delay."""

    image: str
    since: Annotated[datetime, doc("When a check first found it.")]


class Resolution(Named):
    """The digest that a pool uses for the tag of its OS image. Named after the pool."""

    tag: str
    logins: Logins
    image: Annotated[str, doc("The same image by digest, once the registry has answered.")] = ""
    error: str = ""
    reason: Annotated[str, doc("Set if the error comes from the builder, not the registry.")] = ""
    newer: NewerImage | None = None
    check_error: Annotated[str, doc("Why the last check for a newer image failed.")] = ""


class Recipe(Struct):
    """Every input of an image. A recipe equal to an earlier one reuses that one's build."""

    pool: str
    os_config: Annotated[str, doc("The name of the MachineOSConfig.")]
    config: Annotated[str, doc("The name of the rendered MachineConfig.")]
    blob: Annotated[str, doc("The digest of the rendered MachineConfig's spec.")]
    base: Annotated[str, doc("The base image, by digest.")]
    repository: str
    containerfiles: tuple[Containerfile, ...] = ()
    extensions_image: Annotated[str, doc("Overrides the rendered spec's extensions image.")] = ""
    release: str = ""
    architectures: Annotated[
        tuple[str, ...], doc("The architectures of the pool's nodes, if there are several.")
    ] = ()


class BuildState(StrEnum):
    WAITING = "Waiting"
    RUNNING = "Running"
    BLOCKED = "Blocked"
    """A step is being retried, as its failure has an outside cause such as a registry outage."""
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    INTERRUPTED = "Interrupted"

    @property
    def active(self) -> bool:
        return self in (BuildState.WAITING, BuildState.RUNNING, BuildState.BLOCKED)


class Listing(StrEnum):
    """Whether a build is shown to users, and whether it may be used again."""

    LISTED = "Listed"
    """The build has a MachineOSBuild."""
    SHELVED = "Shelved"
    """The build's MachineOSConfig was deleted. The build is reused if that is created again."""
    RETIRED = "Retired"
    """The build is never reused. It is deleted with its image once no node needs the image."""


class Build(Named):
    """A build and its image. It outlives its MachineOSBuild until the image is pruned."""

    recipe: Recipe
    attempt: Annotated[int, doc("Counts from 0, and rises with each rebuild of the same recipe.")]
    logins: Logins
    created: datetime
    state: BuildState
    listing: Listing
    reason: str = ""
    message: str = ""
    holder: Annotated[str, doc("The identity of the builder that holds the build's lease.")] = ""
    beats: Annotated[int, doc("A counter that the holder raises to renew its lease.")] = 0
    started: datetime | None = None
    ended: datetime | None = None
    image: Annotated[str, doc("The image by digest, once it is pushed and checked.")] = ""
    log: Annotated[tuple[str, ...], doc("The blobs that hold the log, in order.")] = ()
    serves: Annotated[
        str, doc("The blob of the last later config that reused this image without a build.")
    ] = ""
    keeps_base_etc: Annotated[
        bool, doc("Whether the image has the base's /etc too, so that a node can undo a copy.")
    ] = False
    layers_since: Annotated[
        datetime | None,
        doc("When the pool last needed a full rebuild. Older cached layers are not used."),
    ] = None

    @property
    def last_served(self) -> str:
        return self.serves or self.recipe.blob

    @property
    def tag(self) -> str:
        return f"{self.recipe.repository}:{self.name}"

    def tag_for(self, architecture: str) -> str:
        """The tag of one of the images that `tag` lists. It too fits in 128 characters."""
        return f"{self.recipe.repository}:{architecture}-{self.name[-100:]}"

    def blobs(self) -> Iterable[str]:
        return (self.recipe.blob, self.last_served, *self.log)


class ImageResult(Status):
    """The outcome of building an image for a pool. It has the pool's name and uid."""

    inputs: Annotated[str, doc("A digest of the build request, which shows when this is stale.")]
    state: Literal["Building", "Succeeded", "Failed"]
    build: Annotated[str, doc("The name of the MachineOSBuild, once there is one.")] = ""
    target: Annotated[Target | None, doc("Set once the image is pushed and checked.")] = None
    reason: str = ""
    message: str = ""
