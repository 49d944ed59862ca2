"""The part of a RolloutPolicy that makes a pool follow the tag of its OS image."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated

from trueup_schemas import durations
from trueup_schemas.base import Problem, Struct, doc

_SHORTEST_INTERVAL = timedelta(seconds=1)
_LONGEST = timedelta(days=3650)


class ImageUpdates(Struct):
    """How a pool takes the new images that are pushed to the tag in its osImageURL."""

    interval: Annotated[str, doc("How often to ask the registry, such as 1h.")]
    delay: Annotated[
        str | None, doc("How long a new image must have had the tag before it is taken.")
    ] = None

    @property
    def interval_time(self) -> timedelta:
        return _duration(self.interval)

    @property
    def delay_time(self) -> timedelta:
        return _duration(self.delay or "0s")

    def problems(self, path: str) -> Iterable[Problem]:
        fields = (
            ("interval", self.interval),
            ("delay", "0s" if self.delay is None else self.delay),
        )
        for name, text in fields:
            seconds = durations.seconds(text, durations.UNITS)
            if seconds is None or seconds > _LONGEST.total_seconds():
                yield Problem(f"{path}.{name}", f"{text!r} is not a duration", "write 90s or 1h30m")
            elif name == "interval" and self.interval_time < _SHORTEST_INTERVAL:
                yield Problem(f"{path}.interval", "is too short", "give at least 1s")


def _duration(text: str) -> timedelta:
    return timedelta(seconds=durations.seconds(text, durations.UNITS) or 0)
