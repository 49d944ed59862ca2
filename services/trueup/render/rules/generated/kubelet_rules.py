"""Finds values of the right type that would still stop a kubelet from starting.

The rules are those of its eviction manager and of its own check of a KubeletConfiguration.
"""

import re
from collections.abc import Iterator

from trueup.core.documents import fields
from trueup.render.rules.generated.quantities import (
    EXPONENT,
    amount,
    duration_problems,
    quantity_problems,
)
from trueup_schemas.base import Json, Problem
from trueup_schemas.durations import NUMBER, seconds

PATH = "spec.kubeletConfig"
SOFT, GRACE = "evictionSoft", "evictionSoftGracePeriod"

_RECLAIM = "evictionMinimumReclaim"
_SIGNALS = (
    "memory.available",
    "allocatableMemory.available",
    "pid.available",
    *(
        f"{disk}fs.{what}"
        for disk in ("node", "image", "container")
        for what in ("available", "inodesFree")
    ),
)
_PERCENTAGE = re.compile(rf"([-+]?{NUMBER}(?:{EXPONENT})?)%+")
_ORDERED: tuple[tuple[str, int | str, str, int | str], ...] = (
    ("imageGCLowThresholdPercent", 80, "imageGCHighThresholdPercent", 85),
    ("imageMinimumGCAge", "2m", "imageMaximumGCAge", "0s"),
    ("shutdownGracePeriodCriticalPods", "0s", "shutdownGracePeriod", "0s"),
)
"""Pairs of fields in which the first must stay below the second, each with its default."""


def value_problems(settings: Json) -> Iterator[Problem]:
    """Check each value by itself. Its type has already been checked."""
    for section in ("evictionHard", SOFT, GRACE, _RECLAIM):
        for signal, value in settings.get(section, {}).items():
            path = fields.child(f"{PATH}.{section}", signal)
            if signal not in _SIGNALS:
                yield Problem(path, "is not an eviction signal", fields.suggest(signal, _SIGNALS))
            elif section == GRACE:
                yield from duration_problems(path, value)
            else:
                yield from _threshold_problems(path, value, reclaim=section == _RECLAIM)
    for section in ("systemReserved", "kubeReserved"):
        for key, quantity in settings.get(section, {}).items():
            yield from quantity_problems(fields.child(f"{PATH}.{section}", key), quantity)
    yield from quantity_problems(
        f"{PATH}.containerLogMaxSize", settings.get("containerLogMaxSize", 0)
    )
    if not 0 < settings.get("memoryThrottlingFactor", 1) <= 1:
        yield Problem(
            f"{PATH}.memoryThrottlingFactor",
            "is out of range",
            "give a number above 0 and at most 1",
        )


def combination_problems(own: Json, merged: Json) -> Iterator[Problem]:
    """Check one source's settings against the rest of a pool's kubelet.conf.

    That file may start from a MachineConfig's, so `merged` may hold values of any type.
    """
    periods: Json = merged[GRACE] if isinstance(merged.get(GRACE), dict) else {}
    for signal in own.get(SOFT, {}):
        # The kubelet reads these two thresholds as "off".
        if signal not in periods and merged[SOFT][signal] not in ("0%", "100%"):
            remedy = f"add {signal} to {GRACE}"
            yield Problem(fields.child(f"{PATH}.{SOFT}", signal), "has no grace period", remedy)
    for low, low_default, high, high_default in _ORDERED:
        values = merged.get(low, low_default), merged.get(high, high_default)
        if (key := next(filter(own.__contains__, (low, high)), "")) and _is_reversed(low, *values):
            message = f"leaves {low} at {values[0]} and {high} at {values[1]}"
            yield Problem(f"{PATH}.{key}", message, f"make {low} the smaller of the two")
    pulls = merged.get("maxParallelImagePulls")
    if merged.get("serializeImagePulls") is True and isinstance(pulls, int) and pulls > 1:
        for key in sorted(own.keys() & {"serializeImagePulls", "maxParallelImagePulls"}):
            message = f"leaves serializeImagePulls true and maxParallelImagePulls at {pulls}"
            yield Problem(f"{PATH}.{key}", message, "set serializeImagePulls to false")


def _is_reversed(field: str, low: object, high: object) -> bool:
    if isinstance(low, int) and isinstance(high, int):
        return low >= high
    least, most = seconds(low), seconds(high)
    if least is None or most is None:
        return False
    # A maximum age of zero means no maximum, and the two shutdown periods may be equal.
    return 0 < most <= least if field == "imageMinimumGCAge" else least > most


def _threshold_problems(path: str, value: str, *, reclaim: bool) -> Iterator[Problem]:
    if percentage := _PERCENTAGE.fullmatch(value):
        if reclaim and float(percentage[1]) <= 0:
            yield Problem(path, "is not above 0%", "to reclaim nothing extra, write 0Mi")
        elif not (reclaim or 0 <= float(percentage[1]) <= 100):
            yield Problem(path, "is not between 0% and 100%", "give a share such as 10%")
    elif value.endswith("%"):
        yield Problem(path, "is not a percentage", "write one such as 10% or 2.5%")
    elif malformed := list(quantity_problems(path, value)):
        yield from malformed
    elif not (reclaim or amount(value)):
        yield Problem(path, "is zero", "to turn the signal off, write 0%")
