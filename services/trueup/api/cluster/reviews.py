"""Tells callers who they are and what they may do, for `kubectl auth`, k9s and Argo CD."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trueup.api.cluster.kinds import FIXED
from trueup.api.http import permissions
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Caller
from trueup_schemas import catalog
from trueup_schemas.base import Json
from trueup_schemas.columns import at
from trueup_schemas.names import TRUEUP_GROUP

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
    status: Callable[[Caller, Json, AccessAt], Json]

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"

    def answer(self, caller: Caller, asked: Json, access_at: AccessAt) -> Json:
        spec = asked.get("spec") or {}
        if not isinstance(spec, dict):
            raise HttpError(400, f"the spec of a {self.kind} must be an object")
        head = {"kind": self.kind, "apiVersion": f"{self.group}/v1", "metadata": {}}
        return head | {"spec": spec, "status": self.status(caller, spec, access_at)}


def _identity(caller: Caller, spec: Json, access_at: AccessAt) -> Json:
    role = [_GROUPS[caller.access]] if caller.access in _GROUPS else []
    # An issuer's group must not pass for one of the roles.
    named = [group for group in caller.groups if not group.startswith(("trueup:", "system:"))]
    user: Json = {
        "username": caller.name,
        "groups": [*named, *role, "system:authenticated"],
    }
    if caller.pools:
        user["extra"] = {f"{TRUEUP_GROUP}/pools": sorted(caller.pools)}
    return {"userInfo": user}


def _access(caller: Caller, spec: Json, access_at: AccessAt) -> Json:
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
    return {"allowed": False, "reason": why} if why else {"allowed": True}


def _rules(caller: Caller, spec: Json, access_at: AccessAt) -> Json:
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
    return {"resourceRules": rules, "nonResourceRules": paths, "incomplete": False}


REVIEWS: Mapping[str, Review] = {
    f"/apis/{review.group}/v1/{review.plural}": review
    for review in (
        Review("authentication.k8s.io", "SelfSubjectReview", _identity),
        Review("authorization.k8s.io", "SelfSubjectAccessReview", _access),
        Review("authorization.k8s.io", "SelfSubjectRulesReview", _rules),
    )
}
"""By URL path."""
