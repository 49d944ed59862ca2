"""Turns a kind's transitions into the events that one watcher is sent.

A watch can be cut after any event, and go on from that event's version at any copy of the API.
So an event's version never runs ahead of a change that is still to be sent. Where that takes a
lower version than the object's own, the event gets the lower one. It is still good as a
precondition, because it is never below the revision of the object's own record.
"""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from trueup.api.http.errors import HttpError
from trueup.api.resources.selection import Selection
from trueup.api.resources.served import CachedObject, Transition
from trueup.core.runtime.pacing import paced

Event = tuple[bytes, CachedObject]


class _Pending(msgspec.Struct, frozen=True):
    type: bytes
    served: CachedObject
    version: int
    due: int
    """The highest version that the client may be given before it has this event."""
    known: int = 0
    """The version that the client may have for the object already."""


def present(objects: Iterable[CachedObject]) -> Iterator[Event]:
    """The events that bring a client from nothing to these objects."""
    return _in_order(
        [_Pending(b"ADDED", served, served.version, served.written - 1) for served in objects]
    )


async def changes(
    transitions: Sequence[Transition], selection: Selection, position: int, *, resuming: bool
) -> Iterator[Event]:
    """`resuming` says that the client may have come from a copy that saw other states."""
    pending = []
    async for change in paced(transitions):
        before, after, since = change.before, change.after, max(change.since, position)
        was = selection.selects(before)
        if after and selection.selects(after):
            if resuming or not change.unchanged():
                # Any copy will send an object again if its own record is newer than the client.
                due = max(since, after.written - 1)
                known = max(position, before.version) if before else 0
                kind = b"MODIFIED" if was else b"ADDED"
                pending.append(_Pending(kind, after, change.revision, due, known))
        elif before and was:
            pending.append(_Pending(b"DELETED", before, change.revision, since))
        elif resuming and selection.may_have_selected(change):
            raise HttpError(410, f"some changes after resource version {position} are not known")
    return _in_order(pending)


def _in_order(pending: list[_Pending]) -> Iterator[Event]:
    pending.sort(key=lambda event: (event.due, event.type != b"DELETED", event.served.written))
    again: dict[str, _Pending] = {}
    version = 0
    for place, event in enumerate(pending, 1):
        version = min(event.version, pending[place].due) if place < len(pending) else event.version
        yield event.type, event.served.at(version)
        again.pop(event.served.key, None)
        # An informer ignores an event whose version it already has, so it is sent again below.
        if version <= event.known:
            again[event.served.key] = event
    for event in again.values():
        version = max(version, event.version)
        yield b"MODIFIED", event.served.at(version)
