"""Patching: upgrading the packages of a pool's nodes, as a rollout."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated

from trueup_schemas import durations
from trueup_schemas.base import Problem, Struct, doc

_SHORTEST = timedelta(minutes=1)


class Patching(Struct):
    """Starts a patch run once in each interval, at a time when the pool's windows are open."""

    interval: Annotated[str, doc("The time between runs, such as 168h for once a week.")]

    @property
    def interval_time(self) -> timedelta:
        return durations.length(self.interval)

    def problems(self, path: str) -> Iterable[Problem]:
        if self.interval_time < _SHORTEST:
            message = f"{self.interval!r} is not a duration of a minute or more"
            yield Problem(f"{path}.interval", message, "write 24h or 168h")


class PendingUpdates(Struct):
    """What a patch run would do on a node, as far as its package lists show."""

    count: Annotated[int, doc("The number of packages that have a newer version.")] = 0
    packages: Annotated[
        tuple[str, ...], doc("The names of the first 20 of those packages.", max_length=20)
    ] = ()
    reboot_needed: Annotated[bool, doc("Whether an earlier upgrade waits for a reboot.")] = False
