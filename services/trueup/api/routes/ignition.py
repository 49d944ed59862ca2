"""The Ignition config that a new machine boots with.

`/config/POOL` is for stubs that users write. The stub from `trueup token user-data` asks another
route, which finds the pool from the token and does not fail the boot if the token is stale.
"""

import anyio.to_thread
import msgspec
import nkeys

from trueup.api.http.errors import HttpError, not_found
from trueup.api.http.exchange import Access, Request, Response, Route, as_json
from trueup.api.rules.joining import safe_target, token_membership
from trueup.core.domain.failure import Failure
from trueup.core.domain.lookups import status_of
from trueup.core.domain.refusal import Refused
from trueup.core.ignition.first_boot import LEGACY, first_boot, negotiate
from trueup.core.ignition.versions import VERSIONS
from trueup.core.objects.deletion import is_terminating
from trueup.core.protocol import user_data
from trueup.core.protocol.credentials import Invitation
from trueup.core.versions import newer
from trueup.core.versions.capabilities import ACCOUNTS
from trueup.gateway.rules.indexes import TokensByKey
from trueup.rollout.rules import fleet
from trueup_schemas.enrolment import JoinToken, JoinTokenStatus
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.pools import MachineConfigPool


async def _serve(request: Request) -> Response:
    name = request.params["pool"]
    key = None if request.caller.access >= Access.EDITOR else _join_key(request)
    await request.runtime.sync()
    if key:
        _check_token(request, key, name)
    return await _pool_config(request, name)


async def _serve_by_token(request: Request) -> Response:
    key = _public_key(request.token)
    await request.runtime.sync()
    if not (token := _usable_token(request, key)):
        request.runtime.log.warning("a machine booted with a stale join token", public_key=key)
        return as_json(user_data.without_join())
    if not (pool := token_membership(request.runtime.cache, token).pool):
        return as_json(user_data.without_config())
    return await _pool_config(request, pool)


async def _pool_config(request: Request, name: str) -> Response:
    view = request.runtime.cache
    if not (pool := view.get(MachineConfigPool, name)):
        raise not_found(MachineConfigPool, name)
    if not (version := negotiate(request.headers.get("accept", ""))):
        raise HttpError(400, f"Accept asks for no Ignition from {LEGACY} to {VERSIONS[-1]}")
    target = safe_target(view, pool)
    if not (blob := target and await request.runtime.store.blobs.get(target.blob)):
        message = f"pool {name} has no config yet, or only one that is still with its canaries"
        raise HttpError(503, f"{message}; see `trueup explain mcp/{name}`")
    has_accounts = bool(target and ACCOUNTS in target.needs)
    try:
        body = await anyio.to_thread.run_sync(_translate, blob, version, has_accounts)
    except Refused as refusal:
        raise HttpError(406, f"pool {name}: {refusal}") from None
    return Response(body)


def _translate(blob: bytes, version: str, has_accounts: bool) -> bytes:
    spec = newer.decode_whole(blob, RenderedSpec, "the pool's config")
    return msgspec.json.encode(first_boot(spec, version, agent_has_accounts=has_accounts))


def _join_key(request: Request) -> str:
    if request.caller.access >= Access.READER:
        raise HttpError(403, "this token may not see all file contents; use a join token")
    # Ignition before 3.1 cannot send a header.
    return _public_key(request.token or request.query.get("token", ""))


def _public_key(invitation: str) -> str:
    try:
        return Invitation.decode(invitation).key.public
    except (Failure, ValueError, IndexError, nkeys.NkeysError):
        raise HttpError(401, "send a join token; `trueup token create` makes one") from None


def _check_token(request: Request, key: str, pool: str) -> None:
    """A token that could still enrol a node may fetch its pool's config. That costs it no use."""
    if not (token := _usable_token(request, key)):
        message = "the join token is unknown, expired or used up; `trueup token create` makes one"
        raise HttpError(401, message)
    pools = token_membership(request.runtime.cache, token).matched
    if pool not in pools:
        raise HttpError(403, f"the join token {token.key} is for {', '.join(pools) or 'no pool'}")


def _usable_token(request: Request, key: str) -> JoinToken | None:
    view = request.runtime.cache
    token = view.index(TokensByKey).find(view, key)
    if not token or is_terminating(token) or token.spec.expires <= request.runtime.now():
        return None
    status = status_of(view, JoinTokenStatus, token)
    return None if status and status.used >= token.spec.uses else token


_READS = (*fleet.READS, JoinToken, JoinTokenStatus)
ROUTES = (
    Route("GET", "/config/{pool}", _serve, access=Access.ANYONE, reads=_READS),
    Route("GET", user_data.FIRST_BOOT_ROUTE, _serve_by_token, access=Access.ANYONE, reads=_READS),
)
