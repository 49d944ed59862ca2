"""What keeps a node, a pool or a Machine waiting, as conditions, metrics and `explain` show it."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from trueup.render.rules.inputs import NoTargetReason
from trueup_schemas.assignments import FailureReason


class Reason(StrEnum):
    """Users match on these values, so they must not change."""

    # A node is out of service, degraded or not yet updated.
    NO_HEARTBEAT = "Silent"
    NOT_RETURNED = "NotReturned"
    NOT_READY = "NotReady"
    CORDONED = "Cordoned"
    JOINING = "Joining"
    UPDATING = "Updating"
    DRAINING = "Draining"
    DRAIN_BLOCKED = "DrainBlocked"
    ROLLING_BACK = "RollingBack"
    DUPLICATE_AGENT = "DuplicateAgent"
    GRANT_IGNORED = "GrantIgnored"
    MISSING_VALUE = "MissingValue"
    DRIFT = "Drift"
    HEALTH_CHECK_FAILING = "HealthCheckFailing"
    HEALTH_CHECK_FAILED = "HealthCheckFailed"
    PINNING = "Pinning"
    PIN_FAILED = "PinFailed"
    # A pool holds its nodes back.
    PAUSED = "Paused"
    HALTED = "Halted"
    REVERTED = "Reverted"
    OUTSIDE_WINDOW = "OutsideWindow"
    QUIET_PERIOD = "QuietPeriod"
    CANARY = "Canary"
    SOAKING = "Soaking"
    NO_CANARY = "NoCanary"
    BUDGET_IN_USE = "BudgetInUse"
    OTHER_ZONE = "OtherZone"
    ASKING_GATES = "AskingGates"
    GATE_CLOSED = "GateClosed"
    EARLIER_POOL = "EarlierPool"
    # A Machine cannot become ready, or cannot be terminated.
    LAUNCH_FAILED = "LaunchFailed"
    CONFIGURING = "Configuring"
    NODE_DELETED = "NodeDeleted"
    HOOK_PRESENT = "HookPresent"
    NO_BUDGET = "NoBudget"


@dataclass(frozen=True, slots=True)
class Blocker:
    reason: Reason | FailureReason | NoTargetReason
    message: str
    """A whole clause, except that `NodeState` leaves out the subject, as in `is cordoned`."""
    since: datetime | None = None
    node: str = ""
    """The name of the node that is the cause, if the message names one."""

    @property
    def routine(self) -> bool:
        """Whether this is ordinary progress, which ends without anyone's help."""
        return self.reason in (Reason.UPDATING, Reason.PINNING)

    def of(self, node: str) -> "Blocker":
        """This blocker with the node's name as the subject of its message."""
        return Blocker(self.reason, f"{node} {self.message}", self.since, node)


UPDATING = Blocker(Reason.UPDATING, "is updating")
