"""MachineConfigs, and the rendered configs that result from merging them."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

from msgspec import field

from trueup_schemas.base import Json, Named, Struct, doc
from trueup_schemas.columns import AGE, Column, at
from trueup_schemas.names import GENERATED_BY, MCO_GROUP
from trueup_schemas.resource import Api, ObjectMeta, Resource, Status
from trueup_schemas.targets import Target


class MachineConfigSpec(Struct):
    """The files, units, users, kernel settings and OS image to put on a node."""

    # Absent and empty stay distinct, so that kubectl reads back exactly what it applied.
    config: Annotated[Json | None, doc("An Ignition config, of version 2.0 to 3.6.")] = None
    kernel_arguments: Annotated[tuple[str, ...] | None, doc("Kernel arguments, in order.")] = None
    extensions: Annotated[tuple[str, ...] | None, doc("Named sets of OS packages.")] = None
    kernel_type: Annotated[str | None, doc("The kernel: default, realtime or 64k-pages.")] = None
    fips: Annotated[bool | None, doc("FIPS mode. It cannot change on a running node.")] = None
    os_image_url: Annotated[str | None, doc("The OS image that nodes boot.")] = field(
        default=None, name="osImageURL"
    )
    base_os_extensions_container_image: Annotated[
        str | None, doc("The image that holds the extensions' packages.")
    ] = field(default=None, name="baseOSExtensionsContainerImage")


class MachineConfig(Resource):
    """A piece of operating system configuration. Pools select these by label and merge them."""

    api: ClassVar[Api] = Api(
        MCO_GROUP,
        "machineconfigs",
        short_names=("mc",),
        columns=(
            Column("GeneratedByController", at("metadata", "annotations", GENERATED_BY)),
            Column("IgnitionVersion", at("spec", "config", "ignition", "version")),
            AGE,
        ),
    )

    spec: MachineConfigSpec = MachineConfigSpec()


class RenderedConfig(Named):
    """A MachineConfig that trueup generated. Its spec is a blob, as it can be too big to inline."""

    metadata: ObjectMeta
    blob: str

    def blobs(self) -> Iterable[str]:
        return (self.blob,)


class Rendering(Struct):
    """The result of merging a pool's MachineConfigs."""

    target: Target
    sources: tuple[str, ...] = ()
    fixed: Annotated[dict[str, str], doc("Digests of the fields that only first boot sets.")] = {}
    variables: Annotated[tuple[str, ...], doc("The per-node values that the files use.")] = ()
    stream: Annotated[str, doc("The OS stream that gave the pool its image, if one did.")] = ""


class RenderResult(Status):
    """The outcome of rendering a pool."""

    inputs: Annotated[str, doc("A digest of the inputs, which shows when this result is stale.")]
    rendering: Annotated[Rendering | None, doc("The last rendering that succeeded.")] = None
    error: Annotated[str, doc("Why the current inputs failed to render, if they did.")] = ""

    def blobs(self) -> Iterable[str]:
        return (self.rendering.target.blob,) if self.rendering else ()
