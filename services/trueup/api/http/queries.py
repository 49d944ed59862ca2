"""The query parameters that the routes for timelines, races and changes share."""

from datetime import datetime, timedelta

from trueup.api.http import permissions
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Request
from trueup_schemas import catalog
from trueup_schemas.core import Secret

LARGEST = {"limit": 10_000, "sinceSeconds": 10**9}


def about(request: Request) -> tuple[str, str] | None:
    """The kind and key of the object that the request is limited to, if any."""
    kind, key = request.query.get("kind", ""), request.query.get("key", "")
    if (kind or key) and not (kind in catalog.kinds() and key):
        raise HttpError(400, "give a kind, such as MachineSet, with a key: NAME or NAMESPACE/NAME")
    if kind == Secret.__name__ and (
        why := permissions.refusal(request.caller, "list", Secret.api.plural)
    ):
        raise HttpError(403, why)
    return (kind, key) if kind else None


def since(request: Request) -> datetime | None:
    seconds = positive(request, "sinceSeconds")
    return request.runtime.now() - timedelta(seconds=seconds) if seconds else None


def positive(request: Request, name: str) -> int:
    """A positive query parameter, or 0 if it is not given."""
    text = request.query.get(name)
    if text is None:
        return 0
    if not (text.isdecimal() and len(text) <= 10 and 0 < int(text) <= LARGEST[name]):
        raise HttpError(400, f"{name} must be a whole number from 1 to {LARGEST[name]}")
    return int(text)
