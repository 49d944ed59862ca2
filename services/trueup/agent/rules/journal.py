"""The transitions between the agent's states, which are named for what happened.

    Idle -> Staged -> Attempt: [Draining] -> Applying -> [Rebooting] -> Verifying -> Idle
    if the host did not boot the change, which a power cut could explain: Applying, once more
    if a step fails:  Attempt: Undoing -> [RebootingBack] -> Settling -> RolledBack
    if one of those fails too: RollbackFailed

Each state is on disk before the agent acts on it or reports it. `steps.py` does the I/O.
"""

from datetime import datetime
from typing import Self

from msgspec.structs import replace

from trueup.agent.rules.fallback import Fallback
from trueup.agent.rules.states import (
    Attempt,
    FailedRollback,
    Idle,
    RollbackFailed,
    RolledBack,
    Staged,
    StagingFailed,
    State,
    Step,
    Work,
)
from trueup.core.domain.digests import of_values
from trueup_schemas.assignments import Assignment, Failure, FailureReason, HealthCheck, Phase
from trueup_schemas.base import Struct
from trueup_schemas.targets import Target

MAX_RESTARTS = 5
"""How often the agent may restart in one step. A change that keeps killing it has failed."""
MAX_TRIES = 2
"""How often a host is rebooted into a target, unless the first boot shows that it cannot work."""
_NOT_UNDONE = "; the upgrade of its packages was not undone"
_THEN = "; then the rollback failed: "


