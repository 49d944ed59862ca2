"""What a read-only token may not see. Going by field name, it covers kinds that are yet to come."""

from typing import Any

from trueup_schemas.base import Json

HIDDEN = "(hidden)"

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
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
        "userData",
    }
)


def redacted(manifest: Json) -> Json:
    """A copy with every string hidden in a field that may hold a file or a credential."""
    metadata = dict(manifest["metadata"])
    if _LAST_APPLIED in metadata.get("annotations", ()):
        metadata["annotations"] = metadata["annotations"] | {_LAST_APPLIED: HIDDEN}
    return {
        key: metadata if key == "metadata" else _hide(value, within=False)
        for key, value in manifest.items()
    }


def _hide(value: Any, *, within: bool) -> Any:
    if isinstance(value, dict):
        return {key: _hide(each, within=within or key in _FIELDS) for key, each in value.items()}
    if isinstance(value, list):
        return [_hide(each, within=within) for each in value]
    return HIDDEN if within and isinstance(value, str) else value
