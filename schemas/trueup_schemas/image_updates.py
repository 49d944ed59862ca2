"""The part of a RolloutPolicy that makes a pool follow the tag of its OS image."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated

from trueup_schemas import durations
from trueup_schemas.base import Problem, Struct, doc

_SHORTEST_INTERVAL = timedelta(seconds=1)


class ImageUpdates(Struct):
    """How a pool takes the new images that are pushed to the tag in its osImageURL."""

    interval: Annotated[str, doc("How often to ask the registry, such as 1h.")]
    delay: Annotated[
        str | None, doc("How long a new image must have had the tag before it is taken.")
    ] = None

    @property
    def interval_time(self) -> timedelta:
        return durations.length(self.interval)

    @property
    def delay_time(self) -> timedelta:
        return durations.length(self.delay)

    def problems(self, path: str) -> Iterable[Problem]:
        if malformed := list(durations.problems(f"{path}.interval", self.interval)):
            yield from malformed
        elif self.interval_time < _SHORTEST_INTERVAL:
            yield Problem(f"{path}.interval", "is too short", "give at least 1s")
        yield from durations.problems(f"{path}.delay", self.delay)
