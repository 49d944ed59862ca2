"""The subjects that a service may publish on, which follow from the kinds that it writes.

A request to purge a stream, to delete a message or to change a stream cannot be limited to some
kinds, so only the service that keeps the store may make one. No stream allows rollup headers.
"""

from collections.abc import Iterable, Iterator

from trueup_schemas.assignments import Report
from trueup_schemas.base import Record
from trueup_schemas.history import StoreInfo, Transaction

_READING = (
    "$JS.API.STREAM.INFO.*",
    "$JS.API.STREAM.MSG.GET.*",
    "$JS.API.CONSUMER.CREATE.*",
    "$JS.API.CONSUMER.MSG.NEXT.*.*",
    "$JS.API.CONSUMER.DELETE.*.*",
)
_GOES_WITH: dict[type[Record], tuple[str, ...]] = {
    Report: ("arrival.>",),
    Transaction: ("$JS.API.STREAM.PURGE.TRUEUP_BLOBS",),
    StoreInfo: tuple(f"$JS.API.STREAM.{verb}.*" for verb in ("CREATE", "UPDATE", "PURGE")),
}


def subjects(writes: Iterable[type[Record]], *, for_users: bool) -> list[str]:
    changes = ("change.>", "contents.>") if for_users else ()
    return sorted({*_READING, *changes, *(it for kind in writes for it in _to_write(kind))})


def _to_write(kind: type[Record]) -> Iterator[str]:
    yield f"state.{kind.__name__}.*"
    yield f"history.{kind.__name__}.*"
    yield from _GOES_WITH.get(kind, ())
    if kind.blobs is not Record.blobs:
        yield "blob.>"
