"""The verbs create, update and patch, and how any write to one object is committed and answered.

A write is decided from the cache without waiting, because its compare-and-set fails if the cache
was stale. A response that no write confirms (an error, a dry run, no change) waits for the store.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from trueup.api.apply import requests, updates
from trueup.api.http import permissions
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import JSON, Access, Request, Response, as_json
from trueup.api.resources import edits, patches, projections, protobuf, redaction, scale
from trueup.api.resources.edits import Edit
from trueup.api.resources.scopes import Scope
from trueup.api.rules import dependents
from trueup.api.rules.access import pool_limits, private
from trueup.api.rules.access.reach import Reach
from trueup.api.rules.changes.proposal import Proposal
from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import Draft, View
from trueup.core.objects import deletion
from trueup.core.runtime.cache import Change
from trueup_schemas.base import Json
from trueup_schemas.columns import at
from trueup_schemas.resource import Resource


async def create(request: Request, scope: Scope) -> Response:
    manifest = manifest_in(request)
    name, prefix = (at("metadata", key)(manifest) for key in ("name", "generateName"))
    if not name and isinstance(prefix, str):
        name = prefix + secrets.token_hex(4)
    scope = replace(scope, name=name if isinstance(name, str) else "")
    edit = edits.create(scope, manifest, strict=_is_strict(request))
    edit = updates.recorded(request, scope, edit, manifest)
    return await answer(request, scope, lambda view: edit)


async def update(request: Request, scope: Scope) -> Response:
    manifest = manifest_in(request)
    return await _update(request, scope, lambda served: manifest)


async def patch(request: Request, scope: Scope) -> Response:
    if (media_type := request.media_type) == patches.APPLY_PATCH:
        return await answer(request, scope, await requests.decision(request, scope))
    patches.check_type(media_type)
    if media_type == patches.JSON_PATCH and request.caller.access is Access.PLANNER:
        raise HttpError(403, "a JSON patch can copy what a planner may not see; send a merge patch")
    if "force" in request.query:
        raise HttpError(422, "force is only for a server-side apply; leave it out")
    patch = request.json()
    return await _update(
        request, scope, lambda served: patches.apply(media_type, served, patch), patch
    )


async def _update(
    request: Request, scope: Scope, change: Callable[[Json], Json], patch: object = None
) -> Response:
    def decide(view: View) -> Edit:
        served = edits.served(request, view, scope)
        if scope.subresource == "scale":
            scaling = scale.as_patch(change(scale.of(served)))
            edited = patches.apply(patches.MERGE_PATCH, scope.in_version(served), scaling)
            edit = edits.update(view, scope, served, edited)
        else:
            edited = change(scope.in_version(served))
            edit = edits.update(view, scope, served, edited, patch, strict=_is_strict(request))
        return updates.recorded(request, scope, edit, edited)

    return await answer(request, scope, decide)


async def answer(
    request: Request, scope: Scope, decide: Callable[[View], Edit], dry_run: object = None
) -> Response:
    edit, changes = await _commit(
        request, scope, decide, dry_run=is_dry_run(request, scope, dry_run)
    )
    # kubectl prints a warning without saying which manifest it is about.
    warnings = [f"{scope.kind.__name__}/{scope.name}: {warning}" for warning in edit.warnings]
    if not (shown := edit.new or _terminating(request, edit, changes)):
        return as_json(_deleted(scope, edit), warnings=warnings)
    manifest = projections.present(request.runtime.cache, shown)
    if changes:
        manifest["metadata"]["resourceVersion"] = str(changes[-1].revision)
    elif current := request.shared.watch_cache[scope.kind].objects().get(scope.key):
        # Include the current status, so that `kubectl diff` shows only the edit.
        manifest["metadata"]["resourceVersion"] = str(current.version)
        manifest |= {key: value for key, value in current.manifest().items() if key == "status"}
    if request.caller.access is Access.PLANNER:
        manifest = redaction.redacted(manifest, Access.PLANNER)
    body = scale.of(manifest) if scope.subresource == "scale" else scope.in_version(manifest)
    return as_json(body, 200 if edit.old else 201, warnings)


def is_dry_run(request: Request, scope: Scope, option: object = None) -> bool:
    """Whether the request is a dry run. Every write calls this first.

    It also refuses a real write by a caller who may only make dry runs.
    """
    option = option or request.query.get("dryRun")
    if option not in (None, "All", ["All"]):
        raise HttpError(400, "dryRun must be All")
    plural = scope.kind.api.plural
    if why := permissions.refusal(request.caller, "update", plural, dry_run=bool(option)):
        raise HttpError(403, why)
    return bool(option)


def _terminating(request: Request, edit: Edit, changes: Sequence[Change]) -> Resource | None:
    """What a deletion leaves of an object that finalizers hold."""
    now = request.runtime.now()
    left = changes[-1].record if changes else deletion.after_delete(edit.old, edit.propagation, now)
    return left if isinstance(left, Resource) and deletion.is_terminating(left) else None


async def _commit(
    request: Request, scope: Scope, decide: Callable[[View], Edit], *, dry_run: bool
) -> tuple[Edit, Sequence[Change]]:
    edit, writer, runtime = Edit(None, None), request.caller.name, request.runtime

    def rule(view: View) -> Iterable[Step]:
        nonlocal edit
        if request.caller.access is Access.PLANNER and (old := view.get(scope.kind, scope.key)):
            view = Draft(view, [private.blinded(old)])
        edit = _within_pools(request, view, scope, decide) if request.caller.pools else decide(view)
        edit = edits.admitted(view, scope, edit, request.shared.limits.objects, runtime.now())
        if dry_run:
            return
        if edit.new:
            yield from dependents.note_owners(view, edit.new)
            yield Put(edit.new, has_owners=True)
        else:
            yield Delete(scope.kind, scope.key, propagation=edit.propagation)

    if request.caller.pools:
        changes = await commit_within_pools(request, rule)
        return edit, changes
    async with request.shared.write_locks.setdefault((scope.kind, scope.key), asyncio.Lock()):
        with contextlib.suppress(HttpError):
            if not dry_run and (changes := await runtime.update(rule, writer=writer)):
                return edit, changes
        await runtime.sync()
        changes = await runtime.update(rule, writer=writer)
        return edit, changes


def _within_pools(
    request: Request, view: View, scope: Scope, decide: Callable[[View], Edit]
) -> Edit:
    caller, proposal = request.caller, Proposal(view, request.runtime.now())
    permissions.check_own(caller, Reach(view), view.get(scope.kind, scope.key))
    edit = decide(view)
    if edit.new:
        proposal.put(new := pool_limits.claimed(edit.old, edit.new, caller.pools))
        edit = replace(edit, new=new)
    elif edit.old:
        proposal.delete(edit.old)
    permissions.check_change(caller, proposal)
    return edit


async def commit_within_pools(
    request: Request, rule: Callable[[View], Iterable[Step]]
) -> Sequence[Change]:
    """Store a limited editor's write, which is judged by objects that it does not itself write.

    Two such writes could each be allowed and together affect another pool, so each is `exclusive`.
    An unlimited user's write may come in between, and counts as having come after this one.
    """
    async with request.shared.one_change:
        await request.runtime.sync()
        return await request.runtime.update(rule, writer=request.caller.name, exclusive=True)


def manifest_in(request: Request) -> Json:
    if request.media_type == protobuf.MEDIA_TYPE:
        return protobuf.decode(request.body)
    if request.media_type != JSON:
        raise HttpError(415, f"trueup does not read {request.media_type[:100]}; send {JSON}")
    if not isinstance(manifest := request.json(), dict):
        raise HttpError(400, "the request must be a JSON object")
    return manifest


def _is_strict(request: Request) -> bool:
    """Whether an unknown field is refused, as it is unless the client asks otherwise."""
    validation = request.query.get("fieldValidation") or "Strict"
    if validation not in ("Strict", "Warn", "Ignore"):
        raise HttpError(400, "fieldValidation must be Strict, Warn or Ignore")
    return validation == "Strict"


def _deleted(scope: Scope, edit: Edit) -> Json:
    api, uid = scope.kind.api, edit.old.metadata.uid if edit.old else ""
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Success",
        "details": {"name": scope.name, "group": api.group, "kind": api.plural, "uid": uid},
    }
