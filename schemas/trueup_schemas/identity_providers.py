"""IdentityProviders: OpenID Connect issuers whose tokens the API accepts."""

import re
from collections.abc import Iterable
from typing import Annotated, ClassVar

from msgspec import field

from trueup_schemas.access import Pools, Role, limit_problems
from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at
from trueup_schemas.names import TRUEUP_GROUP
from trueup_schemas.resource import Api, Resource

CLIENT_SECRET_KEY = "clientSecret"

_PORT_AND_PATH = r"(:[0-9]{1,5})?([/?][!-\"$-~]*)?"
_SECURE_URL = re.compile(
    rf"(https://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])|http://(localhost|127\.0\.0\.1)){_PORT_AND_PATH}"
)


def is_secure_url(url: str) -> bool:
    """Whether the URL is safe from impersonation, because it uses TLS or names this machine."""
    return bool(_SECURE_URL.fullmatch(url))


class RoleBinding(Struct):
    """Gives a role to a group or to one user."""

    group: Annotated[str, doc("A value of the groups claim.")] = ""
    user: Annotated[str, doc("A value of the username claim.")] = ""
    role: Role
    pools: Pools = ()


class SecretReference(Struct):
    namespace: str
    name: str


class IdentityProviderSpec(Struct):
    """An issuer, and the roles of the people whom it vouches for."""

    issuer: Annotated[str, doc("The issuer's URL, exactly as its tokens give it.")]
    client_id: Annotated[str, doc("trueup's client, which must be in a token's audience.")] = field(
        name="clientID"
    )
    extra_audiences: Annotated[tuple[str, ...], doc("Other audiences to accept.")] = ()
    client_secret: Annotated[
        SecretReference | None,
        doc("A Secret with the key clientSecret, if the dashboard's client is not a public one."),
    ] = None
    certificate_authority: Annotated[
        str, doc("The issuer's CA in PEM. By default, the system's are trusted.")
    ] = ""
    username_claim: Annotated[str, doc("The claim that names the user. Default email.")] = ""
    groups_claim: Annotated[str, doc("The claim that lists the groups. Default groups.")] = ""
    scopes: Annotated[
        tuple[str, ...], doc("What the dashboard asks for besides openid. Default email.")
    ] = ()
    bindings: Annotated[
        tuple[RoleBinding, ...],
        doc("The roles of groups and users. A user gets the most access that these give."),
    ] = ()


class IdentityProvider(Resource):
    """An OpenID Connect issuer that people sign in through. Only admins may write one."""

    api: ClassVar[Api] = Api(
        TRUEUP_GROUP, "identityproviders", columns=(Column("Issuer", at("spec", "issuer")), AGE)
    )

    spec: IdentityProviderSpec

    def problems(self) -> Iterable[Problem]:
        spec = self.spec
        if not is_secure_url(spec.issuer) or "?" in spec.issuer:
            yield Problem("spec.issuer", "is not an https URL", "copy it from a token's iss claim")
        if not spec.client_id:
            yield Problem("spec.clientID", "is empty", "give the client's ID")
        if not all(spec.extra_audiences):
            yield Problem("spec.extraAudiences", "has an empty entry", "remove it")
        if spec.certificate_authority and "BEGIN CERTIFICATE" not in spec.certificate_authority:
            yield Problem("spec.certificateAuthority", "is not PEM", "do not encode it in base64")
        if self.metadata.owner_references:
            message = "would let an editor delete this object, by deleting its owner"
            yield Problem("metadata.ownerReferences", message, "remove them")
        for index, binding in enumerate(spec.bindings):
            path = f"spec.bindings[{index}]"
            if bool(binding.group) == bool(binding.user):
                yield Problem(path, "must have either a group or a user", "give exactly one")
            yield from limit_problems(f"{path}.pools", binding.role, binding.pools)
