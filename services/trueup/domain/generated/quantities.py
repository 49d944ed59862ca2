"""Kubernetes quantities, such as 500m and 8Gi."""

import re
from collections.abc import Iterator
from decimal import Decimal

from trueup_schemas.base import Problem

_SCALES = (
    {"": Decimal(1), "m": Decimal("0.001")}
    | {suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)}
    | {f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)}
)
_QUANTITY = re.compile(rf"([-+]?[0-9]{{1,19}}(?:\.[0-9]{{1,9}})?)({'|'.join(_SCALES)})")


def amount(quantity: int | str) -> Decimal:
    """Raises ValueError."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        raise ValueError("not a quantity")
    return Decimal(match[1]) * _SCALES[match[2]]


def quantity_problems(path: str, quantity: int | str, *, signed: bool = False) -> Iterator[Problem]:
    try:
        if amount(quantity) < 0 and not signed:
            yield Problem(path, "is negative", "give an amount such as 8Gi")
    except ValueError:
        yield Problem(path, "is not a quantity", "write it as 500m, 50Mi or 8G are written")
