"""The verbs delete and deletecollection. `core/objects/deletion.py` says what a deletion stores."""

from collections.abc import Iterator
from typing import get_args

from msgspec.structs import replace

from trueup.api.http import permissions
from trueup.api.http.errors import HttpError, invalid
from trueup.api.http.exchange import Request, Response
from trueup.api.resources import edits, writes
from trueup.api.resources.edits import Edit
from trueup.api.resources.presenter import Presenter
from trueup.api.resources.scopes import Scope
from trueup.api.resources.selection import Selection
from trueup.api.resources.served import CachedObject
from trueup.api.rules.changes.proposal import Proposal
from trueup.core.domain.steps import Delete, Propagation
from trueup.core.domain.view import Draft, View
from trueup.core.runtime.pacing import paced
from trueup_schemas.base import Json, Problem


async def delete(request: Request, scope: Scope) -> Response:
    options = _options(request)
    return await writes.answer(
        request, scope, lambda view: _edit(view, scope, options), options.get("dryRun")
    )


async def delete_collection(request: Request, scope: Scope) -> Response:
    """Delete every selected object, or none if one is refused. Derived objects are passed over."""
    options, runtime = _options(request), request.runtime
    dry_run = writes.is_dry_run(request, scope, options.get("dryRun"))
    presenter, selection = Presenter(request, scope), Selection.of(scope, request.query)
    deleted: dict[str, CachedObject] = {}

    def rule(view: View) -> Iterator[Delete]:
        remaining, limit = Draft(view), request.shared.limits.objects
        selected = selection.among(request.shared.watch_cache[scope.kind].objects())
        if request.caller.pools:
            proposal = Proposal(view, runtime.now())
            for stored in filter(None, (view.get(scope.kind, each.key) for each in selected)):
                proposal.delete(stored)
            permissions.check_change(request.caller, proposal)
        deleted.clear()
        for served in selected:
            if not (old := view.get(scope.kind, served.key)):
                continue
            one = replace(scope, name=old.metadata.name)
            edit = edits.admitted(remaining, one, _edit(view, one, options), limit, runtime.now())
            remaining.delete(scope.kind, served.key)
            deleted[served.key] = served
            if not dry_run:
                yield Delete(scope.kind, served.key, propagation=edit.propagation)

    if request.caller.pools:
        await writes.commit_within_pools(request, rule)
    else:
        await runtime.sync()
        await runtime.update(rule, writer=request.caller.name)
    listed = presenter.many(paced(deleted.values()), runtime.cache.seen, {})
    return Response(presenter.chunked(listed))


def _options(request: Request) -> Json:
    return {**request.query, **(writes.manifest_in(request) if request.body else {})}


def _edit(view: View, scope: Scope, options: Json) -> Edit:
    propagation = _propagation(scope, options)
    if not isinstance(preconditions := options.get("preconditions"), dict | None):
        raise HttpError(400, "preconditions must be an object, with a uid or a resourceVersion")
    old = edits.existing(view, scope)
    edits.check_preconditions(view, scope, old, preconditions)
    return Edit(old, None, propagation=propagation)


def _propagation(scope: Scope, options: Json) -> Propagation | None:
    policy: Propagation | None = options.get("propagationPolicy")
    orphans = options.get("orphanDependents")
    if policy is not None and orphans is not None:
        problem = Problem("propagationPolicy", "is given with orphanDependents", "leave one out")
        raise invalid(scope.kind, scope.name, [problem])
    if policy not in (None, *get_args(Propagation)):
        remedy = f"use one of {', '.join(get_args(Propagation))}"
        raise invalid(scope.kind, scope.name, [Problem("propagationPolicy", "is unknown", remedy)])
    if orphans is None:
        return policy
    if str(orphans).lower() not in ("true", "false"):
        raise HttpError(400, "orphanDependents must be true or false")
    return "Orphan" if str(orphans).lower() == "true" else "Background"
