"""Checks the writes that start a deletion, and those to an object that is terminating."""

from collections.abc import Iterator

from trueup.core.objects.deletion import ORPHAN, is_finalized, is_terminating
from trueup.render.rules.generated.configs import Source
from trueup_schemas.base import Problem
from trueup_schemas.machines import Machine, MachineSet
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.resource import Resource

_Maker = MachineSet | Machine | MachineOSConfig | Source
"""What trueup makes from one of these is always deleted with it, and cannot be orphaned."""


def deletes(old: Resource | None, new: Resource | None) -> bool:
    """Whether a write asks for a deletion, or completes one."""
    return new is None or is_finalized(new) or (is_terminating(new) and not is_terminating(old))


def problems(new: Resource) -> Iterator[Problem]:
    if is_terminating(new) and ORPHAN in new.metadata.finalizers and isinstance(new, _Maker):
        yield Problem("", "cannot orphan what trueup made from it", "leave out --cascade")


def edit_problems(old: Resource, new: Resource) -> Iterator[Problem]:
    """A deletion may still change its propagation policy, but an edit may add no finalizer."""
    if is_terminating(old) and set(new.metadata.finalizers) - set(old.metadata.finalizers):
        message = "cannot gain an entry, as the object is being deleted"
        yield Problem("metadata.finalizers", message, "only remove them")
