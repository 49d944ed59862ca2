"""The messages between a node and the gateway. None of them is stored."""

from typing import Annotated

from trueup_schemas.assignments import Delivery, Report
from trueup_schemas.base import Struct, doc
from trueup_schemas.enrolment import Entrance


class Join(Struct):
    name: str
    public_key: str
    proof: Annotated[bytes, doc("The token's public key, signed with the node's own key.")]


class Check(Struct):
    """Asks whether the node is still enrolled. With `entrance`, it asks for a renewal too."""

    entrance: Annotated[
        Entrance | None, doc("The addresses and credential that the node has saved.")
    ] = None
    proof: Annotated[bytes, doc("The saved JWT, signed with the node's own key.")] = b""


class Exchange(Struct):
    report: Report
    replaces: Annotated[int, doc("The revision of the last report that the node knows is stored.")]
    traceparent: str = ""
    agent: Annotated[str, doc("A unique ID of the agent process, to detect cloned nodes.")] = ""


class Fetch(Struct):
    digest: str
    offset: Annotated[int, doc("The offset in the blob at which the chunk starts.", ge=0)] = 0
    secret: Annotated[
        str, doc("The version of a Secret's key that the config names, to fetch that instead.")
    ] = ""


class Answer(Struct, tag=True):
    pass


class Joined(Answer):
    name: str
    jwt: Annotated[str, doc("The node's credential; empty if it only checked its membership.")] = ""
    entrance: Annotated[
        Entrance | None, doc("The node's current addresses and credential, if it asked for them.")
    ] = None


class Delivered(Answer):
    delivery: Delivery
    revision: Annotated[int, doc("The revision of the stored report.")]
    mark: Annotated[str, doc("A value that heartbeats repeat, to show if the node is behind.")]
    beat_seconds: float


class Overtaken(Answer):
    """The report was not stored, as another was stored first. Send it again if it is still true."""

    revision: int


class Chunk(Answer):
    data: bytes
    size: Annotated[int, doc("The size of the whole blob, in bytes.")]


class Received(Answer):
    """The answer to a page of a journal."""


class Refusal(Answer):
    message: str
    final: Annotated[bool, doc("Whether a retry would be refused too.")] = False
