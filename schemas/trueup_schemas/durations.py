"""Durations as Go and Kubernetes write them, such as 90s, 1.5h and 1h30m."""

import re
from collections.abc import Iterable, Mapping
from datetime import timedelta

from trueup_schemas.base import Problem

NUMBER = r"(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
UNITS = {"h": 3600, "m": 60, "s": 1}
"""The length of each unit, in seconds."""
GO_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3} | UNITS
LONGEST = timedelta(days=3650)
"""The longest duration that a RolloutPolicy may give."""


def seconds(text: object, units: Mapping[str, float] = GO_UNITS) -> float | None:
    """The length of a duration in these units. Anything else, or a negative one, gives None."""
    part = rf"({NUMBER})({'|'.join(units)})"
    if not (isinstance(text, str) and re.fullmatch(rf"\+?(0|({part})+)", text)):
        return None
    return sum(float(number) * units[unit] for number, unit in re.findall(part, text))


def length(text: str | None) -> timedelta:
    """The length of a RolloutPolicy's duration, up to `LONGEST`. It is zero if that is unset."""
    return timedelta(seconds=min(seconds(text, UNITS) or 0, LONGEST.total_seconds()))


def problems(path: str, text: str | None) -> Iterable[Problem]:
    """Check a RolloutPolicy's duration, which may be unset."""
    if text is None:
        return
    if (given := seconds(text, UNITS)) is None:
        yield Problem(path, f"{text!r} is not a duration", "write 90s or 1h30m")
    elif given > LONGEST.total_seconds():
        yield Problem(path, f"{text!r} is over ten years", "give a shorter time")
