"""Encodes objects for one request: in the version and the form that it asks for, and redacted."""

from collections.abc import AsyncGenerator, AsyncIterable

import msgspec

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import CHUNK_BYTES, Access, Request
from trueup.api.resources import redaction, tables
from trueup.api.resources.scopes import Scope
from trueup.api.resources.served import CachedObject
from trueup.api.rules.access.reach import BY_POOL, Reach
from trueup_schemas.base import Json

_FORMS = ("Table", tables.OUTLINE, f"{tables.OUTLINE}List")


class Presenter:
    def __init__(self, request: Request, scope: Scope) -> None:
        self._scope = scope
        self._request = request
        form = _form(request.headers.get("accept") or "*/*")
        self._table, self._outline = form == "Table", form.startswith(tables.OUTLINE)
        self.type: Json = (
            {"kind": tables.OUTLINE, "apiVersion": tables.META}
            if self._outline
            else {"kind": scope.kind.__name__, "apiVersion": scope.api_version}
        )
        """The kind and version in which each object is sent."""
        self._include = request.query.get("includeObject", "Metadata")

    async def one(self, served: CachedObject) -> bytes:
        if self._table:
            head = self._head({"resourceVersion": str(served.version)})
            return head + await self._row(served) + b"]}"
        return await self._encode(served)

    async def many(
        self, objects: AsyncIterable[CachedObject], version: int, more: Json
    ) -> AsyncGenerator[bytes, None]:
        yield self._head({"resourceVersion": str(version)} | more)
        encode, comma = self._row if self._table else self._encode, b""
        async for served in objects:
            yield comma + await encode(served)
            comma = b","
        yield b"]}"

    async def chunked(self, parts: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        """Join small parts and split large ones, so that no list is held in memory whole."""
        held = bytearray()
        async for part in parts:
            held += part
            del part  # It may be large, and a watch lives long.
            if len(held) > CHUNK_BYTES:
                with self._request.shared.answers.take(len(held)):
                    while held:
                        yield bytes(held[:CHUNK_BYTES])
                        del held[:CHUNK_BYTES]
        if held:
            yield bytes(held)

    async def _encode(self, served: CachedObject) -> bytes:
        redact = self._redacts(served)
        if self._outline:
            manifest = self._scope.in_version(self._visible(served.manifest(), redact))
            return msgspec.json.encode(tables.outline(manifest))
        if not (served.blob or redact or self._scope.converted):
            return served.data
        manifest = served.manifest()
        # A blob outlives its record for a while, so only a late watch event can find it gone.
        if served.blob and (spec := await self._request.shared.blob(served.blob)):
            manifest["spec"] = msgspec.json.decode(spec) if redact else msgspec.Raw(spec)
        return msgspec.json.encode(self._scope.in_version(self._visible(manifest, redact)))

    def _head(self, metadata: Json) -> bytes:
        """A list or a table up to its first item."""
        if self._table:
            return msgspec.json.encode(tables.head(self._scope.kind, metadata))[:-1] + b',"rows":['
        head = self.type | {"kind": f"{self.type['kind']}List", "metadata": metadata}
        return msgspec.json.encode(head)[:-1] + b',"items":['

    async def _row(self, served: CachedObject) -> bytes:
        manifest = self._visible(served.manifest(), self._redacts(served))
        cells = tables.cells(self._scope.kind, manifest, self._request.runtime.now())
        row: Json = {"cells": cells, "object": None}
        if self._include == "Object":
            row["object"] = msgspec.Raw(await self._encode(served))
        elif self._include != "None":
            row["object"] = tables.outline(manifest)
        return msgspec.json.encode(row)

    def _redacts(self, served: CachedObject) -> bool:
        caller, view, kind = self._request.caller, self._request.runtime.cache, self._scope.kind
        if not (caller.pools and kind in BY_POOL):
            return caller.access < Access.EDITOR
        # An earlier version of an editor's own object may have been another pool's.
        stored = view.get(kind, served.key)
        is_current = stored and served.written == view.revision(kind, served.key)
        return not (stored and is_current and Reach(view).is_within(stored, caller.pools))

    def _visible(self, manifest: Json, redact: bool) -> Json:
        access = self._request.caller.access
        return redaction.redacted(manifest, access) if redact else manifest


def _form(accept: str) -> str:
    """The kind that the client asks for in place of the objects themselves, if any."""
    for choice in accept.replace(" ", "").split(","):
        media_type, *parameters = choice.split(";")
        if media_type in ("application/json", "application/*", "*/*"):
            form = next((each[3:] for each in parameters if each.startswith("as=")), "")
            if not form or (form in _FORMS and "v=v1" in parameters):
                return form
    raise HttpError(406, f"trueup cannot answer in {accept[:200]}; accept application/json")
