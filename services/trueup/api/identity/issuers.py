"""Talks to an OpenID Connect issuer: it fetches the issuer's endpoints and its signing keys."""

import math
import ssl
from collections.abc import Mapping
from typing import TypeVar

import anyio
import httpx2
import jwt
import msgspec

from trueup.core.domain.failure import Failure
from trueup_schemas.base import Json
from trueup_schemas.identity_providers import is_secure_url

T = TypeVar("T")

TIMEOUT_SECONDS = 5
REST_SECONDS = 2
"""The least time between two fetches, as anyone can send a token that names an unknown key."""
MAX_BYTES = 2**20


class Endpoints(msgspec.Struct, frozen=True):
    """The part of an issuer's discovery document that trueup uses."""

    issuer: str
    jwks_uri: str
    authorization_endpoint: str = ""
    """The issuers of CI systems lack this and `token_endpoint`, as no person signs in there."""
    token_endpoint: str = ""


class _KeySet(msgspec.Struct):
    keys: list[Json]


class _Refusal(msgspec.Struct):
    error: str = ""


class Issuer:
    """One issuer's endpoints and keys. They are kept while it is down, so its tokens still work."""

    def __init__(self, url: str, authority: str) -> None:
        self.url, self._authority = url, authority
        self.endpoints: Endpoints | None = None
        self.keys: list[jwt.PyJWK] = []
        self.trouble = ""
        """Why the last fetch failed, if it did."""
        self._fetching, self._fetched_at = anyio.Lock(), -math.inf
        self._tls: ssl.SSLContext | None = None

    async def refresh(self) -> None:
        async with self._fetching:
            if anyio.current_time() - self._fetched_at < REST_SECONDS:
                return
            try:
                self.endpoints, self.keys = await self._fetch()
                self.trouble = ""
            except Failure as failure:
                self.trouble = str(failure)
            self._fetched_at = anyio.current_time()

    async def _fetch(self) -> tuple[Endpoints, list[jwt.PyJWK]]:
        document = f"{self.url.rstrip('/')}/.well-known/openid-configuration"
        found = await self.ask(document, Endpoints)
        if found.issuer != self.url:
            remedy = "set spec.issuer to that"
            raise Failure(f"{document} names the issuer {found.issuer[:200]!r}; {remedy}")
        others = filter(None, (found.authorization_endpoint, found.token_endpoint))
        if not all(map(is_secure_url, (found.jwks_uri, *others))):
            raise Failure(f"{document} names an endpoint that is not an https URL")
        published = await self.ask(found.jwks_uri, _KeySet)
        try:
            return found, jwt.PyJWKSet([k for k in published.keys if k.get("use") != "enc"]).keys
        except (jwt.PyJWTError, TypeError, ValueError):
            raise Failure(f"{found.jwks_uri} has no signing key that trueup can use") from None

    async def ask(
        self,
        url: str,
        schema: type[T],
        form: Mapping[str, str] | None = None,
        login: tuple[str, str] | None = None,
    ) -> T:
        """Get a JSON document, or post a form for one. Raises `Failure`."""
        try:
            client, body = await anyio.to_thread.run_sync(self._client), b""
            with anyio.fail_after(TIMEOUT_SECONDS):
                method = "POST" if form else "GET"
                async with client, client.stream(method, url, data=form, auth=login) as answer:
                    async for chunk in answer.aiter_bytes():
                        if len(body := body + chunk) > MAX_BYTES:
                            raise Failure(f"{url} answered with over {MAX_BYTES} bytes")
            if not answer.is_success:
                raise Failure(f"{url} answered {answer.status_code} {_reason(body)}".strip())
            return msgspec.json.decode(body, type=schema)
        except TimeoutError:
            raise Failure(f"{url} did not answer within {TIMEOUT_SECONDS} s") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise Failure(f"cannot reach {url}: {str(error) or type(error).__name__}") from None
        except (ValueError, RecursionError):
            raise Failure(f"{url} did not answer as OpenID Connect specifies") from None

    def _client(self) -> httpx2.AsyncClient:
        self._tls = self._tls or ssl.create_default_context(cadata=self._authority or None)
        # As for the API's own clients, a proxy is not used to reach this machine.
        local = httpx2.URL(self.url).host in ("localhost", "127.0.0.1", "::1")
        return httpx2.AsyncClient(verify=self._tls, trust_env=not local, timeout=None)


def _reason(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Refusal).error[:100]
    except (ValueError, RecursionError):
        return ""
