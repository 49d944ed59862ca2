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
    shown: Json = _hide(manifest | {"metadata": None}, within=False)
    return shown | {"metadata": metadata}


def _hide(value: Any, *, within: bool, field: str = "") -> Any:
    if isinstance(value, dict):
        return {
            key: _hide(each, within=within or key in _FIELDS, field=key)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_hide(each, within=within) for each in value]
    if within and isinstance(value, str):
        return HIDDEN
    # After its first line, the message of a failed build quotes what the build printed.
    if field == "message" and isinstance(value, str) and "\n" in value:
        return value.partition("\n")[0] + f" {HIDDEN}"
    return value
