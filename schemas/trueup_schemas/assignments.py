"""What a node is told to do (its Assignment), and what it reports back (its Report)."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, field

from trueup_schemas.agent_builds import AgentBuildSpec
from trueup_schemas.base import Named, Struct, doc, unless_given
from trueup_schemas.disruption import DisruptionPolicy
from trueup_schemas.node_logs import LogQuery
from trueup_schemas.patching import PendingUpdates
from trueup_schemas.targets import Target


class PinnedSet(Struct):
    name: str
    uid: str
    generation: int
    images: tuple[str, ...]


class HealthCheck(Struct):
    """A check that a node must pass after an update. Give one of unit, http and command."""

    unit: Annotated[str, doc("A unit that must be active.")] = ""
    http: Annotated[str, doc("A URL that must answer a GET from the node with 2xx.")] = ""
    command: Annotated[tuple[str, ...], doc("A command that must exit with 0.")] = ()
    timeout_seconds: Annotated[int, doc("Seconds allowed for it to pass.", ge=1, le=3600)] = (
        unless_given(60)
    )


class BootFallback(Struct):
    """How a node tries a change that needs a reboot."""

    enabled: Annotated[
        bool, doc("Whether the node boots the change once as a trial, and can fall back.")
    ] = True
    deadline_seconds: Annotated[
        int | None, doc("The time that the boot has to reach the agent. If unset, the node picks.")
    ] = None


class Assignment(Named):
    """What one node should do.

    A node stages its target at once, and changes the host only if `granted`. A grant covers one
    attempt: a node that has reported Idle for a serial never disrupts under it again.
    """

    serial: Annotated[int, doc("A number that rises with every change to this assignment.")]
    pool: str = ""
    target: Annotated[Target | None, doc("If unset, the node keeps what it runs.")] = None
    granted: Annotated[bool, doc("Whether the node may change its host now.")] = False
    repair: Annotated[str, doc("A new value lets the node retry after a rollback.")] = ""
    repair_asked: Annotated[str, doc("The last repair annotation that was acted on.")] = ""
    repaired_at: Annotated[datetime | None, doc("When `repair` last changed.")] = None
    policy: Annotated[DisruptionPolicy, doc("Overrides the default policy.")] = DisruptionPolicy()
    checks: tuple[HealthCheck, ...] = ()
    boot_fallback: BootFallback = BootFallback()
    pins: tuple[PinnedSet, ...] = ()
    pull_secrets: Annotated[tuple[str, ...], doc("The keys of the image pull Secrets.")] = ()
    soaking: Annotated[bool, doc("Whether it is a canary, which keeps running its checks.")] = False
    overdue: Annotated[bool, doc("Whether the node is late in returning from an update.")] = False
    grant_ignored: Annotated[bool, doc("Whether the node failed to act on its grant.")] = False
    agent_build: Annotated[AgentBuildSpec | None, doc("The build of the target's agent.")] = None
    reverted_agent: Annotated[
        str,
        doc(
            "An agent version that was reverted. A node that runs it returns to its earlier agent."
        ),
    ] = ""
    needs: Annotated[tuple[str, ...], doc("The capabilities that these fields need.")] = ()
    reboot_from: Annotated[
        str, doc("A boot ID. The node must reboot if it is still in that boot.")
    ] = ""
    reboot_asked: Annotated[
        tuple[str, str], doc("The last reboot annotations seen, of the pool and of the Node.")
    ] = ("", "")

    def blobs(self) -> Iterable[str]:
        parts = self.agent_build.parts if self.agent_build else ()
        return (self.target.blob, *parts) if self.target else parts


class Delivery(Struct):
    """The gateway's answer to a report. It is never stored."""

    epoch: Annotated[str, doc("The store's unique ID, which changes if the store is replaced.")]
    assignment: Assignment | None = None
    traceparent: Annotated[str, doc("The parent span for traces of the node's work.")] = ""
    drained: Annotated[str, doc("The report's drain request, once that drain has finished.")] = ""
    registry_auth: Annotated[tuple[bytes, ...], doc("The pull secrets, as Docker configs.")] = ()
    log_queries: tuple[LogQuery, ...] = ()


