"""Refuses a user's write to an object that is mirrored from a cluster, and says where to write.

`trueup plan` does not ask this, so that it can show what a change in the cluster would do.
"""

from msgspec.structs import replace

from trueup.core.objects.managed_fields.managers import with_entries
from trueup.core.objects.mirrored import origin_of
from trueup_schemas.base import Problem
from trueup_schemas.names import MIRRORED_FROM
from trueup_schemas.resource import Resource


def refusal(old: Resource | None, new: Resource | None) -> Problem | None:
    """The only write allowed is to remove the annotation, which makes the object trueup's own."""
    if old and (origin := origin_of(old)):
        if new and with_entries(new, ()) == with_entries(_released(old), ()):
            return None
        return Problem(
            "",
            f"is mirrored from the cluster at {origin.server}",
            f"change or delete it there, or if it is gone, remove its annotation {MIRRORED_FROM}",
        )
    if origin_of(new):
        message = f"has the annotation {MIRRORED_FROM}, which only the cluster service sets"
        return Problem("", message, "remove it")
    return None


def _released(resource: Resource) -> Resource:
    kept = {k: v for k, v in resource.metadata.annotations.items() if k != MIRRORED_FROM}
    return replace(resource, metadata=replace(resource.metadata, annotations=kept))
