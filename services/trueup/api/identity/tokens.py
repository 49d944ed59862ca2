"""trueup's own API tokens, and the routes behind `trueup token grant`, `list` and `revoke`.

A user may have both a record in the store and a file in the state directory. The newer one counts,
and a newer file is copied to the store, so that every copy of the API comes to agree with it.
"""

import hmac
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
from msgspec.structs import asdict, replace

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import ROLES, Access, Caller, Request, Response, Route, as_json
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Put
from trueup.core.domain.view import View
from trueup.core.runtime.runtime import Runtime
from trueup.core.trust import users
from trueup.core.trust.users import User, Users
from trueup_schemas import access
from trueup_schemas.access import TOKENS_ROUTE, ApiToken, NewToken, Token, TokenList, TokenRequest
from trueup_schemas.pools import MachineConfigPool

COPY_SECONDS = 1
"""How often the state directory is checked for files to copy to the store."""

_NEVER = datetime.fromtimestamp(0, UTC)


class Tokens:
    def __init__(self, folder: Users) -> None:
        self._folder = folder

    def caller(self, runtime: Runtime, token: str) -> Caller | None:
        record = self._matching(runtime.cache, token)
        if not record or (record.expires and record.expires <= runtime.now()):
            return None
        limited = Access.POOL_EDITOR if record.pools else None
        return Caller(record.name, limited or ROLES[record.role], frozenset(record.pools))

    def refusal(self, runtime: Runtime, token: str) -> str:
        """Why `caller` found nobody, if there is more to say than that the token is unknown."""
        record = self._matching(runtime.cache, token)
        expires = record.expires if record else None
        return f"it expired at {expires.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if expires else ""

    def routes(self) -> tuple[Route, ...]:
        return (
            Route("GET", TOKENS_ROUTE, self._list),
            Route("POST", TOKENS_ROUTE, self._grant),
            Route("DELETE", TOKENS_ROUTE + "/{user}", self._revoke),
        )

    async def copy_files(self, runtime: Runtime) -> None:
        while True:
            try:
                files = await anyio.to_thread.run_sync(self._folder.read_all)
                await runtime.update(partial(_copies, files))
            except Failure as error:
                runtime.log.failure("cannot copy users to the store; will retry", error)
            await anyio.sleep(COPY_SECONDS)

    def _matching(self, view: View, token: str) -> ApiToken | None:
        record = self._current(view, users.holder(token))
        return (
            record if record and hmac.compare_digest(record.sha256, users.digest(token)) else None
        )

    def _current(self, view: View, name: str) -> ApiToken | None:
        stored, file = view.get(ApiToken, name), self._folder.read(name)
        return file.record if file and (not stored or _since(file) > _since(stored)) else stored

    async def _list(self, request: Request) -> Response:
        await request.runtime.sync()
        files, view = await anyio.to_thread.run_sync(self._folder.read_all), request.runtime.cache
        names = sorted({*view.all(ApiToken), *(file.name for file in files)})
        records = filter(None, (self._current(view, name) for name in names))
        return as_json(TokenList(items=tuple(_shown(it) for it in records if it.sha256)))

    async def _grant(self, request: Request) -> Response:
        asked, now = request.decode(TokenRequest, "a request for a token"), request.runtime.now()
        if problem := next(iter(access.limit_problems("pools", asked.role, asked.pools)), None):
            raise HttpError(422, str(problem))
        if asked.expires and asked.expires <= now:
            raise HttpError(422, "the token would have expired already; check this machine's clock")
        try:
            user = users.new_user(asked, now)
        except Failure as failure:
            raise HttpError(422, str(failure)) from None
        await self._replace(request, user.name, lambda current: user.record)
        request.runtime.log.info(
            "granted a token", user=request.caller.name, to=user.name, role=asked.role
        )
        pools = request.runtime.cache.all(MachineConfigPool)
        warnings = (f"there is no pool {name} yet" for name in asked.pools if name not in pools)
        return as_json(NewToken(**asdict(_shown(user.record)), token=user.token), 201, warnings)

    async def _revoke(self, request: Request) -> Response:
        name = request.params["user"]

        def revoked(current: ApiToken | None) -> ApiToken:
            if not (current and current.sha256):
                raise HttpError(404, f"there is no user {name[:100]!r}; see `trueup token list`")
            return ApiToken(name=name)

        await self._replace(request, name, revoked)
        request.runtime.log.info("revoked a token", user=request.caller.name, of=name)
        return as_json({})

    async def _replace(
        self, request: Request, name: str, change: Callable[[ApiToken | None], ApiToken]
    ) -> None:
        def rule(view: View) -> Iterator[Put]:
            current = self._current(view, name)
            # The new record must be the later one, even if another machine's clock is ahead.
            since = max(request.runtime.now(), _since(current) + timedelta(microseconds=1))
            yield Put(replace(change(current), since=since))

        await request.runtime.sync()
        await request.runtime.update(rule, writer=request.caller.name)


def _copies(files: Sequence[User], view: View) -> Iterator[Put]:
    return (
        Put(file.record) for file in files if _since(file) > _since(view.get(ApiToken, file.name))
    )


def _since(record: ApiToken | User | None) -> datetime:
    return (record.since if record else None) or _NEVER


def _shown(record: ApiToken) -> Token:
    return Token(
        user=record.name,
        role=record.role,
        pools=record.pools,
        expires=record.expires,
        granted=record.since,
    )
