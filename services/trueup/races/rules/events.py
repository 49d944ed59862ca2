"""Reports a race as an Event. The Event is named after the race, so only one replica creates it."""

from collections.abc import Iterator

from trueup.core.domain.events import announce
from trueup.core.domain.steps import Step
from trueup.core.domain.view import View
from trueup_schemas.core import Event
from trueup_schemas.resource import ObjectReference
from trueup_schemas.timelines import Race

NAME = "races"


def report(view: View, race: Race, subject: ObjectReference) -> Iterator[Step]:
    message = f"{race.consequence} The writes were {race.gap}."
    name = f"race.{race.id}"
    put = announce(subject, race.name, message, source=NAME, now=race.time, warning=True, name=name)
    if view.get(Event, put.record.key) is None:
        yield put
