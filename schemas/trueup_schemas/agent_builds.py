"""Self-contained builds of the agent, which the control plane stores and serves."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at
from trueup_schemas.names import TRUEUP_GROUP
from trueup_schemas.resource import Api, Resource

BUILD_FILE = "build.json"
"""The file, beside a build's program, that holds its `BuildInfo`."""
PROGRAM = "trueup"
PART_BYTES = 2**20
MAX_PARTS = 128
DOWNLOAD_ROUTE = "/trueup/v1/agent-builds/{sha256}"
UPLOAD_ROUTE = "/trueup/v1/agent-builds/parts"
VERSION_PATTERN = r"^[0-9][a-z0-9]*([.-][a-z0-9]+)*$"

_SHA256 = "^[0-9a-f]{64}$"


class BuildInfo(Struct):
    """The version and platform of a build, as its build.json gives them."""

    version: Annotated[
        str,
        doc(
            "The build's version, which its builds for other architectures share.",
            pattern=VERSION_PATTERN,
            max_length=63,
        ),
    ]
    architecture: Annotated[
        str, doc("As Kubernetes names it, such as amd64 or arm64.", pattern="^[a-z0-9]{1,16}$")
    ]
    glibc: Annotated[str, doc("The oldest glibc that it runs on.", pattern=r"^[0-9]+\.[0-9]+$")]

    @property
    def build_name(self) -> str:
        return f"{self.version}-{self.architecture}"


class AgentBuildSpec(BuildInfo):
    """One archive from `make agent`. It cannot be changed."""

    sha256: Annotated[str, doc("The SHA-256 of the archive.", pattern=_SHA256)]
    size: Annotated[int, doc("The size of the archive, in bytes.", ge=1)]
    parts: Annotated[
        tuple[Annotated[str, doc("The SHA-256 of one part.", pattern=_SHA256)], ...],
        doc("The parts in which the archive is stored, in order.", min_length=1),
    ]


class AgentBuild(Resource):
    """An agent that needs no Python on its host. Create one with `trueup publish`."""

    api: ClassVar[Api] = Api(
        TRUEUP_GROUP,
        "agentbuilds",
        columns=(
            Column("Version", at("spec", "version")),
            Column("Architecture", at("spec", "architecture")),
            Column("Glibc", at("spec", "glibc")),
            Column("SHA256", at("spec", "sha256"), wide=True),
            AGE,
        ),
    )

    spec: AgentBuildSpec

    def blobs(self) -> Iterable[str]:
        return self.spec.parts

    def problems(self) -> Iterable[Problem]:
        if self.metadata.name != self.spec.build_name:
            yield Problem(
                "metadata.name", f"must be {self.spec.build_name}", "use `trueup publish`"
            )
