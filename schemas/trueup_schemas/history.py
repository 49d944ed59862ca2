"""The history of writes: who wrote each record, and why. It never holds a record's contents."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, ClassVar, Literal

from trueup_schemas.base import Named, Struct, doc


class Version(Struct, array_like=True):
    """One revision of one record. Revision 0 means that the record was absent."""

    kind: str
    key: str
    revision: int


class Provenance(Struct):
    """Who made a write, and from what. It is sent in the NATS headers of that write."""

    writer: Annotated[str, doc("The service, the API user, or a cluster's field manager.")]
    time: datetime
    traceparent: Annotated[str, doc("The span of the write.")] = ""
    cause: Annotated[Version | None, doc("The write that led to this one.")] = None
    reads: Annotated[tuple[Version, ...], doc("The records that the writer read by key.")] = ()
    as_of: Annotated[int, doc("The store revision that the writer had seen.")] = 0
    mirrored_at: Annotated[
        datetime | None, doc("When trueup saw the write, if it was made in a cluster.")
    ] = None
    change: Annotated[str, doc("For a user's write, the digest of its change's contents.")] = ""


class Attempt(Struct):
    """One entry of the history: a write that succeeded, or one that lost its compare-and-set."""

    kind: str
    key: str
    outcome: Literal["Created", "Updated", "Deleted", "Lost"]
    replaced: Annotated[int, doc("The revision that the writer meant to replace.")]
    revision: Annotated[int, doc("The revision that the write created, or 0 if it lost.")]
    provenance: Provenance
    fields: Annotated[tuple[str, ...], doc("The paths that changed, for an API object.")] = ()
    states: Annotated[dict[str, str], doc("The flags and enumerated values changed.")] = {}
    digests: Annotated[
        tuple[str, ...], doc("For the Machine API's kinds, a short digest of each changed field.")
    ] = ()


class StoreInfo(Named):
    """The record that describes the store itself."""

    NAME: ClassVar[str] = "store"
    FORMAT: ClassVar[int] = 2
    """From format 2 on, Secrets are encrypted."""

    format: int
    epoch: Annotated[str, doc("The store's unique ID, which changes if the store is replaced.")]
    compacted: Annotated[int, doc("Deletions up to this revision may be forgotten.")] = 0


class Transaction(Named):
    """A record that exists while several others are written as one. Readers wait until it goes."""

    NAME: ClassVar[str] = "open"

    saved: Annotated[str, doc("The blob with the records as they were, to roll back to.")]

    def blobs(self) -> Iterable[str]:
        return (self.saved,)
