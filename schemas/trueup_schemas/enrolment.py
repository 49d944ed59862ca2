"""How a node gets its identity."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, ClassVar

from msgspec import field

from trueup_schemas.base import Named, Problem, Struct, doc, unless_given
from trueup_schemas.columns import AGE, Column, at
from trueup_schemas.names import TRUEUP_GROUP
from trueup_schemas.resource import Api, Resource, Status


class JoinTokenSpec(Struct):
    """Which nodes may join with the token, and how they are labelled. Its secret is not stored."""

    public_key: Annotated[str, doc("The public NKey whose seed is the token's secret.")]
    expires: Annotated[datetime, doc("No node joins after this time.", tz=True)]
    uses: Annotated[int, doc("How many nodes may join.", ge=1)] = unless_given(1)
    node_labels: Annotated[dict[str, str], doc("Labels for each node; they decide its pool.")] = {}
    node_annotations: Annotated[dict[str, str], doc("Annotations for each node.")] = {}
    node_name: Annotated[str, doc("If set, this overrides the name that the node asks for.")] = ""
    provider_id: Annotated[str, doc("Its Machine's ID.")] = field(default="", name="providerID")


class Entrance(Struct):
    """The NATS addresses, the CA certificate, and a credential that can only enrol."""

    servers: tuple[str, ...]
    authority: Annotated[str, doc("The CA certificate, in PEM.")]
    jwt: Annotated[str, doc("A NATS user that may only ask to join. It needs the token's seed.")]


class JoinTokenStatus(Status):
    entrance: Entrance | None = None
    used: Annotated[int, doc("How many nodes have joined.")] = 0
    latest: Annotated[tuple[str, ...], doc("The last nodes to join, by uid. They may retry.")] = ()


class JoinToken(Resource):
    """Lets nodes join. Create one with `trueup token create`, and delete it to revoke it."""

    api: ClassVar[Api] = Api(
        TRUEUP_GROUP,
        "jointokens",
        status=JoinTokenStatus,
        columns=(
            Column("Used", lambda token: at("status", "used")(token) or 0, "integer"),
            Column("Uses", lambda token: at("spec", "uses")(token) or 1, "integer"),
            Column("Expires", at("spec", "expires")),
            AGE,
        ),
    )

    spec: JoinTokenSpec

    def problems(self) -> Iterable[Problem]:
        if not re.fullmatch("U[A-Z2-7]{55}", self.spec.public_key):
            yield Problem("spec.publicKey", "is not a user NKey", "use `trueup token create`")


class Identity(Named):
    """A credential that was issued to a node. It is named after the uid of the Node."""

    node: str
    public_key: str
    generation: Annotated[int, doc("The generation of the fleet's keys that the node is on.")] = 1


class KeysInUse(Named):
    """When the API first ran with the new keys of a rotation. Named after their generation."""

    since: datetime


class Suspension(Named):
    """A credential that is shut out for flooding the gateway. Named after its public key."""

    until: datetime


class Revocation(Named):
    """A credential that is revoked because its Node was deleted. Named after its public key."""

    since: datetime
