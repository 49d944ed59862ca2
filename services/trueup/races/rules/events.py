"""Reports a race as an Event. The Event is named after the race, so only one replica creates it."""

from collections.abc import Iterator

from msgspec.structs import replace

from trueup.core.domain.events import announce
from trueup.core.domain.steps import Put, Step
from trueup.core.domain.view import View
from trueup_schemas.core import Event
from trueup_schemas.resource import ObjectReference
from trueup_schemas.timelines import Race

NAME = "races"


def report(view: View, race: Race, subject: ObjectReference) -> Iterator[Step]:
    message = f"{race.consequence} The writes were {race.gap}."
    event = announce(subject, race.name, message, source=NAME, now=race.time, warning=True).record
    assert isinstance(event, Event)
    event = replace(event, metadata=replace(event.metadata, name=f"race.{race.id}"))
    if view.get(Event, event.key) is None:
        yield Put(event)
