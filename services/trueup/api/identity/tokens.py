"""Accepts trueup's own API tokens, and gives their holders roles."""

import hmac
from datetime import UTC

from trueup.api.http.exchange import ROLES, Access, Caller
from trueup.api.identity.token_records import TokenRecords
from trueup.core.domain.view import View
from trueup.core.runtime.runtime import Runtime
from trueup.core.trust import users
from trueup_schemas.access import ApiToken


def caller(records: TokenRecords, runtime: Runtime, token: str) -> Caller | None:
    record = _matching(records, runtime.cache, token)
    if not record or (record.expires and record.expires <= runtime.now()):
        return None
    access = Access.POOL_EDITOR if record.pools else ROLES[record.role]
    return Caller(record.name, access, frozenset(record.pools))


def refusal(records: TokenRecords, runtime: Runtime, token: str) -> str:
    """Why `caller` found nobody, if there is more to say than that the token is unknown."""
    record = _matching(records, runtime.cache, token)
    expires = record.expires if record else None
    return f"it expired at {expires.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if expires else ""


def _matching(records: TokenRecords, view: View, token: str) -> ApiToken | None:
    record = records.current(view, users.holder(token))
    return record if record and hmac.compare_digest(record.sha256, users.digest(token)) else None