class Journal(Struct):
    since: datetime
    """When the phase began."""
    state: State = Idle()
    epoch: str = ""
    serial: int = 0
    """The newest assignment answered. A granted one is answered only by its attempt's outcome."""
    repair: str = ""
    current: Target | None = None
    previous: Target | None = None
    drain: str = ""
    """The name of the drain request. It outlasts an attempt whose rollback fails."""
    failed_rollback: FailedRollback | None = None
    rollback_retries: int = 0
    """This is part of a drain request's name, because a retry reuses a serial."""
    previous_agent: str = ""
    """The version that ran before `current.agent`. Its build is kept."""

    @property
    def phase(self) -> Phase:
        match self.state:
            case Attempt(step=step):
                return Phase.ROLLING_BACK if step.is_rollback else Phase(step)
            case Staged():
                return Phase.STAGED
            case StagingFailed():
                return Phase.STAGING
        return Phase.IDLE

    @property
    def attempt(self) -> Attempt | None:
        return self.state if isinstance(self.state, Attempt) else None

    @property
    def pending(self) -> Target | None:
        if isinstance(self.state, StagingFailed):
            return self.state.failure.target
        return self.state.target if isinstance(self.state, Staged | Attempt) else None

    @property
    def reboots(self) -> bool:
        if isinstance(self.state, Attempt):
            return self.state.work.reboot
        return isinstance(self.state, Staged) and self.state.reboots

    @property
    def failure(self) -> Failure | None:
        state = self.state
        return state.failure if isinstance(state, StagingFailed | Attempt | RolledBack) else None

    @property
    def rejected(self) -> str:
        """The inputs of the attempt that failed, if the node has been given no others since."""
        return self.state.inputs if isinstance(self.state, RolledBack | RollbackFailed) else ""

    @property
    def can_retry_rollback(self) -> bool:
        """A failed rollback can be retried until a later attempt changes the host."""
        untouched = not self.attempt or self.attempt.step == Step.DRAINING
        return bool(self.failed_rollback and self.failed_rollback.work and untouched)

    @property
    def changes_image(self) -> bool:
        """Whether the attempt's reboot may bring up other files than those that it wrote."""
        if self.failed_rollback and self.failed_rollback.changed_image:
            return True
        return self._attempt.target.image != (self.current.image if self.current else "")

    def saw_epoch(self, epoch: str) -> Self:
        """Serials mean nothing outside the store that gave them, so a new epoch resets them."""
        return self if epoch == self.epoch else replace(self, epoch=epoch, serial=0)

    def satisfied(self, assignment: Assignment) -> Self:
        """The assignment asks for nothing new, or for the very attempt that has failed."""
        if self.rejected == inputs_digest(assignment):
            return replace(self, serial=assignment.serial)
        return replace(self, state=Idle(), serial=assignment.serial, repair=assignment.repair)

    def retargeted(self, target: Target) -> Self:
        """A failure belongs to one target, so it is forgotten when another is assigned."""
        obsolete = self.failure and self.failure.target != target
        return replace(self, state=Idle()) if obsolete else self

    def staging_failed(self, assignment: Assignment, reason: FailureReason, message: str) -> Self:
        failure = Failure(reason=reason, message=message, target=assignment.target)
        return replace(self, state=StagingFailed(failure=failure), serial=assignment.serial)

    def staged(self, assignment: Assignment, work: Work) -> Self:
        assert assignment.target
        state = Staged(target=assignment.target, reboots=work.reboot)
        return replace(self, state=state, serial=assignment.serial)

    def granted(self, assignment: Assignment, work: Work, boot: str, traceparent: str) -> Self:
        assert assignment.target
        attempt = Attempt(
            step=Step.DRAINING if work.drain else Step.APPLYING,
            target=assignment.target,
            terms=inputs_digest(assignment),
            work=work,
            checks=assignment.checks,
            repair=assignment.repair,
            traceparent=traceparent,
            first_boot=boot,
            on_trial=(work.reboot or work.patch) and assignment.boot_fallback.enabled,
            deadline_seconds=assignment.boot_fallback.deadline_seconds,
        )
        retry = f".{self.rollback_retries}" if self.rollback_retries else ""
        request = f"{assignment.target.config}-{assignment.serial}{retry}" if work.drain else ""
        return replace(self, state=attempt, serial=assignment.serial, drain=self.drain or request)

    def revoked(self) -> Self:
        """The grant was withdrawn while the node waited to be drained."""
        state = Staged(target=self._attempt.target, reboots=self.reboots)
        return replace(self, state=state, drain=self._drain_of_failed_rollback())

    def drained(self, boot: str) -> Self:
        return self._at(Step.APPLYING, first_boot=boot)

    def patched(self, *, needs_reboot: bool) -> Self:
        """The packages are upgraded. The rest of the target is applied next, in the same step."""
        attempt = self._attempt
        work = replace(attempt.work, reboot=attempt.work.reboot or needs_reboot)
        on_trial = attempt.on_trial and work.reboot
        return self._at(Step.APPLYING, work=work, on_trial=on_trial, patched=True)

    def applied(self, boot: str) -> Self:
        return self._at(Step.REBOOTING if self.reboots else Step.VERIFYING, last_boot=boot)

    def booted(self) -> Self:
        return self._at(Step.SETTLING if self._attempt.step.is_rollback else Step.VERIFYING)

    def fell_back(self, fallback: Fallback, boot: str) -> Self:
        """The host was rebooted, and came up on something other than what was written."""
        attempt = self._attempt
        if not fallback.certain and attempt.tries < MAX_TRIES:
            step = Step.UNDOING if attempt.step.is_rollback else Step.APPLYING
            return self._at(step, tries=attempt.tries + 1)
        cause = fallback.cause if fallback.certain else f"{fallback.cause}; it was tried twice"
        if attempt.step.is_rollback:
            return self.failed(cause)
        # If this boot has nothing of the change, the rollback needs no further reboot.
        first_boot = boot if fallback.clean and not self.changes_image else attempt.first_boot
        return self._at(attempt.step, first_boot=first_boot).failed(
            f"the change did not boot: {cause}"
        )

    def verified(self) -> Self:
        target = self._attempt.target
        previous = self.previous if target == self.current else self.current
        return replace(self._ended(Idle()), current=target, previous=previous)

    def failed(self, cause: str) -> Self:
        """A step failed. An update is rolled back; a rollback stops, and keeps its drain."""
        attempt = self._attempt
        if not attempt.step.is_rollback:
            began = attempt.work.patch and attempt.step != Step.DRAINING
            return self._at(Step.UNDOING, cause=cause + _NOT_UNDONE * began, tries=1)
        reason, message = FailureReason.ROLLBACK_FAILED, attempt.cause + _THEN + cause
        failed_rollback = FailedRollback(
            failure=Failure(reason=reason, message=message, target=attempt.target),
            traceparent=attempt.traceparent,
            work=attempt.work,
            changed_image=self.changes_image,
        )
        # A retry has no inputs to reject if the node had been given others before it began.
        ended = self._ended(RollbackFailed(inputs=attempt.terms) if attempt.terms else Idle())
        return replace(ended, failed_rollback=failed_rollback, drain=self.drain)

    def undone(self, boot: str) -> Self:
        """The old config is back on disk. The node reboots if it may have booted on the new one."""
        # After a failed rollback, the agent cannot know which config the host last booted on.
        reboot = self.reboots and (self.failed_rollback or boot != self._attempt.first_boot)
        return self._at(Step.REBOOTING_BACK if reboot else Step.SETTLING, last_boot=boot)

    def settled(self, unit_error: str) -> Self:
        """The rollback is complete, even if a unit did not start on the old config."""
        attempt = self._attempt
        message = attempt.cause + (f"; after the rollback, {unit_error}" if unit_error else "")
        failure = Failure(reason=FailureReason.ROLLED_BACK, message=message, target=attempt.target)
        return self._ended(RolledBack(inputs=attempt.terms, failure=failure))

    def rollback_retried(self, boot: str) -> Self:
        """A failed rollback starts again. It needs no grant, as the node is out of service."""
        failed = self.failed_rollback
        assert failed and failed.failure.target and failed.work
        attempt = Attempt(
            step=Step.UNDOING,
            target=failed.failure.target,
            terms=self.rejected,
            # A node that was never drained may still run pods, so it does only what it did before.
            work=Work(drain=True, reboot=True) if failed.work.drain else failed.work,
            checks=(),
            repair=self.repair,
            traceparent=failed.traceparent,
            first_boot=boot,
            cause=failed.failure.message.partition(_THEN)[0],
            failure=self.failure,
        )
        return replace(
            self,
            state=attempt,
            # A grant that the node is yet to use must not look answered, or its slot is freed.
            serial=self.serial - 1 if self.pending else self.serial,
            drain=self._drain_of_failed_rollback(),
            rollback_retries=self.rollback_retries + 1,
        )

    def restarted(self) -> Self:
        """The agent has started. Too many starts in one step count as a failure of that step."""
        attempt = self.attempt
        if attempt is None or attempt.step == Step.DRAINING:
            return self
        if attempt.restarts >= MAX_RESTARTS:
            return self.failed(f"the agent was stopped {MAX_RESTARTS + 1} times in {attempt.step}")
        return replace(self, state=replace(attempt, restarts=attempt.restarts + 1))

    @property
    def _attempt(self) -> Attempt:
        assert self.attempt
        return self.attempt

    def _at(self, step: Step, **changes: str | int | Work) -> Self:
        return replace(self, state=replace(self._attempt, step=step, restarts=0, **changes))

    def _ended(self, state: State) -> Self:
        repair = self._attempt.repair
        return replace(self, state=state, drain="", failed_rollback=None, repair=repair)

    def _drain_of_failed_rollback(self) -> str:
        failed = self.failed_rollback
        return self.drain if failed and (failed.work is None or failed.work.drain) else ""


def inputs_digest(assignment: Assignment) -> str:
    """A digest of everything in an assignment that can affect an attempt's outcome."""
    # A timeout that spells out the default is encoded differently, but is the same input.
    usual = HealthCheck().timeout_seconds
    checks = [
        replace(check, timeout_seconds=usual) if check.timeout_seconds == usual else check
        for check in assignment.checks
    ]
    return of_values(assignment.target, assignment.repair, assignment.policy, checks)
