"""Parses Kubernetes quantities, such as 500m, 8Gi and 129e6, and checks them and durations."""

import re
from collections.abc import Iterator
from decimal import Decimal

from trueup_schemas.base import Problem
from trueup_schemas.durations import NUMBER, seconds

EXPONENT = r"[eE][-+]?0{0,9}[0-9]{1,3}"

_SCALES = (
    {suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", ""], -3)}
    | {suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)}
    | {f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)}
)
_QUANTITY = re.compile(rf"([-+]?{NUMBER})(?:({EXPONENT})|({'|'.join(_SCALES)}))")


def amount(quantity: int | str) -> Decimal:
    """The number that a quantity stands for. Raises ValueError."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        raise ValueError("not a quantity")
    number, exponent, suffix = match.groups("")
    return Decimal(number + exponent) * _SCALES[suffix]


def quantity_problems(path: str, quantity: int | str, *, signed: bool = False) -> Iterator[Problem]:
    try:
        if amount(quantity) < 0 and not signed:
            yield Problem(path, "is negative", "give an amount such as 8Gi")
    except ValueError:
        yield Problem(path, "is not a quantity", "write one such as 500m, 50Mi or 8G")


def duration_problems(path: str, duration: str) -> Iterator[Problem]:
    if seconds(duration) is None:
        yield Problem(path, "is not a duration", "write it with a unit, as in 30s or 1h30m")
