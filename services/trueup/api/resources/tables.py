"""The Tables that `kubectl get` prints."""

from datetime import datetime

from trueup_schemas.base import Json
from trueup_schemas.columns import Column, at
from trueup_schemas.resource import Resource

META = "meta.k8s.io/v1"
OUTLINE = "PartialObjectMetadata"
"""The kind of an object that is sent with only its metadata."""
_NAME = Column("Name", at("metadata", "name"))
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "y": 365 * 86400}
_AGES = (
    (2 * 60, "s"),
    (10 * 60, "ms"),
    (3 * 3600, "m"),
    (8 * 3600, "hm"),
    (2 * 86400, "h"),
    (8 * 86400, "dh"),
    (2 * 365 * 86400, "d"),
    (8 * 365 * 86400, "yd"),
)
"""Up to each age, the units that Kubernetes shows it in."""


def head(kind: type[Resource], metadata: Json) -> Json:
    """A table without its rows."""
    return {
        "kind": "Table",
        "apiVersion": META,
        "metadata": metadata,
        "columnDefinitions": [
            {
                "name": column.name,
                "type": column.type,
                "format": "name" if column is _NAME else "",
                "description": "",
                # An Event's name is of no interest, so only `-o wide` shows it.
                "priority": int(column.wide or (column is _NAME and kind.__name__ == "Event")),
            }
            for column in (_NAME, *kind.api.columns)
        ],
    }


def cells(kind: type[Resource], manifest: Json, now: datetime) -> list[object]:
    found = ((column.type, column.cell(manifest)) for column in (_NAME, *kind.api.columns))
    return [
        age((now - datetime.fromisoformat(value)).total_seconds())
        if shape == "date" and value
        else value
        for shape, value in found
    ]


def outline(manifest: Json) -> Json:
    return {"kind": OUTLINE, "apiVersion": META, "metadata": manifest["metadata"]}


def age(seconds: float) -> str:
    left = max(0, int(seconds))
    parts: list[str] = []
    for unit in next((units for limit, units in _AGES if left < limit), "y"):
        count, left = divmod(left, _SECONDS[unit])
        if count or not parts:
            parts.append(f"{count}{unit}")
    return "".join(parts)
