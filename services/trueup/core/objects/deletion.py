"""What is stored when an API object is deleted, whether by a user or by a service.

An object with finalizers stays, with a deletion timestamp, until the last of them is removed.
Such an object is terminating, and rules go on reading it like any other. The exceptions are few,
and each asks `is_terminating`: a Node and a join token lose their access at once, and a Machine
is retired at once.
"""

from datetime import datetime
from typing import TypeGuard

from msgspec.structs import replace

from trueup.core.domain import builtin
from trueup.core.domain.steps import Propagation
from trueup.core.objects.stamping import stamp
from trueup_schemas.base import Record
from trueup_schemas.resource import Resource

FOREGROUND = "foregroundDeletion"
ORPHAN = "orphan"
_FINALIZERS = {"Background": (), "Foreground": (FOREGROUND,), "Orphan": (ORPHAN,)}


def is_terminating(record: Record | None) -> bool:
    return isinstance(record, Resource) and record.metadata.deletion_timestamp is not None


def is_finalized(record: Record | None) -> TypeGuard[Resource]:
    """Whether the object was deleted, and no finalizer holds it any longer."""
    return (
        isinstance(record, Resource) and is_terminating(record) and not record.metadata.finalizers
    )


def waits_for(resource: Resource, finalizer: str) -> bool:
    return is_terminating(resource) and finalizer in resource.metadata.finalizers


def marked(old: Resource, propagation: Propagation | None, now: datetime) -> Resource:
    """The object with its deletion timestamp, and with the finalizer for the propagation policy."""
    finalizers = old.metadata.finalizers
    if propagation:
        wanted = _FINALIZERS[propagation]
        kept = (name for name in finalizers if name in wanted or name not in (FOREGROUND, ORPHAN))
        finalizers = tuple(dict.fromkeys((*kept, *wanted)))
    metadata = replace(
        old.metadata,
        finalizers=finalizers,
        deletion_timestamp=now.replace(microsecond=0),
    )
    return stamp(old, replace(old, metadata=metadata), now)


def after_delete(
    old: Record | None, propagation: Propagation | None, now: datetime
) -> Record | None:
    """What is stored once the deletion of `old` is requested, or None if it is removed."""
    return after_put(marked(old, propagation, now), now) if isinstance(old, Resource) else None


def after_put(new: Record, now: datetime | None) -> Record | None:
    """What is stored for a stamped record. Removing the last finalizer completes a deletion."""
    if not is_finalized(new):
        return new
    successor = builtin.successor(type(new), new.key)
    return successor and stamp(None, successor, now)
