"""What a caller may do. The router and the handlers enforce this, and access reviews report it.

A role settles most of it. An editor who is limited to pools is also judged by `api/rules/access`.
"""

from typing import NoReturn

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Caller
from trueup.api.rules.access import pool_limits
from trueup.api.rules.access.reach import BY_POOL, Reach
from trueup.api.rules.changes.proposal import Proposal
from trueup.core.domain.wording import listed
from trueup_schemas.core import Secret
from trueup_schemas.identity_providers import IdentityProvider
from trueup_schemas.resource import Resource

READS = ("get", "list", "watch")
WRITES = ("create", "update", "patch", "delete", "deletecollection")
NO_IMPERSONATION = "trueup has no impersonation; leave out --as"

_BY_POOL = {kind.api.plural for kind in BY_POOL}
_NEEDED = {
    Access.READER: "a role",
    Access.PLANNER: "a planner's token",
    Access.POOL_EDITOR: "an editor's token",
    Access.EDITOR: "the token of an editor of all pools",
    Access.ADMIN: "an admin's token",
}
_HELD = {
    Access.ANYONE: "has no role; ask an admin to bind one of your groups to one",
    Access.READER: "is read-only",
    Access.PLANNER: "may only read, plan and dry-run",
    Access.EDITOR: "is an editor's",
}


def lacks(caller: Caller, needed: Access) -> str:
    """Why the caller's role is not enough, or nothing if it is."""
    if caller.access >= needed:
        return ""
    return f"this needs {_NEEDED[needed]}, and yours {_HELD.get(caller.access) or _limit(caller)}"


def refusal(caller: Caller, verb: str, plural: str, *, dry_run: bool = False) -> str:
    """Why the caller may not do this to any object of a kind. `*` stands for every verb or kind."""
    if verb == "impersonate":
        return NO_IMPERSONATION
    if caller.access is Access.ADMIN:
        return ""
    if plural == Secret.api.plural and caller.access < Access.POOL_EDITOR:
        return "a read-only token does not see Secrets"
    if plural == Secret.api.plural and verb in ("list", "watch", "*"):
        return lacks(caller, Access.EDITOR)
    if verb in READS:
        return lacks(caller, Access.EDITOR if plural == "*" else Access.READER)
    if dry_run and caller.access is Access.PLANNER:
        return ""
    if plural in ("*", IdentityProvider.api.plural):
        return lacks(caller, Access.ADMIN)
    why = lacks(caller, Access.POOL_EDITOR if plural in _BY_POOL else Access.EDITOR)
    return f"{plural} are for every pool, so {why}" if why and caller.pools else why


def check_own(caller: Caller, reach: Reach, stored: Resource | None) -> None:
    """Refuse a limited editor access to an object outside that editor's pools.

    Call this before doing anything whose answer could reveal the object's contents.
    """
    if stored and caller.pools and (why := pool_limits.foreign(reach, stored, caller.pools)):
        _refuse(caller, why)


def check_change(caller: Caller, proposal: Proposal) -> None:
    """Refuse a change that its caller may not store."""
    if caller.pools and (why := pool_limits.refusal(proposal, caller.pools)):
        _refuse(caller, why)
    for kind in dict.fromkeys(type(new) for new in proposal.writes.values()):
        if why := refusal(caller, "update", kind.api.plural):
            raise HttpError(403, f"cannot write {kind.api.plural}: {why}")


def _refuse(caller: Caller, why: str) -> NoReturn:
    raise HttpError(403, f"{why}; your token {_limit(caller)}")


def _limit(caller: Caller) -> str:
    return f"is limited to {listed(sorted(caller.pools))}"
