"""Conditions whose transition time moves only when their status does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from trueup_schemas.resource import Condition

_STATUS: dict[bool | None, Literal["True", "False", "Unknown"]] = {
    True: "True",
    False: "False",
    None: "Unknown",
}


def find(conditions: Iterable[Condition], kind: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == kind), None)


def is_true(conditions: Iterable[Condition], kind: str) -> bool:
    return any((condition.type, condition.status) == (kind, "True") for condition in conditions)


@dataclass(frozen=True)
class Conditions:
    """Makes conditions, keeping the transition time of any whose status is as it was `before`."""

    before: Sequence[Condition]
    now: datetime

    def make(self, kind: str, holds: bool | None, reason: str = "", message: str = "") -> Condition:
        status = _STATUS[holds]
        since = next(
            (c.last_transition_time for c in self.before if (c.type, c.status) == (kind, status)),
            self.now.replace(microsecond=0),
        )
        return Condition(
            type=kind, status=status, last_transition_time=since, reason=reason, message=message
        )
