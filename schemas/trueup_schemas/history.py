"""Where each write came from. None of it holds a record's contents."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from trueup_schemas.base import Named, Struct, doc


class Version(Struct, array_like=True):
    """One revision of one record. Revision 0 means that the record was absent."""

    kind: str
    key: str
    revision: int


class Provenance(Struct):
    """It travels in the headers of the write that it describes."""

    writer: Annotated[str, doc("The service, or the API's user.")]
    time: datetime
    traceparent: Annotated[str, doc("The span of the write.")] = ""
    cause: Annotated[Version | None, doc("The write that led to this one.")] = None
    reads: Annotated[tuple[Version, ...], doc("The records that the writer asked for by key.")] = ()
    as_of: Annotated[int, doc("The store revision that the writer had seen.")] = 0


class Attempt(Struct):
    """One line of history: a write, or a write that lost its compare-and-set."""

    kind: str
    key: str
    outcome: Literal["Created", "Updated", "Deleted", "Lost"]
    replaced: Annotated[int, doc("The revision that the writer meant to replace.")]
    revision: Annotated[int, doc("The revision made; 0 if the write lost.")]
    provenance: Provenance
    fields: Annotated[tuple[str, ...], doc("The paths changed, if it is an API object.")] = ()
    states: Annotated[dict[str, str], doc("The flags and enumerated values changed.")] = {}


class StoreInfo(Named):
    """The store's own record."""

    NAME: ClassVar[str] = "store"
    FORMAT: ClassVar[int] = 1

    format: int
    epoch: Annotated[str, doc("Tells this store from any other.")]
    compacted: Annotated[int, doc("Deletions up to this revision may be forgotten.")] = 0
