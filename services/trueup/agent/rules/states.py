"""The states that the agent can be in. `journal.py` has the transitions between them."""

from enum import StrEnum

from trueup_schemas.assignments import Failure, HealthCheck
from trueup_schemas.base import Struct
from trueup_schemas.disruption import Action
from trueup_schemas.targets import Target


class Step(StrEnum):
    DRAINING = "Draining"
    APPLYING = "Applying"
    REBOOTING = "Rebooting"
    VERIFYING = "Verifying"
    UNDOING = "Undoing"
    REBOOTING_BACK = "RebootingBack"
    SETTLING = "Settling"

    @property
    def is_rollback(self) -> bool:
        return self in (Step.UNDOING, Step.REBOOTING_BACK, Step.SETTLING)


class Work(Struct):
    """What the node must do, besides writing files, for a change to take effect."""

    actions: tuple[Action, ...] = ()
    """These are only of the types DaemonReload, Reload and Restart."""
    units: tuple[str, ...] = ()
    """The units that must be running afterwards."""
    awaited: tuple[str, ...] = ()
    """The units that the policy names and the host lacks, so that the change must add them."""
    drain: bool = False
    reboot: bool = False
    patch: bool = False
    """Whether to upgrade all packages first. Only that shows whether the host needs a reboot."""


class Upgrade(Struct):
    """A change of the agent's own version. `upgrades.py` has its transitions."""

    version: str
    former: str


class Idle(Struct):
    """The node has nothing to do."""


class Staged(Struct):
    """The target is fetched and checked, and the node waits for a grant."""

    target: Target
    reboots: bool


class StagingFailed(Struct):
    """The target cannot be staged. The host is untouched, and the node keeps trying."""

    failure: Failure


class Attempt(Struct):
    """The node is updating or rolling back. It needs no network to finish either."""

    step: Step
    target: Target
    terms: str
    """The `inputs_digest` of the assignment that was granted."""
    work: Work
    checks: tuple[HealthCheck, ...]
    repair: str
    traceparent: str
    first_boot: str
    """The ID of the boot in which the host was first changed."""
    last_boot: str = ""
    """The ID of the boot before a reboot. Any other ID shows that the reboot has happened."""
    restarts: int = 0
    cause: str = ""
    """The reason for the rollback."""
    failure: Failure | None = None
    """A staging failure from before a retried rollback, which is reported until that ends."""
    upgrade: Upgrade | None = None
    """If set, the attempt replaces the agent and leaves the rest of the target for later."""
    on_trial: bool = False
    """Whether the change gets one boot, and becomes the default only once it is verified."""
    deadline_seconds: int | None = None
    tries: int = 1
    """Which try this is at booting the target or, in a rollback, the last good one."""
    patched: bool = False


class RolledBack(Struct):
    """The host is on its last good target. The node does not try the same inputs again."""

    inputs: str
    failure: Failure


class RollbackFailed(Struct):
    """The host is on neither target. The node does not try the same inputs again."""

    inputs: str


State = Idle | Staged | StagingFailed | Attempt | RolledBack | RollbackFailed


class FailedRollback(Struct):
    """What the node remembers of a failed rollback, in every state, until an attempt ends well."""

    failure: Failure
    traceparent: str
    work: Work | None
    """This is None in the journal of an older agent, which did not keep it."""
    changed_image: bool
    """If true, the host may be running another image than the current target's."""
