"""create, update, patch and delete.

A write is decided on the cache as it stands, because its compare-and-set notices a stale one. Only
an answer that no write backs (a refusal, a dry run, no change) has to wait for the store first.
"""

import asyncio
import secrets
import uuid
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from trueup.api import patches, projections, protobuf, scale
from trueup.api.exchange import JSON, Request, Response, as_json
from trueup.api.index import Index, Served
from trueup.api.limits import Limits
from trueup.api.rejections import Rejection, about, invalid, not_found
from trueup.api.scopes import Scope
from trueup.domain import admission
from trueup.domain.parsing import parse
from trueup.domain.refusal import Caution, Refused
from trueup.domain.steps import Delete, Put, Step
from trueup.domain.view import View
from trueup_schemas.base import Json, Problem
from trueup_schemas.columns import at
from trueup_schemas.configs import MachineConfig
from trueup_schemas.resource import Resource

_CHANGED = "the object has been modified; get it again, and make your change to that"


@dataclass(frozen=True, slots=True)
class _Edit:
    old: Resource | None
    new: Resource | None
    warnings: tuple[Problem, ...] = ()


class Writes:
    def __init__(self, index: Index, limits: Limits) -> None:
        self._index = index
        self._limits = limits
        # Writes to one object take turns, rather than race and retry.
        self._turns: weakref.WeakValueDictionary[tuple[type, str], asyncio.Lock]
        self._turns = weakref.WeakValueDictionary()

    async def create(self, request: Request, scope: Scope) -> Response:
        manifest = _manifest(request)
        prefix = at("metadata", "generateName")(manifest)
        if isinstance(prefix, str) and not at("metadata", "name")(manifest):
            manifest["metadata"]["name"] = prefix + secrets.token_hex(4)
        scope = replace_name(scope, str(at("metadata", "name")(manifest) or "")[:300])
        new, warnings = _parsed(scope, manifest)
        new, dropped = projections.withdrawn(new, {}, None)
        born = request.runtime.now().replace(microsecond=0)
        metadata = replace(new.metadata, uid=str(uuid.uuid4()), creation_timestamp=born)
        edit = _Edit(None, replace(new, metadata=metadata), (*warnings, *dropped))

        def decide(view: View) -> _Edit:
            if any(view.get(each, scope.key) for each in projections.sources(scope.kind)):
                raise about(scope.kind, scope.name, 409, "already exists", "AlreadyExists")
            return edit

        return await self._carry_out(request, scope, decide, _is_dry(request))

    async def update(self, request: Request, scope: Scope) -> Response:
        manifest = _manifest(request)
        return await self._edit(request, scope, lambda served: manifest)

    async def patch(self, request: Request, scope: Scope) -> Response:
        patches.check_type(request.media_type)
        patch = request.json()
        return await self._edit(
            request, scope, lambda served: patches.apply(request.media_type, served, patch)
        )

    async def delete(self, request: Request, scope: Scope) -> Response:
        options = {**request.query, **(_manifest(request) if request.body else {})}
        if options.get("propagationPolicy") == "Orphan" or options.get("orphanDependents") in (
            True,
            "true",
        ):
            raise Rejection(400, "trueup cannot orphan what an object made; leave out --cascade")

        def decide(view: View) -> _Edit:
            old = _existing(view, scope)
            _check_preconditions(view, scope, old, options.get("preconditions"))
            return _Edit(old, None)

        return await self._carry_out(
            request, scope, decide, _is_dry(request, options.get("dryRun"))
        )

    async def _edit(
        self, request: Request, scope: Scope, change: Callable[[Json], Json]
    ) -> Response:
        def decide(view: View) -> _Edit:
            old = _existing(view, scope)
            current = self._index[scope.kind].objects()[scope.key]
            served = current.manifest()
            if scope.subresource == "scale":
                patch = scale.as_patch(change(scale.of(served)))
                edited = patches.apply(patches.MERGE_PATCH, scope.in_version(served), patch)
            else:
                edited = change(scope.in_version(served))
            _check_preconditions(view, scope, old, edited.get("metadata"))
            new, warnings = _parsed(scope, edited)
            new, problems = projections.withdrawn(new, served, old)
            if at("metadata", "resourceVersion")(edited) not in (None, str(current.version)):
                # The client saw an earlier status, which is no edit of this one.
                problems = []
                if at("spec", "unschedulable")(edited) and not at("spec", "unschedulable")(served):
                    raise about(scope.kind, scope.name, 409, f"cannot be written: {_CHANGED}")
            elif request.method == "PATCH" and edited.get("status") != scope.in_version(served).get(
                "status"
            ):
                problems.append(Caution("status", "is dropped, as only trueup writes it"))
            if refusals := [each for each in problems if not isinstance(each, Caution)]:
                raise invalid(scope.kind, scope.name, refusals)
            return _Edit(old, new, (*warnings, *problems))

        return await self._carry_out(request, scope, decide, _is_dry(request))

    async def _carry_out(
        self, request: Request, scope: Scope, decide: Callable[[View], _Edit], dry_run: bool
    ) -> Response:
        runtime, edit = request.runtime, _Edit(None, None)

        def rule(view: View) -> Iterable[Step]:
            nonlocal edit
            edit = self._admitted(view, scope, decide(view))
            if dry_run:
                return ()
            return [Put(edit.new) if edit.new else Delete(scope.kind, scope.key)]

        async with self._turns.setdefault((scope.kind, scope.key), asyncio.Lock()):
            try:
                made = () if dry_run else await runtime.update(rule, writer=request.caller.name)
            except Rejection:
                made = ()
            if not made:
                await request.sync()
                made = await runtime.update(rule, writer=request.caller.name)
        if edit.new is None:
            return as_json(_deleted(scope, edit), warnings=edit.warnings)
        if made:
            manifest, version = projections.present(runtime.cache, edit.new), made[0].revision
        else:
            manifest, version = self._unwritten(runtime.cache, scope, edit.new)
        manifest["metadata"]["resourceVersion"] = str(version or "")
        answer = scale.of(manifest) if scope.subresource == "scale" else scope.in_version(manifest)
        return as_json(answer, 200 if edit.old else 201, edit.warnings)

    def _admitted(self, view: View, scope: Scope, edit: _Edit) -> _Edit:
        new = edit.new and admission.settled(edit.old, edit.new)
        try:
            warnings = admission.admit(view, edit.old, new, max_objects=self._limits.objects)
        except Refused as refusal:
            if new:
                raise invalid(scope.kind, scope.name, refusal.problems) from None
            raise about(scope.kind, scope.name, 403, f"cannot be deleted: {refusal}") from None
        return _Edit(edit.old, new, (*edit.warnings, *warnings))

    def _unwritten(self, view: View, scope: Scope, new: Resource) -> tuple[Json, int]:
        """With the status that there is now, so that `kubectl diff` shows only the edit."""
        manifest = projections.present(view, new)
        current: Served | None = self._index[scope.kind].objects().get(scope.key)
        if current and "status" in manifest:
            manifest["status"] = current.manifest().get("status")
        return manifest, current.version if current else 0


