"""Turns a server-side apply request into an `Edit`, which is then checked like any other."""

from collections.abc import Callable, Sequence

import anyio
from msgspec.structs import replace

from trueup.api.apply.updates import manager_name
from trueup.api.http.errors import HttpError, about, invalid
from trueup.api.http.exchange import Request
from trueup.api.resources import edits, projections
from trueup.api.resources.edits import Edit
from trueup.api.resources.scopes import Scope
from trueup.api.rules import apply as rules
from trueup.api.rules.admission.parsing import parse
from trueup.core.documents import formats
from trueup.core.documents.trees import Malformed
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import View
from trueup.core.objects.managed_fields import managers, sets
from trueup.core.objects.managed_fields.managers import Manager, Owners
from trueup.core.objects.stamping import stamp
from trueup_schemas.base import Json
from trueup_schemas.columns import at

MAX_CONFLICTS = 100
"""How many conflicts an error lists."""

_PRECONDITIONS = ("uid", "resourceVersion")


async def decision(request: Request, scope: Scope) -> Callable[[View], Edit]:
    """Read the request, and return the function that decides it against the store."""
    if not request.query.get("fieldManager"):
        why = "a server-side apply needs the parameter fieldManager; set it to your tool's name"
        raise HttpError(422, why)
    manager = Manager(manager_name(request), "Apply", scope.subresource)
    given = _checked(scope, await _body(request))
    stored_version = replace(scope, version=scope.kind.api.version)

    def decide(view: View) -> Edit:
        try:
            return _edit(request, view, stored_version, _as_stored(scope, given), manager)
        except Refused as refusal:
            raise invalid(scope.kind, scope.name, refusal.problems) from None
        except RecursionError:
            raise HttpError(400, "the manifest nests too deeply; flatten it") from None
        except sets.TooManyFields:
            why = f"has over {sets.MAX_FIELDS} fields to track; split it, or apply it client-side"
            raise about(scope.kind, scope.name, 413, why) from None

    return decide


def _edit(request: Request, view: View, scope: Scope, manifest: Json, manager: Manager) -> Edit:
    now, old, served = request.runtime.now(), None, {}
    if scope.subresource or any(view.get(it, scope.key) for it in projections.sources(scope.kind)):
        old = edits.existing(view, scope)
        served = edits.served(request, view, scope)
        served.pop("status", None)
    elif manifest["metadata"].get("uid"):
        raise about(scope.kind, scope.name, 409, "does not exist; leave out metadata.uid")
    applied = rules.apply(scope.kind, served, rules.owners_of(old, now), manifest, manager, now)
    if applied.conflicts and not request.flag("force"):
        raise _conflict(scope, applied.conflicts)
    metadata = manifest["metadata"].copy()
    for key in managers.ownable(manifest)["metadata"]:
        del metadata[key]
    edited = applied.body | {
        "metadata": metadata | applied.body["metadata"],
        "status": manifest.get("status") or None,
    }
    if old:
        return _with_owners(edits.update(view, scope, served, edited, manifest), applied.owners)
    return _with_owners(edits.create(scope, edited, strict=True), applied.owners)


def _with_owners(edit: Edit, owners: Owners) -> Edit:
    """An apply that would change only the times in managedFields changes nothing."""
    old, new = edit.old, edit.new
    assert new
    if old and stamp(old, new, None) == old:
        before = managers.read(old.metadata.managed_fields)
        if _fields(before) == _fields(owners):
            return replace(edit, new=old)
    return replace(edit, new=managers.with_owners(new, owners))


def _fields(owners: Owners) -> dict[Manager, sets.FieldSet]:
    return {who: share.fields for who, share in owners.items() if share.fields}


async def _body(request: Request) -> object:
    """The body is YAML, though most clients send JSON, which is far quicker to read."""
    try:
        return request.json()
    except HttpError as error:
        if error.code != 400:
            raise
    try:
        documents = await anyio.to_thread.run_sync(formats.read, request.body.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise HttpError(400, "the request is not UTF-8 text") from None
    except Malformed as error:
        why = f"line {error.line} of the request {error.message}; {error.remedy}"
        raise HttpError(400, why) from None
    found = [document.tree.data() for document in documents if document.tree.value is not None]
    return found[0] if len(found) == 1 else None


def _checked(scope: Scope, manifest: object) -> Json:
    if not isinstance(manifest, dict) or not isinstance(manifest.get("metadata", {}), dict):
        raise HttpError(400, "a server-side apply takes one manifest, with its metadata")
    expected = (scope.api_version, scope.kind.__name__)
    if scope.subresource == "scale":
        expected = ("autoscaling/v1", "Scale")
    if (manifest.get("apiVersion"), manifest.get("kind")) != expected:
        raise HttpError(400, "the manifest must give apiVersion {} and kind {}".format(*expected))
    if at("metadata", "managedFields")(manifest) is not None:
        raise HttpError(400, "metadata.managedFields must be nil; remove it from the manifest")
    metadata = manifest.setdefault("metadata", {})
    for field in ("labels", "annotations"):
        if isinstance(marks := metadata.get(field), dict):
            # As in Kubernetes, a label that is written with no value has the empty one.
            marks.update((key, "") for key, value in marks.items() if value is None)
    return manifest


def _as_stored(scope: Scope, manifest: Json) -> Json:
    """Owners are recorded for the stored API version alone, so any other form is converted."""
    metadata = {key: manifest["metadata"].get(key) for key in _PRECONDITIONS}
    if scope.subresource == "scale":
        replicas = at("spec", "replicas")(manifest)
        return {"metadata": metadata} | (
            {} if replicas is None else {"spec": {"replicas": replicas}}
        )
    if scope.converted:
        converted = parse(manifest).resource.manifest()
        return converted | {"metadata": converted["metadata"] | metadata}
    return manifest


def _conflict(scope: Scope, conflicts: Sequence[tuple[Manager, sets.Path]]) -> HttpError:
    """The error has Kubernetes' wording, because tools and their users search for it."""
    by_owner: dict[str, list[str]] = {}
    for who, path in conflicts[:MAX_CONFLICTS]:
        owner = f'"{who.name}"'
        owner += f' with subresource "{who.subresource}"' if who.subresource else ""
        owner += f" using {scope.api_version}" if who.operation == "Update" else ""
        by_owner.setdefault(owner, []).append(sets.describe(path))
    causes = [
        {"reason": "FieldManagerConflict", "message": f"conflict with {owner}", "field": field}
        for owner, fields in by_owner.items()
        for field in fields
    ]
    if len(conflicts) == 1:
        summary = f"1 conflict: {causes[0]['message']}: {causes[0]['field']}"
    else:
        summary = f"{len(conflicts)} conflicts: " + "\n".join(
            "\n- ".join([f"conflicts with {owner}:", *fields]) for owner, fields in by_owner.items()
        )
    return HttpError(409, f"Apply failed with {summary}", details={"causes": causes})
