"""Combines API tokens and OpenID Connect behind the two functions that the router calls."""

from trueup.api.http.exchange import Caller, Route
from trueup.api.identity import sign_in, token_routes, tokens
from trueup.api.identity.oidc import Oidc
from trueup.api.identity.token_records import TokenRecords
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Task
from trueup.core.trust.users import Users


class Callers:
    def __init__(self, folder: Users) -> None:
        self._records, self._oidc = TokenRecords(folder), Oidc()

    def authenticate(self, runtime: Runtime, token: str) -> Caller | None:
        return tokens.caller(self._records, runtime, token) or self._oidc.caller(runtime, token)

    async def investigate(self, runtime: Runtime, token: str) -> str:
        why = tokens.refusal(self._records, runtime, token)
        return why or await self._oidc.investigate(runtime, token)

    def routes(self) -> tuple[Route, ...]:
        return *token_routes.routes(self._records), *sign_in.routes(self._oidc)

    def tasks(self) -> tuple[Task, ...]:
        return self._records.copy_files, self._oidc.keep_fresh