def replace_name(scope: Scope, name: str) -> Scope:
    return Scope(scope.kind, scope.version, scope.namespace, name)


def _manifest(request: Request) -> Json:
    if request.media_type == protobuf.MEDIA_TYPE:
        return protobuf.decode(request.body)
    if request.media_type != JSON:
        raise Rejection(415, f"trueup does not read {request.media_type[:100]}; send {JSON}")
    if not isinstance(manifest := request.json(), dict):
        raise Rejection(400, "the request must be a JSON object")
    return manifest


def _is_dry(request: Request, option: object = None) -> bool:
    value = option or request.query.get("dryRun")
    if value not in (None, "", "All", ["All"]):
        raise Rejection(400, "dryRun must be All")
    return bool(value)


def _parsed(scope: Scope, manifest: Json) -> tuple[Resource, tuple[Problem, ...]]:
    """The checked resource, which must be the one that the path names."""
    named = {"apiVersion": scope.api_version, "kind": scope.kind.__name__}
    manifest = named | manifest
    if isinstance(metadata := manifest.get("metadata"), dict):
        if scope.namespace:
            metadata = metadata | {"namespace": metadata.get("namespace") or scope.namespace}
            named["namespace"] = scope.namespace
        if isinstance(metadata.get("name"), str) and len(metadata["name"]) < 300:
            named["name"] = scope.name
        manifest["metadata"] = metadata
    for field, wanted in named.items():
        if (manifest if field in ("apiVersion", "kind") else manifest["metadata"])[field] != wanted:
            raise Rejection(400, f"the object's {field} is not {wanted}, which the path calls for")
    try:
        parsed = parse(manifest)
    except Refused as refusal:
        raise invalid(scope.kind, scope.name, refusal.problems) from None
    return parsed.resource, parsed.warnings


def _existing(view: View, scope: Scope) -> Resource:
    if old := view.get(scope.kind, scope.key):
        return old
    if scope.kind is MachineConfig and (why := admission.made_config(view, scope.key)):
        raise about(scope.kind, scope.name, 403, f"cannot be changed or deleted: it {why}")
    raise not_found(scope.kind, scope.name)


def _check_preconditions(view: View, scope: Scope, old: Resource, given: object) -> None:
    """A version is good until what users write has changed. A moving status does not spoil it."""
    if not isinstance(given, dict):
        return
    if given.get("uid") not in (None, "", old.metadata.uid):
        raise about(scope.kind, scope.name, 409, "has another uid, as it was made again")
    if (version := given.get("resourceVersion")) in (None, ""):
        return
    if not (
        isinstance(version, str) and version.isascii() and version.isdigit() and len(version) < 20
    ):
        raise Rejection(
            400, "metadata.resourceVersion must be a number in quotes, as it was served"
        )
    if int(version) < view.revision(scope.kind, scope.key):
        raise about(scope.kind, scope.name, 409, f"cannot be written: {_CHANGED}")


def _deleted(scope: Scope, edit: _Edit) -> Json:
    api = scope.kind.api
    uid = edit.old.metadata.uid if edit.old else ""
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Success",
        "details": {"name": scope.name, "group": api.group, "kind": api.plural, "uid": uid},
    }
