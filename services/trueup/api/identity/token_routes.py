"""The routes behind `trueup token grant`, `list` and `revoke`."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

import anyio
from msgspec.structs import asdict, replace

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Request, Response, Route, as_json
from trueup.api.identity.token_records import TokenRecords, written_at
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Put
from trueup.core.domain.view import View
from trueup.core.trust import users
from trueup_schemas import access
from trueup_schemas.access import TOKENS_ROUTE, ApiToken, NewToken, Token, TokenList, TokenRequest
from trueup_schemas.pools import MachineConfigPool


def routes(records: TokenRecords) -> tuple[Route, ...]:
    return (
        Route("GET", TOKENS_ROUTE, partial(_list, records)),
        Route("POST", TOKENS_ROUTE, partial(_grant, records)),
        Route("DELETE", TOKENS_ROUTE + "/{user}", partial(_revoke, records)),
    )


async def _list(records: TokenRecords, request: Request) -> Response:
    await request.runtime.sync()
    files, view = await anyio.to_thread.run_sync(records.folder.read_all), request.runtime.cache
    names = sorted({*view.all(ApiToken), *(file.name for file in files)})
    current = filter(None, (records.current(view, name) for name in names))
    return as_json(TokenList(items=tuple(_shown(it) for it in current if it.sha256)))


async def _grant(records: TokenRecords, request: Request) -> Response:
    asked, now = request.decode(TokenRequest, "a request for a token"), request.runtime.now()
    if problem := next(iter(access.limit_problems("pools", asked.role, asked.pools)), None):
        raise HttpError(422, str(problem))
    if asked.expires and asked.expires <= now:
        raise HttpError(422, "the token would have expired already; check this machine's clock")
    try:
        user = users.new_user(asked, now)
    except Failure as failure:
        raise HttpError(422, str(failure)) from None
    await _replace(records, request, user.name, lambda current: user.record)
    request.runtime.log.info(
        "granted a token", user=request.caller.name, to=user.name, role=asked.role
    )
    pools = request.runtime.cache.all(MachineConfigPool)
    warnings = (f"there is no pool {name} yet" for name in asked.pools if name not in pools)
    return as_json(NewToken(**asdict(_shown(user.record)), token=user.token), 201, warnings)


async def _revoke(records: TokenRecords, request: Request) -> Response:
    name = request.params["user"]

    def revoked(current: ApiToken | None) -> ApiToken:
        if not (current and current.sha256):
            raise HttpError(404, f"there is no user {name[:100]!r}; see `trueup token list`")
        return ApiToken(name=name)

    await _replace(records, request, name, revoked)
    request.runtime.log.info("revoked a token", user=request.caller.name, of=name)
    return as_json({})


async def _replace(
    records: TokenRecords,
    request: Request,
    name: str,
    change: Callable[[ApiToken | None], ApiToken],
) -> None:
    def rule(view: View) -> Iterator[Put]:
        current = records.current(view, name)
        # The new record must be the later one, even if another machine's clock is ahead.
        since = max(request.runtime.now(), written_at(current) + timedelta(microseconds=1))
        yield Put(replace(change(current), since=since))

    await request.runtime.sync()
    await request.runtime.update(rule, writer=request.caller.name)


def _shown(record: ApiToken) -> Token:
    return Token(
        user=record.name,
        role=record.role,
        pools=record.pools,
        expires=record.expires,
        granted=record.since,
    )
