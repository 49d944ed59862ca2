"""Combines API tokens and OpenID Connect behind the two functions that the router calls."""

from trueup.api.http.exchange import Caller, Route
from trueup.api.identity import sign_in
from trueup.api.identity.oidc import Oidc
from trueup.api.identity.tokens import Tokens
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Task
from trueup.core.trust.users import Users


class Callers:
    def __init__(self, folder: Users) -> None:
        self._tokens, self._oidc = Tokens(folder), Oidc()

    def authenticate(self, runtime: Runtime, token: str) -> Caller | None:
        return self._tokens.caller(runtime, token) or self._oidc.caller(runtime, token)

    async def investigate(self, runtime: Runtime, token: str) -> str:
        return self._tokens.refusal(runtime, token) or await self._oidc.investigate(runtime, token)

    def routes(self) -> tuple[Route, ...]:
        return *self._tokens.routes(), *sign_in.routes(self._oidc)

    def tasks(self) -> tuple[Task, ...]:
        return self._tokens.copy_files, self._oidc.keep_fresh
