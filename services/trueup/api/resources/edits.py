"""Turns a write request into an `Edit`: the stored object, and the one that should replace it."""

import re
from datetime import datetime

import msgspec

from trueup.api.http.errors import HttpError, about, invalid, not_found
from trueup.api.http.exchange import Access, Request
from trueup.api.resources import projections
from trueup.api.resources.scopes import Scope
from trueup.api.rules.admission import checks, mirrors, terminating
from trueup.api.rules.admission.parsing import parse
from trueup.core.domain.refusal import AdmissionWarning, Refused
from trueup.core.domain.steps import Propagation
from trueup.core.domain.view import View
from trueup.core.objects import deletion
from trueup.core.objects.stamping import stamp
from trueup_schemas.base import Json, Problem
from trueup_schemas.columns import at
from trueup_schemas.configs import MachineConfig
from trueup_schemas.resource import Resource

_VERSION = at("metadata", "resourceVersion")
_CORDON = at("spec", "unschedulable")
_OTHER_UID = "has a different metadata.uid on this server; get it again, or leave the uid out"


class Edit(msgspec.Struct, frozen=True):
    old: Resource | None
    new: Resource | None
    warnings: tuple[Problem, ...] = ()
    propagation: Propagation | None = None
    """For a deletion, which has no `new`, what becomes of the object's dependents."""


def existing(view: View, scope: Scope) -> Resource:
    if old := view.get(scope.kind, scope.key):
        return old
    if scope.kind is MachineConfig and (why := checks.made_config(view, scope.key)):
        raise about(scope.kind, scope.name, 403, f"cannot be changed or deleted: it {why}")
    raise not_found(scope.kind, scope.name)


def served(request: Request, view: View, scope: Scope) -> Json:
    """The stored object as a client is served it, which is what that client's edit applies to."""
    old = existing(view, scope)
    cached = request.shared.watch_cache[scope.kind].objects()[scope.key]
    if request.caller.access is not Access.PLANNER:
        return cached.manifest()
    manifest = projections.present(view, old)  # A planner's view has no private contents.
    manifest["metadata"]["resourceVersion"] = str(cached.version)
    return manifest


def create(scope: Scope, manifest: Json, *, strict: bool) -> Edit:
    new, warnings = _parsed(scope, manifest, strict)
    new, dropped = projections.without_derived(new, {}, None)
    return Edit(None, new, (*warnings, *dropped))


def update(
    view: View,
    scope: Scope,
    served: Json,
    edited: Json,
    patch: object = None,
    *,
    strict: bool = True,
) -> Edit:
    """`edited` is what the client made of the served object, by `patch` if it sent one."""
    old = existing(view, scope)
    check_preconditions(view, scope, old, edited.get("metadata"))
    new, warnings = _parsed(scope, edited, strict, old)
    cordons = isinstance(patch, dict) and _CORDON(patch) is True
    new, problems = projections.without_derived(new, served, old, cordons=cordons)
    if _VERSION(edited) not in (None, "", _VERSION(served)):
        # The client saw an older version, so derived fields may differ without being edits.
        # A difference in the cordon might be an edit, so it is a conflict.
        if bool(_CORDON(edited)) != bool(_CORDON(served)):
            raise _changed_since(scope)
        problems = []
    elif patch is not None and edited.get("status") != scope.in_version(served).get("status"):
        problems.append(
            AdmissionWarning("status", "is dropped, as only trueup writes it", "remove it")
        )
    if refusals := [problem for problem in problems if not isinstance(problem, AdmissionWarning)]:
        raise invalid(scope.kind, scope.name, refusals)
    return Edit(old, new, (*warnings, *problems))


def admitted(view: View, scope: Scope, edit: Edit, max_objects: int, now: datetime) -> Edit:
    sources = projections.sources(scope.kind)
    if not edit.old and any(view.get(kind, scope.key) for kind in sources):
        raise about(scope.kind, scope.name, 409, "already exists", "AlreadyExists")
    new = edit.new and stamp(edit.old, edit.new, now)
    if mirrored := mirrors.refusal(edit.old, new):
        raise about(scope.kind, scope.name, 403, str(mirrored))
    if edit.old and new and (problems := [*terminating.edit_problems(edit.old, new)]):
        raise invalid(scope.kind, scope.name, problems)
    after = new or (edit.old and deletion.marked(edit.old, edit.propagation, now))
    try:
        warnings = checks.admit(view, edit.old, after, max_objects=max_objects)
    except Refused as refusal:
        if not terminating.deletes(edit.old, new):
            raise invalid(scope.kind, scope.name, refusal.problems) from None
        why = "\n".join(
            str(problem) if problem.path else f"it {problem}" for problem in refusal.problems
        )
        raise about(scope.kind, scope.name, 403, f"cannot be deleted: {why}") from None
    return Edit(edit.old, new, (*edit.warnings, *warnings), edit.propagation)


def _parsed(
    scope: Scope, manifest: Json, strict: bool, stored: Resource | None = None
) -> tuple[Resource, tuple[Problem, ...]]:
    """Parse and check a manifest, which must be of the object that the URL names."""
    manifest = _matched(manifest, apiVersion=scope.api_version, kind=scope.kind.__name__)
    if isinstance(metadata := manifest.get("metadata"), dict):
        manifest["metadata"] = _matched(metadata, name=scope.name, namespace=scope.namespace)
    try:
        parsed = parse(manifest, strict=strict, stored=stored)
    except Refused as refusal:
        raise invalid(scope.kind, scope.name, refusal.problems) from None
    return parsed.resource, parsed.warnings


def _matched(given: Json, **from_path: str) -> Json:
    wanted = {field: value for field, value in from_path.items() if value}
    for field, value in wanted.items():
        if given.get(field) not in (None, "", value):
            raise HttpError(400, f"the object's {field} is not {value}, which the path calls for")
    return given | wanted


def check_preconditions(view: View, scope: Scope, old: Resource, given: object) -> None:
    """A resourceVersion stays valid until the stored object changes. Status does not count."""
    if not isinstance(given, dict):
        return
    if given.get("uid") not in (None, "", old.metadata.uid):
        raise about(scope.kind, scope.name, 409, _OTHER_UID)
    if (version := given.get("resourceVersion")) in (None, ""):
        return
    if not (isinstance(version, str) and re.fullmatch(r"[0-9]{1,19}", version)):
        raise HttpError(400, "metadata.resourceVersion must be a number in quotes, as served")
    if int(version) < view.revision(scope.kind, scope.key):
        raise _changed_since(scope)


def _changed_since(scope: Scope) -> HttpError:
    what = "cannot be written: the object has been modified; get it again, and change that"
    return about(scope.kind, scope.name, 409, what)
