"""Image mode: MachineOSConfigs say what to build, and MachineOSBuilds show each build."""

import posixpath
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import field

from trueup_schemas import os_images_v1alpha1 as v1alpha1
from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.columns import AGE, condition
from trueup_schemas.merge_markers import absent_means, keyed_by
from trueup_schemas.names import BUILD_READS, MCO_GROUP
from trueup_schemas.references import reference_problems, tag_problems
from trueup_schemas.resource import Api, Condition, NameReference, Resource, Status

Architecture = Literal["NoArch", "AMD64", "ARM64", "PPC64LE", "S390X"]
BUILD_PHASES = ("Prepared", "Building", "Succeeded", "Interrupted", "Failed")
"""The types of a MachineOSBuild's conditions. Exactly one is True at a time."""


class ImageBuilder(Struct):
    image_builder_type: Annotated[Literal["Job"], doc("Always Job. trueup runs buildah.")]


class Containerfile(Struct):
    content: Annotated[str, doc("The Containerfile. Its last stage must derive from `configs`.")]
    containerfile_arch: Annotated[
        Architecture | None,
        doc("The architecture that it is for. NoArch covers all the others."),
        absent_means("NoArch"),
    ] = None


class MachineOSConfigSpec(Struct):
    """What to build for a pool, and where to push it."""

    machine_config_pool: Annotated[NameReference, doc("The pool. It must equal metadata.name.")]
    rendered_image_push_spec: Annotated[
        str, doc("Where to push, as HOST/NAME:TAG. Each build's name replaces the tag.")
    ]
    rendered_image_push_secret: Annotated[NameReference, doc("The Secret to push images with.")]
    base_image_pull_secret: Annotated[
        NameReference | None, doc("The Secret that the builder and the nodes pull images with.")
    ] = None
    image_builder: ImageBuilder | None = None
    container_file: Annotated[
        tuple[Containerfile, ...],
        doc("At most one per architecture."),
        keyed_by("containerfileArch"),
    ] = ()


class BuildReference(Struct):
    group: str
    resource: str
    name: str


class MachineOSConfigStatus(Status):
    """The state of the build for the pool's current inputs."""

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

    @property
    def build_reads(self) -> tuple[str, ...]:
        paths = self.metadata.annotations.get(BUILD_READS, "").split(",")
        return tuple(posixpath.normpath(path.strip()) for path in paths if path.strip())

    def problems(self) -> Iterable[Problem]:
        spec, annotations = self.spec, self.metadata.annotations
        if spec.machine_config_pool.name not in (
            self.metadata.name,
            annotations.get(v1alpha1.POOL),
        ):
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
            if key in annotations:
                yield from reference_problems(f"metadata.annotations[{key}]", annotations[key])
        for path in self.build_reads:
            if not f"{path}/".startswith("/etc/"):
                remedy = "name files or directories under /etc, separated by commas"
                field = f"metadata.annotations[{BUILD_READS}]"
                yield Problem(field, f"a build has no copy of {path!r}", remedy)
        architectures = [file.containerfile_arch or "NoArch" for file in spec.container_file]
        for index, name in enumerate(architectures):
            if name in architectures[:index]:
                path = f"spec.containerFile[{index}].containerfileArch"
                yield Problem(path, f"{name} has an entry already", "merge the two entries")


class MachineOSBuildSpec(Struct):
    """The inputs of the build, and where its image is pushed."""

    machine_config: Annotated[NameReference, doc("The rendered config in the image.")]
    machine_os_config: NameReference = field(name="machineOSConfig")
    rendered_image_push_spec: Annotated[str, doc("The tag that the image is pushed to.")]


class MachineOSBuildStatus(Status):
    """The progress and the result of the build."""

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
