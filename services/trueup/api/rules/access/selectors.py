"""Compares selectors by all that they could ever select, not by what is stored today."""

from collections.abc import Iterator

from trueup_schemas.resource import LabelSelector, Requirement


def terms(selector: LabelSelector | None) -> Iterator[Requirement]:
    if selector:
        for key, value in selector.match_labels.items():
            yield Requirement(key=key, operator="In", values=(value,))
        yield from selector.match_expressions


def within(narrow: LabelSelector | None, wide: LabelSelector | None) -> bool:
    """Whether `wide` is sure to select all that `narrow` does. An empty one selects nothing."""
    held, needed = [*terms(narrow)], [*terms(wide)]
    implied = (any(_implies(mine, term) for mine in held) for term in needed)
    return not held or (bool(needed) and all(implied))


def requiring(term: Requirement) -> LabelSelector:
    return LabelSelector(match_expressions=(term,))


def _implies(held: Requirement, needed: Requirement) -> bool:
    if held.key != needed.key:
        return False
    match held.operator, needed.operator:
        case "In", "In":
            return set(held.values) <= set(needed.values)
        case "In", "NotIn":
            return set(held.values).isdisjoint(needed.values)
        case "NotIn", "NotIn":
            return set(held.values) >= set(needed.values)
        case ("In" | "Exists", "Exists") | ("DoesNotExist", "DoesNotExist" | "NotIn"):
            return True
    return False
