"""OS streams: named pairs of an OS image and its extensions, among which pools choose.

OpenShift finds its streams in a release. Here the operator lists them, as one OSStream each.
"""

from collections.abc import Iterable
from typing import Annotated, ClassVar

from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at
from trueup_schemas.names import MCO_GROUP, TRUEUP_GROUP
from trueup_schemas.references import digest_problems
from trueup_schemas.resource import Api, Resource, Status

SINGLETON = "cluster"


class OSStreamSpec(Struct):
    """The images of a stream."""

    os_image: Annotated[str, doc("The OS image, as HOST/NAME@sha256:DIGEST.")]
    os_extensions_image: Annotated[
        str, doc("The image that holds the extensions' packages, by digest, if there is one.")
    ] = ""


class OSStream(Resource):
    """An OS that pools can choose by name. The OSImageStream lists all of these in its status."""

    api: ClassVar[Api] = Api(
        TRUEUP_GROUP, "osstreams", columns=(Column("OSImage", at("spec", "osImage")), AGE)
    )

    spec: OSStreamSpec

    def problems(self) -> Iterable[Problem]:
        yield from digest_problems("spec.osImage", self.spec.os_image)
        if self.spec.os_extensions_image:
            yield from digest_problems("spec.osExtensionsImage", self.spec.os_extensions_image)


class OSImageStreamSpec(Struct):
    """The fleet's choice among the streams."""

    default_stream: Annotated[
        str, doc("The stream of every pool that names none.", min_length=1, max_length=253)
    ]


class AvailableStream(OSStreamSpec):
    """A stream and its images."""

    name: str


class OSImageStreamStatus(Status):
    """The streams that pools can use."""

    available_streams: Annotated[tuple[AvailableStream, ...], doc("One for each OSStream.")] = ()
    default_stream: Annotated[str, doc("The default stream, if it is available.")] = ""


class OSImageStream(Resource):
    """Chooses the default OS stream, and lists the streams. Its name must be `cluster`."""

    api: ClassVar[Api] = Api(
        MCO_GROUP,
        "osimagestreams",
        status=OSImageStreamStatus,
        columns=(Column("Default", at("status", "defaultStream")), AGE),
    )

    spec: OSImageStreamSpec

    def problems(self) -> Iterable[Problem]:
        if self.metadata.name != SINGLETON:
            yield Problem("metadata.name", f"must be {SINGLETON}", "there is only one in a fleet")
