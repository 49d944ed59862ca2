"""What a rule may ask for. A rule yields steps, and the runtime carries them out.

Steps land in the order given, except that adjacent steps of one kind run concurrently. Each write
is a compare-and-set against what the rule saw, and one that fails stops all that follow it. A step
that would change nothing is skipped, so a rule simply yields the state that it wants.
The runtime sets the uid, generation, creation time and managedFields of an API object; see
`core/objects/stamping.py`.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from trueup_schemas.base import Record

Address = tuple[type[Record], str]

Propagation = Literal["Background", "Foreground", "Orphan"]
"""What becomes of a deleted object's dependents. `api/rules/dependents.py` acts on it."""


@dataclass(frozen=True, slots=True)
class Put:
    record: Record
    because: Address | None = None
    """The record in whose trace this write belongs, if not the one that woke the rule."""
    recreate: bool = False
    """Store a new object with a new uid, even if one of this name exists."""
    has_owners: bool = False
    """Store its managedFields as they are, because the API has worked them out for its client."""
    mirrored: bool = False
    """It is a copy of a cluster's object, so history credits the managers in its managedFields."""


@dataclass(frozen=True, slots=True)
class Delete:
    """Delete a record. An API object with finalizers is only marked; see `deletion`."""

    kind: type[Record]
    key: str
    decided_at: int = 0
    """If given, a deletion is written even for an absent record, unless one followed this revision.

    A creation that was decided earlier, and is still on its way, then loses to the deletion.
    """
    propagation: Propagation | None = None


@dataclass(frozen=True, slots=True)
class PutBlob:
    """Yield this before the record that refers to it, and only then: it is always carried out."""

    data: bytes


@dataclass(frozen=True, slots=True)
class Wake:
    """Run the rule again at this time, even if nothing changes."""

    at: datetime


Step = Put | Delete | PutBlob | Wake
