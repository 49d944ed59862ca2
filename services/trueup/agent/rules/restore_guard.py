"""Decides whether the store that answers is behind what the node has seen."""

from dataclasses import dataclass

from trueup.agent.rules.journal import Journal
from trueup_schemas.assignments import Assignment, Delivery, Failure, FailureReason

_REMEDY = "apply the configs that it has, or ask for a repair to make it follow this store"


@dataclass
class RestoreGuard:
    """Keeps an empty or restored store from undoing a node's config when nobody asked for that."""

    _refused: tuple[str, str] | None = None
    """The epoch that was refused, and the `repair` of its first assignment."""

    def check(self, journal: Journal, delivery: Delivery) -> Failure | None:
        """Return the reason why the node must not follow this delivery, if there is one."""
        assignment, current = delivery.assignment, journal.current
        if current is None or (assignment and assignment.target == current):
            return None
        if delivery.epoch == journal.epoch:
            if assignment is None or assignment.serial >= journal.serial:
                return None
            problem = "the store is older than what this node has seen"
        elif assignment and assignment.target and self._repair_asked(delivery.epoch, assignment):
            return None
        else:
            problem = "the store is empty, or was restored from a backup"
        message = f"{problem}, so the node keeps {current.config}; {_REMEDY}"
        target = assignment.target if assignment else None
        return Failure(reason=FailureReason.OLDER_STORE, message=message, target=target)

    def _repair_asked(self, epoch: str, assignment: Assignment) -> bool:
        """Whether someone has asked for a repair since the node first refused this store.

        A new target is not enough, as it may hold only some of the manifests that were lost.
        """
        if self._refused is None or self._refused[0] != epoch:
            self._refused = epoch, assignment.repair
        return assignment.repair != self._refused[1]
