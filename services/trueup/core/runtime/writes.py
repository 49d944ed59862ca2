"""A rule's steps once they are bound to the revisions that it saw, ready to be carried out."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from trueup.core.domain.steps import PutBlob
from trueup.core.objects import changed_fields, changes
from trueup.core.objects.field_paths import FieldPath
from trueup.core.runtime.cache import Change
from trueup.core.runtime.store import Entry
from trueup.core.versions import newer
from trueup_schemas.base import Record
from trueup_schemas.changes import ObjectVersions
from trueup_schemas.history import Attempt, Provenance, Version


class Write(msgspec.Struct, frozen=True):
    """A step, bound to the revision that its rule saw."""

    kind: type[Record]
    key: str
    record: Record | None
    replaces: int
    because: Change | None = None
    last: Change | None = None
    """The write that it replaces."""
    stored: bytes = b""
    """The data that it replaces, if that has parts from a newer release which must be kept."""
    mirrored: bool = False
    logged: bool = False
    """Whether it belongs in the history of changes."""

    @property
    def before(self) -> Record | None:
        return self.last.record if self.last else None

    @property
    def outcome(self) -> Literal["Created", "Updated", "Deleted"]:
        if self.record is None:
            return "Deleted"
        return "Updated" if self.replaces else "Created"

    @property
    def attributes(self) -> dict[str, str | int]:
        """The attributes of its span."""
        kind = self.kind.__name__
        return {"trueup.kind": kind, "trueup.key": self.key, "trueup.replaces": self.replaces}

    @property
    def data(self) -> bytes:
        return newer.encode_record(self.record, self.stored) if self.record else b""

    @property
    def replaced(self) -> Entry:
        """What the store holds now, but for a Secret's encryption."""
        if not (last := self.last):
            return Entry(self.kind.__name__, self.key, 0, b"", b"")
        data = last.stored or msgspec.json.encode(last.record)
        return Entry(self.kind.__name__, self.key, last.revision, data, last.origin)

    @property
    def versions(self) -> ObjectVersions:
        return changes.versions(self.before, self.record)

    def attempt(self, paths: Sequence[FieldPath], revision: int, by: Provenance) -> Attempt:
        """Its entry in the history of writes. A write that lost has revision 0."""
        return Attempt(
            kind=self.kind.__name__,
            key=self.key,
            outcome=self.outcome if revision else "Lost",
            replaced=self.replaces,
            revision=revision,
            provenance=by,
            fields=changed_fields.fields(paths),
            states=changed_fields.states(self.before, self.record),
            digests=changed_fields.value_digests(paths, self.record),
        )


class Decision(msgspec.Struct, frozen=True):
    steps: Sequence[Write | PutBlob]
    reads: tuple[Version, ...]
    as_of: int
    undoes: int = 0
    """The number of the change that it undoes, for the history of changes."""
    exclusive: bool = False
    """If set, it is always a transaction, and it conflicts with any other one since `as_of`."""
