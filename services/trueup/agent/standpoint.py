"""Whether the store that answers is one to follow, or is behind what the node has seen."""

from dataclasses import dataclass

from trueup.agent.journal import Journal
from trueup_schemas.assignments import Assignment, Delivery, Failure, FailureReason

_REMEDY = "to follow this store, change the pool's configs or ask for a repair of the node"


@dataclass
class Standpoint:
    """An empty or restored store would have the node undo its config, with nobody asking it to."""

    _refused: tuple[str, Assignment] | None = None
    """The first that a store of another epoch asked for. Any change to that is deliberate."""

    def objection(self, journal: Journal, delivery: Delivery) -> Failure | None:
        assignment, current = delivery.assignment, journal.current
        if current is None or (assignment and assignment.target == current):
            return None
        if delivery.epoch == journal.epoch:
            if assignment is None or assignment.serial >= journal.serial:
                return None
            problem = "the store is older than what this node has seen"
        elif assignment and assignment.target and self._is_deliberate(delivery.epoch, assignment):
            return None
        else:
            problem = "the store is empty, or was restored from a backup"
        message = f"{problem}, so the node keeps {current.config}; {_REMEDY}"
        target = assignment.target if assignment else None
        return Failure(reason=FailureReason.OLDER_STORE, message=message, target=target)

    def _is_deliberate(self, epoch: str, assignment: Assignment) -> bool:
        if self._refused is None or self._refused[0] != epoch:
            self._refused = epoch, assignment
        first = self._refused[1]
        return (assignment.target, assignment.repair) != (first.target, first.repair)
