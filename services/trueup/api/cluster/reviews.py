"""Tells callers who they are and what they may do, for `kubectl auth`, k9s and Argo CD."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trueup.api.cluster.kinds import FIXED
from trueup.api.http import permissions
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Request
from trueup.api.rules.access import pool_limits
from trueup.api.rules.access.reach import BY_POOL, Reach
from trueup.core.domain.wording import listed
from trueup_schemas import catalog
from trueup_schemas.base import Json
from trueup_schemas.columns import at
from trueup_schemas.core import Secret
from trueup_schemas.names import POOLS
from trueup_schemas.resource import resource_key

AccessAt = Callable[[str, str], Access]
"""Gives the access that a method needs at a path that is not a resource's."""

_VERBS = (*permissions.READS, *permissions.WRITES)
_GROUPS = {
    Access.READER: "trueup:readers",
    Access.PLANNER: "trueup:planners",
    Access.POOL_EDITOR: "trueup:editors",
    Access.EDITOR: "trueup:editors",
    Access.ADMIN: "trueup:admins",
}


@dataclass(frozen=True)
class Review:
    """A kind that can only be created. The answer is its `status`, and nothing is stored."""

    group: str
    kind: str
    status: Callable[[Request, Json, AccessAt], Json]

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"

    def answer(self, request: Request, asked: Json, access_at: AccessAt) -> Json:
        spec = asked.get("spec") or {}
        if not isinstance(spec, dict):
            raise HttpError(400, f"the spec of a {self.kind} must be an object")
        head = {"kind": self.kind, "apiVersion": f"{self.group}/v1", "metadata": {}}
        return head | {"spec": spec, "status": self.status(request, spec, access_at)}


def _identity(request: Request, spec: Json, access_at: AccessAt) -> Json:
    caller = request.caller
    role = [_GROUPS[caller.access]] if caller.access in _GROUPS else []
    # An issuer's group must not pass for one of the roles.
    named = [group for group in caller.groups if not group.startswith(("trueup:", "system:"))]
    user: Json = {
        "username": caller.name,
        "groups": [*named, *role, "system:authenticated"],
    }
    if caller.pools:
        user["extra"] = {POOLS: sorted(caller.pools)}
    return {"userInfo": user}


def _access(request: Request, spec: Json, access_at: AccessAt) -> Json:
    caller = request.caller
    asked = [name for name in ("resourceAttributes", "nonResourceAttributes") if name in spec]
    if len(asked) != 1:
        raise HttpError(422, "give either spec.resourceAttributes or spec.nonResourceAttributes")
    if not isinstance(spec[asked[0]], dict):
        raise HttpError(400, f"spec.{asked[0]} must be an object")

    def attribute(name: str) -> str:
        return str(at(asked[0], name)(spec) or "")

    if asked == ["nonResourceAttributes"]:
        why = permissions.lacks(caller, access_at(attribute("verb").upper(), attribute("path")))
    elif attribute("resource") in (review.plural for review in REVIEWS.values()):
        why = ""
    else:
        why = permissions.refusal(caller, attribute("verb"), attribute("resource"))
        why = why or _not_own(request, *map(attribute, ("verb", "resource", "namespace", "name")))
    return {"allowed": False, "reason": why} if why else {"allowed": True}


def _not_own(request: Request, verb: str, plural: str, namespace: str, name: str) -> str:
    """Why a limited editor may not do this to one stored object."""
    kind = next((kind for kind in BY_POOL if kind.api.plural == plural), None)
    if not (kind and request.caller.pools) or (verb in permissions.READS and kind is not Secret):
        return ""
    view = request.runtime.cache
    stored = view.get(kind, resource_key(namespace * kind.api.namespaced, name))
    return pool_limits.foreign(Reach(view), stored, request.caller.pools) if stored else ""


def _rules(request: Request, spec: Json, access_at: AccessAt) -> Json:
    caller = request.caller
    if caller.access is Access.ADMIN:
        rules = [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}]
        paths = [{"verbs": ["*"], "nonResourceURLs": ["*"]}]
    else:
        rules = [
            {"verbs": verbs, "apiGroups": [api.group], "resources": [api.plural]}
            for api in (kind.api for kind in (*catalog.kinds().values(), *FIXED))
            if (verbs := [it for it in _VERBS if not permissions.refusal(caller, it, api.plural)])
        ]
        paths = [{"verbs": ["get"], "nonResourceURLs": ["/api*", "/openapi/*", "/version"]}]
    pools = listed(sorted(caller.pools))
    limit = {"evaluationError": f"writes and Secrets are limited to {pools}"} if pools else {}
    return {
        "resourceRules": rules,
        "nonResourceRules": paths,
        "incomplete": bool(caller.pools),
    } | limit


REVIEWS: Mapping[str, Review] = {
    f"/apis/{review.group}/v1/{review.plural}": review
    for review in (
        Review("authentication.k8s.io", "SelfSubjectReview", _identity),
        Review("authorization.k8s.io", "SelfSubjectAccessReview", _access),
        Review("authorization.k8s.io", "SelfSubjectRulesReview", _rules),
    )
}
"""By URL path."""
