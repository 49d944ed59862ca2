"""Cuts a list into pages, which all show the store as it was when the first was served.

A page's token holds only a version and a key, so any copy of the API can serve the next page
for as long as it remembers the changes since that version.
"""

import base64
from collections.abc import AsyncIterable
from contextlib import aclosing

import msgspec

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Request
from trueup.api.resources.scopes import Scope
from trueup.api.resources.selection import Selection
from trueup.api.resources.served import CachedObject
from trueup.core.runtime.pacing import paced
from trueup_schemas.base import Json


class Page(msgspec.Struct, frozen=True):
    objects: AsyncIterable[CachedObject]
    version: int
    more: Json
    """What the list's metadata says about the pages that follow, if any do."""


class _Place(msgspec.Struct, frozen=True):
    version: int
    after: str = ""


async def page(request: Request, scope: Scope, selection: Selection) -> Page:
    place, limit = _place(request), request.number("limit")
    if place.version > request.runtime.cache.seen:
        raise HttpError(410, f"resource version {place.version} is from another store")
    objects = request.shared.watch_cache[scope.kind].objects_at(place.version, after=place.after)
    keys = selection.candidates(objects, after=place.after)
    if not 0 < limit < len(keys):
        return Page(selection.scan(objects, keys), place.version, {})
    shown: list[CachedObject] = []
    async with aclosing(selection.scan(objects, keys)) as selected:
        async for served in selected:
            if len(shown) == limit:
                break
            shown.append(served)
        else:
            return Page(paced(shown), place.version, {})
    following = msgspec.json.encode(_Place(place.version, shown[-1].key))
    more: Json = {"continue": base64.urlsafe_b64encode(following).decode()}
    if not (request.query.get("labelSelector") or request.query.get("fieldSelector")):
        more["remainingItemCount"] = len(keys) - limit
    return Page(paced(shown), place.version, more)


def _place(request: Request) -> _Place:
    version = request.number("resourceVersion")
    if not (token := request.query.get("continue")):
        exact = request.query.get("resourceVersionMatch") == "Exact"
        return _Place(version if exact else request.runtime.cache.seen)
    if version:
        raise HttpError(400, "continue already names a version; leave out resourceVersion")
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token), type=_Place)
    except (ValueError, RecursionError):
        raise HttpError(400, "the continue token is not valid; start the list again") from None
