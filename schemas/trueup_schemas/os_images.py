"""Image mode: MachineOSConfigs say what to build, and MachineOSBuilds show each build."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import field

from trueup_schemas import os_images_v1alpha1 as v1alpha1
from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.columns import AGE, condition
from trueup_schemas.names import MCO_GROUP
from trueup_schemas.references import reference_problems, tag_problems
from trueup_schemas.resource import Api, Condition, NameReference, Resource, Status

Architecture = Literal["NoArch", "AMD64", "ARM64", "PPC64LE", "S390X"]
BUILD_PHASES = ("Prepared", "Building", "Succeeded", "Interrupted", "Failed")
"""A MachineOSBuild's conditions. One is True at a time."""


class ImageBuilder(Struct):
    image_builder_type: Annotated[Literal["Job"], doc("Always Job: a buildah process.")]


class Containerfile(Struct):
    content: Annotated[str, doc("The last stage must derive from the stage `configs`.")]
    containerfile_arch: Annotated[
        Architecture | None, doc("For a base image of this architecture. NoArch is for the rest.")
    ] = None


class MachineOSConfigSpec(Struct):
    """What to build for a pool, and where to push it."""

    machine_config_pool: Annotated[NameReference, doc("The pool; the same as metadata.name.")]
    rendered_image_push_spec: Annotated[
        str, doc("HOST/NAME:TAG. Each build's name takes the place of the tag.")
    ]
    rendered_image_push_secret: Annotated[NameReference, doc("The login to push with.")]
    base_image_pull_secret: Annotated[
        NameReference | None, doc("The login to pull with, for the builder and the nodes.")
    ] = None
    image_builder: ImageBuilder | None = None
    container_file: Annotated[tuple[Containerfile, ...], doc("One for each architecture.")] = ()


class BuildReference(Struct):
    group: str
    resource: str
    name: str


class MachineOSConfigStatus(Status):
    """The build that the present inputs call for."""

    observed_generation: int
    conditions: tuple[Condition, ...]
    current_image_pull_spec: Annotated[str, doc("The image last offered to the pool.")] = ""
    machine_os_build: BuildReference | None = field(default=None, name="machineOSBuild")


class MachineOSConfig(Resource):
    """Puts a pool in image mode: its nodes boot an image that is built from its configs."""

    api: ClassVar[Api] = Api(
        MCO_GROUP,
        "machineosconfigs",
        status=MachineOSConfigStatus,
        older={"v1alpha1": v1alpha1.CONFIG},
    )

    spec: MachineOSConfigSpec

    def problems(self) -> Iterable[Problem]:
        spec, notes = self.spec, self.metadata.annotations
        if spec.machine_config_pool.name not in (self.metadata.name, notes.get(v1alpha1.POOL)):
            remedy = "name the MachineOSConfig after its pool"
            yield Problem("spec.machineConfigPool.name", "differs from metadata.name", remedy)
        yield from tag_problems("spec.renderedImagePushSpec", spec.rendered_image_push_spec)
        for path, reference in (
            ("spec.machineConfigPool.name", spec.machine_config_pool),
            ("spec.renderedImagePushSecret.name", spec.rendered_image_push_secret),
            ("spec.baseImagePullSecret.name", spec.base_image_pull_secret),
        ):
            if reference and not reference.name:
                yield Problem(path, "is empty", "give a name")
        for key in (v1alpha1.BASE_IMAGE, v1alpha1.EXTENSIONS_IMAGE):
            if key in notes:
                yield from reference_problems(f"metadata.annotations[{key}]", notes[key])
        architectures = [each.containerfile_arch or "NoArch" for each in spec.container_file]
        for index, name in enumerate(architectures):
            if name in architectures[:index]:
                path = f"spec.containerFile[{index}].containerfileArch"
                yield Problem(path, f"{name} has an entry already", "join the two")


class MachineOSBuildSpec(Struct):
    """What is built."""

    machine_config: Annotated[NameReference, doc("The rendered config in the image.")]
    machine_os_config: NameReference = field(name="machineOSConfig")
    rendered_image_push_spec: Annotated[str, doc("The tag that the image is pushed to.")]


class MachineOSBuildStatus(Status):
    """How the build went."""

    conditions: tuple[Condition, ...]
    build_start: datetime | None = None
    build_end: datetime | None = None
    digested_image_push_spec: Annotated[str, doc("The image, once pushed and checked.")] = ""


class MachineOSBuild(Resource):
    """One build of a pool's OS image. `trueup logs` shows its output."""

    api: ClassVar[Api] = Api(
        MCO_GROUP,
        "machineosbuilds",
        status=MachineOSBuildStatus,
        made_by="builder",
        columns=(*map(condition, BUILD_PHASES), AGE),
        older={"v1alpha1": v1alpha1.BUILD},
    )

    spec: MachineOSBuildSpec
