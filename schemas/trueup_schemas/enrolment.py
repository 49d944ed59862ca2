"""How a node gets its identity."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, ClassVar

from msgspec import field

from trueup_schemas.base import Named, Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at
from trueup_schemas.names import TRUEUP_GROUP
from trueup_schemas.resource import Api, Resource, Status


class JoinTokenSpec(Struct):
    """Who may join, and as what. The token's secret is never stored."""

    public_key: Annotated[str, doc("The NKey whose seed is the token's secret.")]
    expires: Annotated[datetime, doc("No node joins after this time.", tz=True)]
    uses: Annotated[int, doc("How many nodes may join.", ge=1)] = 1
    node_labels: Annotated[dict[str, str], doc("The labels, and so the pool, of each node.")] = {}
    node_annotations: Annotated[dict[str, str], doc("The annotations of each node.")] = {}
    node_name: Annotated[str, doc("If set, the node has this name whatever it asks for.")] = ""
    provider_id: Annotated[str, doc("The Machine's id.")] = field(default="", name="providerID")


class Entrance(Struct):
    """The public part of a token: where to go, whom to trust there, and leave to knock."""

    servers: tuple[str, ...]
    authority: Annotated[str, doc("The CA certificate, in PEM.")]
    jwt: Annotated[str, doc("A NATS user that may only ask to join. It needs the seed.")]


class JoinTokenStatus(Status):
    entrance: Entrance | None = None
    used: Annotated[int, doc("How many nodes have joined.")] = 0
    latest: Annotated[tuple[str, ...], doc("The last nodes' uids; their retries are free.")] = ()


class JoinToken(Resource):
    """Lets nodes join. Make one with `trueup token create`; delete it to withdraw it."""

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
    """A credential that was issued. It has the uid of its Node for a name."""

    node: str
    public_key: str


class Revocation(Named):
    """A credential whose Node was deleted. It has the public key for a name."""

    since: datetime