class Phase(StrEnum):
    IDLE = "Idle"
    STAGING = "Staging"
    STAGED = "Staged"
    DRAINING = "Draining"
    APPLYING = "Applying"
    REBOOTING = "Rebooting"
    VERIFYING = "Verifying"
    ROLLING_BACK = "RollingBack"

    @property
    def disrupting(self) -> bool:
        return self not in (Phase.IDLE, Phase.STAGING, Phase.STAGED)


class FailureReason(StrEnum):
    STAGING_FAILED = "StagingFailed"
    """The host is untouched, and the node keeps trying."""
    UNSUPPORTED = "Unsupported"
    """The host is untouched, and cannot do what the target asks."""
    ROLLED_BACK = "RolledBack"
    """The host is back on its last good target."""
    ROLLBACK_FAILED = "RollbackFailed"
    """The host runs neither the old nor the new target, so it counts as out of service."""
    OLDER_STORE = "OlderStore"
    """The store is older than one that the node has seen, so the node keeps what it runs."""
    UPDATE_STALLED = "UpdateStalled"
    """An update or a rollback is stuck part of the way through, and the node keeps retrying."""


class Failure(Struct):
    reason: FailureReason
    message: str
    target: Target | None = None


class FailingCheck(Struct):
    """A health check that passed after an update, and has stopped passing during the soak."""

    message: str
    timed_out: Annotated[bool, doc("Whether it has failed for longer than timeoutSeconds.")] = False


class Drift(Struct):
    """A managed path that was changed on the host. The file's contents are never reported."""

    path: str
    difference: Annotated[str, doc("How the path differs, such as `content mismatch`.")]


class PinReport(Struct):
    name: str
    uid: str
    desired_generation: int
    current_generation: int = 0
    failed_generation: int = 0
    error: str = ""


class HostFacts(Struct):
    host: Literal["systemd", "sandbox"]
    boot_id: str = field(name="bootID")
    architecture: Annotated[str, doc("As Kubernetes names it, such as amd64 or arm64.")]
    os_image: str = ""
    kernel_version: str = ""
    agent_version: str = ""
    capabilities: Annotated[tuple[str, ...], doc("What the agent states that it can do.")] = ()
    boot_fallback_limit: Annotated[
        str, doc("Why its boot fallback covers only files, and not the boot loader, if so.")
    ] = ""


class Report(Named):
    """A node's own report of its state. It changes only when something on the node does."""

    serial: Annotated[int, doc("The serial of the newest assignment that this report reflects.")]
    phase: Phase
    since: Annotated[datetime, doc("When the phase began.")]
    facts: HostFacts
    current: Annotated[Target | None, doc("The last target applied and verified.")] = None
    previous: Annotated[Target | None, doc("The target that it ran before `current`.")] = None
    pending: Annotated[Target | None, doc("The target being staged or applied.")] = None
    reboots: Annotated[bool, doc("Whether the pending update needs a reboot.")] = False
    failure: Failure | None = None
    drift: tuple[Drift, ...] = ()
    forced: Annotated[bool, doc("Whether the force file exists, which requests a grant.")] = False
    drain: Annotated[str, doc("The name of the node's drain request, while it needs one.")] = ""
    pins: tuple[PinReport, ...] = ()
    rollback_cause: Annotated[str, doc("Why the node is rolling back, if it is.")] = ""
    failing_check: FailingCheck | None = None
    addresses: Annotated[
        tuple[Annotated[str, Meta(max_length=45)], ...], doc("Its IP addresses.", max_length=16)
    ] = ()
    updates: Annotated[PendingUpdates | None, doc("Unset if the host cannot tell.")] = None

    def blobs(self) -> Iterable[str]:
        return (self.current.blob,) if self.current else ()


class Presence(Named):
    """Whether a node's heartbeats arrive. It is written when that changes, not for each beat."""

    online: bool
    since: datetime
    duplicates: Annotated[
        tuple[str, ...], doc("The IDs of the agents, if several use the node's credential.")
    ] = ()
