"""Accepts the ID tokens of the stored IdentityProviders, and gives their holders roles."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import anyio
import jwt

from trueup.api.http.exchange import ROLES, Access, Caller
from trueup.api.identity.issuers import Issuer
from trueup.core.domain.failure import Failure
from trueup.core.domain.view import View
from trueup.core.objects.deletion import is_terminating
from trueup.core.runtime.cache import Change
from trueup.core.runtime.runtime import Runtime
from trueup.core.versions.newer import is_newer
from trueup_schemas.base import Json
from trueup_schemas.identity_providers import IdentityProvider, IdentityProviderSpec, RoleBinding

ALGORITHMS = (*(f"{a}{bits}" for a in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")
"""HMAC is left out, as anyone could sign a token by using the issuer's public key as the secret."""
EARLY_SECONDS = 60
"""How far the issuer's clock may be ahead of this machine's."""
REFRESH_SECONDS = 300
"""How long a key goes on being accepted after the issuer has withdrawn it."""
MAX_NAME = 253

_EXPIRED = "it has expired; sign in again"


class Invalid(Failure):
    """Why a token is refused. It never quotes the token."""


class UnknownKey(Invalid):
    """The issuer may have a new key, which has yet to be fetched."""


def providers(view: View) -> Iterator[IdentityProvider]:
    """The identity providers that are in force.

    A provider with a setting that only a newer release knows is left out, as that setting might be
    a restriction.
    """
    for _, provider in sorted(view.all(IdentityProvider).items()):
        if not (is_terminating(provider) or is_newer(provider)):
            yield provider


class Oidc:
    def __init__(self) -> None:
        self._issuers: dict[tuple[str, str], Issuer] = {}

    def issuer(self, provider: IdentityProvider) -> Issuer:
        if (key := _identity(provider)) not in self._issuers:
            self._issuers[key] = Issuer(*key)
        return self._issuers[key]

    def caller(self, runtime: Runtime, token: str) -> Caller | None:
        if not (provider := _named_by(token, runtime.cache)):
            return None
        try:
            return _caller(provider, self._claims(provider, token, runtime.now()))
        except Invalid:
            return None

    async def investigate(self, runtime: Runtime, token: str) -> str:
        try:
            if provider := _named_by(token, runtime.cache):
                await self.verify(runtime, provider, token)
        except Invalid as invalid:
            return str(invalid)
        return ""

    async def verify(self, runtime: Runtime, provider: IdentityProvider, token: str) -> Json:
        """Return the claims, or raise `Invalid`. Keys are fetched if that may help."""
        try:
            claims = self._claims(provider, token, runtime.now())
        except UnknownKey:
            await self.issuer(provider).refresh()
            claims = self._claims(provider, token, runtime.now())
        _caller(provider, claims)
        return claims

    async def keep_fresh(self, runtime: Runtime) -> None:
        """Fetch a new provider's keys at once, so that a mistake in it shows in the log."""
        while True:
            stored = [*providers(runtime.cache)]
            self._issuers = {_identity(provider): self.issuer(provider) for provider in stored}
            for issuer in [*self._issuers.values()]:
                await issuer.refresh()
                if issuer.trouble:
                    runtime.log.warning("cannot fetch an issuer's keys", cause=issuer.trouble)
            await _until_changed(runtime, stored)

    def _claims(self, provider: IdentityProvider, token: str, now: datetime) -> Json:
        issuer = self.issuer(provider)
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise Invalid("it is not a JWT") from None
        if header.get("alg") not in ALGORITHMS:
            raise Invalid("it is not signed with a public key")
        for key in issuer.keys:
            if header.get("kid") in (None, key.key_id) and (
                claims := _decoded(provider, token, key)
            ):
                if int(claims["exp"]) <= now.timestamp():
                    raise Invalid(_EXPIRED)
                return claims
        raise UnknownKey(issuer.trouble or f"it is not signed with a key of {issuer.url}")


async def _until_changed(runtime: Runtime, stored: Sequence[IdentityProvider]) -> None:
    changed = anyio.Event()

    def notice(changes: Sequence[Change]) -> None:
        if any(change.kind is IdentityProvider for change in changes):
            changed.set()

    with runtime.cache.listening(notice), anyio.move_on_after(REFRESH_SECONDS):
        if stored == [*providers(runtime.cache)]:
            await changed.wait()


def _identity(provider: IdentityProvider) -> tuple[str, str]:
    return provider.spec.issuer, provider.spec.certificate_authority


def _named_by(token: str, view: View) -> IdentityProvider | None:
    """The provider that a token says it is for. Several may share an issuer, each with a client."""
    try:
        claims = jwt.decode(token, options={"verify_signature": False})
    except (jwt.PyJWTError, RecursionError):
        return None
    found = (provider for provider in providers(view) if provider.spec.issuer == claims.get("iss"))
    audience = _strings(claims.get("aud"))
    return min(found, key=lambda it: _audiences(it.spec).isdisjoint(audience), default=None)


def _audiences(spec: IdentityProviderSpec) -> set[str]:
    return {spec.client_id, *spec.extra_audiences}


def _decoded(provider: IdentityProvider, token: str, key: jwt.PyJWK) -> Json | None:
    """The token's claims, or None if this key did not sign it."""
    spec = provider.spec
    try:
        return jwt.decode(
            token,
            key.key,
            algorithms=ALGORITHMS,
            audience=_audiences(spec),
            issuer=spec.issuer,
            leeway=EARLY_SECONDS,
            options={"require": ["exp"]},
        )
    except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError, ValueError):
        return None  # PyJWT raises the last two for a key of another type than the token names.
    except jwt.ExpiredSignatureError:
        raise Invalid(_EXPIRED) from None
    except jwt.InvalidAudienceError:
        raise Invalid(f"its audience is not {spec.client_id}") from None
    except jwt.PyJWTError as error:
        raise Invalid(str(error)) from None


def _caller(provider: IdentityProvider, claims: Json) -> Caller:
    spec = provider.spec
    claim = spec.username_claim or "email"
    groups = _strings(claims.get(spec.groups_claim or "groups"))
    user = claims.get(claim)
    if not (isinstance(user, str) and 0 < len(user) <= MAX_NAME and user.isprintable()):
        raise Invalid(f"it has no usable {claim} claim; ask for its scope, or set usernameClaim")
    if claim == "email" and claims.get("email_verified", True) not in (True, "true"):
        raise Invalid("its email address is not verified")
    # Without a prefix, someone could take the name of a local user or of a service in history.
    name = user if claim == "email" and "@" in user else f"{provider.key}:{user}"
    bound = [it for it in spec.bindings if it.user == user or (it.group and it.group in groups)]
    access = max(map(_access, bound), default=Access.ANYONE)
    pools = (pool for it in bound for pool in it.pools if access is Access.POOL_EDITOR)
    return Caller(name, access, frozenset(pools), groups)


def _strings(given: object) -> tuple[str, ...]:
    """The values of a claim that is either a list or a single string."""
    return tuple(
        it for it in (given if isinstance(given, list) else [given]) if isinstance(it, str)
    )


def _access(binding: RoleBinding) -> Access:
    return Access.POOL_EDITOR if binding.pools else ROLES[binding.role]
