"""What a caller may do. The router and the handlers enforce this, and access reviews report it."""

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Caller
from trueup.api.rules.changes.proposal import Proposal
from trueup_schemas.core import Secret
from trueup_schemas.identity_providers import IdentityProvider

READS = ("get", "list", "watch")
WRITES = ("create", "update", "patch", "delete", "deletecollection")
NO_IMPERSONATION = "trueup has no impersonation; leave out --as"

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
    Access.POOL_EDITOR: "is limited to some pools",
    Access.EDITOR: "is an editor's",
}


def lacks(caller: Caller, needed: Access) -> str:
    """Why the caller's role is not enough, or nothing if it is."""
    if caller.access >= needed:
        return ""
    return f"this needs {_NEEDED[needed]}, and yours {_HELD[caller.access]}"


def refusal(caller: Caller, verb: str, plural: str, *, dry_run: bool = False) -> str:
    """Why the caller may not do this, or nothing if it may. `*` stands for every verb or kind."""
    if verb == "impersonate":
        return NO_IMPERSONATION
    if caller.access is Access.ADMIN:
        return ""
    if plural == Secret.api.plural and caller.access < Access.EDITOR:
        return "a read-only token does not see Secrets"
    if verb in READS:
        return lacks(caller, Access.EDITOR if plural == "*" else Access.READER)
    if dry_run and caller.access is Access.PLANNER:
        return ""
    return lacks(
        caller, Access.ADMIN if plural in ("*", IdentityProvider.api.plural) else Access.EDITOR
    )


def check_change(caller: Caller, proposal: Proposal) -> None:
    """Refuse a change of many objects that its caller may not store."""
    for kind in dict.fromkeys(type(new) for new in proposal.writes.values()):
        if why := refusal(caller, "update", kind.api.plural):
            raise HttpError(403, f"cannot write {kind.api.plural}: {why}")
