"""Hides what a read-only token may not see. It goes by field name, so it covers new kinds too."""

import re
from typing import Any

from trueup.api.http.exchange import Access
from trueup_schemas.base import Json
from trueup_schemas.names import LAST_APPLIED

HIDDEN = "(hidden)"

_FIELDS = frozenset(
    {
        "append",
        "certificateAuthorities",
        "clevis",
        "content",
        "contents",
        "httpHeaders",
        "keyFile",
        "passwordHash",
        "proxy",
        "text",
        "url",
        "userData",
    }
)


def redacted(manifest: Json, access: Access) -> Json:
    """A copy with every string hidden in a field that may hold a file or a credential."""
    metadata = dict(manifest["metadata"])
    if LAST_APPLIED in metadata.get("annotations", ()):
        # `kubectl apply` and `kubectl diff` give up unless it is JSON.
        copy = "{}" if access >= Access.PLANNER else HIDDEN
        metadata["annotations"] = metadata["annotations"] | {LAST_APPLIED: copy}
    shown: Json = _hide(manifest | {"metadata": None}, within=False)
    return shown | {"metadata": metadata}


def without_output(message: str) -> str:
    """Hide the step, and the step's output, that a failed build's message quotes."""
    quote = re.search(r"(STEP [\d/]+:)|\n", message)
    return f"{message[: quote.start()]}{quote[1] or ''} {HIDDEN}" if quote else message


def _hide(value: Any, *, within: bool, field: str = "") -> Any:
    if isinstance(value, dict):
        return {
            key: _hide(item, within=within or key in _FIELDS, field=key)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_hide(item, within=within) for item in value]
    if within and isinstance(value, str):
        return HIDDEN
    return without_output(value) if field == "message" and isinstance(value, str) else value
