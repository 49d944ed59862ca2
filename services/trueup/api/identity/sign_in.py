"""The server's part in the dashboard's sign-in: the authorization code flow, with PKCE.

The browser keeps the verifier and the state, so any copy of the API can take any step. The API
redeems the code for it, so that the page talks to no other site and the issuer needs no CORS.
"""

from functools import partial
from urllib.parse import quote_plus

import anyio
import msgspec

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Request, Response, Route, as_json
from trueup.api.identity.issuers import Endpoints
from trueup.api.identity.oidc import Invalid, Oidc, providers
from trueup.core.domain.failure import Failure
from trueup.core.domain.view import View
from trueup_schemas.base import Struct
from trueup_schemas.core import Secret
from trueup_schemas.identity_providers import CLIENT_SECRET_KEY, IdentityProvider
from trueup_schemas.resource import resource_key

PATH = "/dashboard/sign-in"
MOST_AT_ONCE = 16
"""These routes need no token, so this bounds what a stranger can make the API send an issuer."""


class _Code(Struct):
    code: str
    verifier: str
    nonce: str
    redirect: str


class _Tokens(msgspec.Struct):
    id_token: str


def routes(oidc: Oidc) -> tuple[Route, ...]:
    redeem = partial(_redeem, oidc, anyio.Semaphore(MOST_AT_ONCE))
    return (
        Route("GET", PATH, _list, Access.ANYONE),
        Route("GET", PATH + "/{name}", partial(_describe, oidc), Access.ANYONE),
        Route("POST", PATH + "/{name}", redeem, Access.ANYONE),
    )


async def _list(request: Request) -> Response:
    return as_json([provider.key for provider in providers(request.runtime.cache)])


async def _describe(oidc: Oidc, request: Request) -> Response:
    provider, endpoints = await _find(oidc, request)
    scopes = dict.fromkeys(("openid", *(provider.spec.scopes or ("email",))))
    return as_json(
        {
            "issuer": endpoints.issuer,
            "endpoint": endpoints.authorization_endpoint,
            "client": provider.spec.client_id,
            "scope": " ".join(scopes),
        }
    )


async def _redeem(oidc: Oidc, places: anyio.Semaphore, request: Request) -> Response:
    given = request.decode(_Code, "an authorization code")
    provider, endpoints = await _find(oidc, request)
    form = {
        "grant_type": "authorization_code",
        "client_id": provider.spec.client_id,
        "code": given.code,
        "code_verifier": given.verifier,
        "redirect_uri": given.redirect,
    }
    login = _login(request.runtime.cache, provider)
    if not places.value:
        raise HttpError(429, "too many people are signing in; try again")
    try:
        async with places:
            tokens = await oidc.issuer(provider).ask(endpoints.token_endpoint, _Tokens, form, login)
        claims = await oidc.verify(request.runtime, provider, tokens.id_token)
    except Invalid as invalid:
        raise HttpError(401, f"the issuer's token is not valid: {invalid}") from None
    except Failure as failure:
        raise HttpError(502, str(failure)) from None
    if claims.get("nonce") != given.nonce:
        raise HttpError(401, "the issuer's token is from another sign-in")
    answer = msgspec.json.encode({"token": tokens.id_token})
    return Response(answer, headers=(("cache-control", "no-store"),))


async def _find(oidc: Oidc, request: Request) -> tuple[IdentityProvider, Endpoints]:
    name = request.params["name"]
    if not (provider := next((p for p in providers(request.runtime.cache) if p.key == name), None)):
        raise HttpError(404, f"there is no IdentityProvider {name[:253]}")
    if not (issuer := oidc.issuer(provider)).endpoints:
        await issuer.refresh()
    if not (endpoints := issuer.endpoints):
        raise HttpError(502, issuer.trouble)
    if not (endpoints.authorization_endpoint and endpoints.token_endpoint):
        raise HttpError(502, f"{issuer.url} has no sign-in for browsers")
    return provider, endpoints


def _login(view: View, provider: IdentityProvider) -> tuple[str, str] | None:
    if not (named := provider.spec.client_secret):
        return None
    secret = view.get(Secret, resource_key(named.namespace, named.name))
    if not (value := secret.data.get(CLIENT_SECRET_KEY) if secret else None):
        raise HttpError(
            503, f"the Secret of {provider.key} is missing, or has no {CLIENT_SECRET_KEY}"
        )
    return quote_plus(provider.spec.client_id), quote_plus(value)
