"""A node as a member of its pool: what it should run, and whether it does."""

from collections.abc import Iterator
from dataclasses import dataclass

from trueup.core.domain.membership import Membership
from trueup.core.versions import capabilities
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.node_state import NodeState, same_contents
from trueup_schemas.assignments import FailureReason, Phase, PinnedSet, Report
from trueup_schemas.names import REBOOT, REPAIR
from trueup_schemas.targets import Target

ROLLBACKS = (FailureReason.ROLLED_BACK, FailureReason.ROLLBACK_FAILED)

_NOT_ASKED = ("", "")


@dataclass
class PoolNode(NodeState):
    membership: Membership
    retiring: bool
    pins: tuple[PinnedSet, ...] = ()
    desired: Target | None = None
    """The pool's target with this node's values, if there is one and the node has them all."""
    missing_values: str = ""
    unfilled: Target | None = None
    """The pool's target, if the node lacks a value for it."""
    target: Target | None = None
    """What to put in its assignment. That is `desired`, unless the node must keep what it has."""
    reboot_asked: tuple[str, str] = _NOT_ASKED
    reboot_from: str = ""
    owes_reboot: bool = False

    def note_reboot_requests(self, pool: str, of_pool: str) -> None:
        """Work out whether the node owes a reboot.

        A request applies to the boot that the node is in, so any later reboot satisfies it.
        """
        own, assignment = self.resource.metadata.annotations.get(REBOOT, ""), self.assignment
        self.reboot_asked = (of_pool, own) if of_pool or own else _NOT_ASKED
        self.reboot_from, self.owes_reboot = "", False
        if not (assignment and self.report and (of_pool or own)):
            return
        boot, (seen_of_pool, seen_own) = self.report.facts.boot_id, assignment.reboot_asked
        # A node that enters a pool was not there when the pool was asked.
        is_for_pool = of_pool not in ("", seen_of_pool) and assignment.pool == pool
        if is_for_pool or own not in ("", seen_own):
            self.reboot_from = boot
        elif not ((seen_of_pool and not of_pool) or (seen_own and not own)):
            self.reboot_from = assignment.reboot_from
        self.owes_reboot = self.reboot_from == boot

    @property
    def can_reboot(self) -> bool:
        return bool(self.report and capabilities.REBOOT in self.report.facts.capabilities)

    @property
    def cannot_watch(self) -> bool:
        """Whether its agent is too old to repeat health checks during a soak."""
        return bool(self.report and capabilities.SOAK_CHECKS not in self.report.facts.capabilities)

    @property
    def updated(self) -> bool:
        return self.runs(self.desired) and not self.owes_reboot

    @property
    def needs_update(self) -> bool:
        """Whether a grant would take it to its desired target, or through a reboot that it owes."""
        report, given, failure, desired = self.report, self.assignment, self.failure, self.desired
        if not desired or self.ahead_of_store:
            return False
        ignored_it = self.ignored_its_grant and given and given.target == desired
        failed_on_it = failure and failure.target == desired
        refuses_store = failure and failure.reason == FailureReason.OLDER_STORE
        if ignored_it or failed_on_it or refuses_store:
            return False
        staged = report and report.phase == Phase.STAGED and report.pending == desired
        reboots = self.owes_reboot and self.can_reboot
        return bool(self.rollback_failed or staged or reboots or self.current != desired)

    @property
    def holds_slot(self) -> bool:
        """Whether the node has a slot in the ledger and still needs it."""
        return bool(self.slot and (self.retiring or not self.can_release_slot))

    @property
    def unavailable(self) -> bool:
        return self.holds_slot or not self.ready

    @property
    def rolled_back(self) -> bool:
        """Whether the node tried its desired target and failed, even if it now lacks a value."""
        if not ((failure := self.failure) and failure.reason in ROLLBACKS):
            return False
        return failure.target == self.desired or same_contents(failure.target, self.unfilled)

    @property
    def failed_its_soak(self) -> bool:
        return self.unhealthy and self.current == self.desired

    @property
    def ahead_of_store(self) -> bool:
        """Whether the node keeps its config because the store was restored from an older backup."""
        report, assignment, failure = self.report, self.assignment, self.failure
        if not (report and assignment and report.current):
            return False
        if report.current in (self.desired, assignment.target):
            return False
        refuses = failure and failure.reason == FailureReason.OLDER_STORE
        return self.ahead_of_assignment or bool(refuses and report.serial == assignment.serial)

    @property
    def asks_for_repair(self) -> bool:
        """Whether the node has a new repair annotation, or has the force file."""
        asked, report = self.resource.metadata.annotations.get(REPAIR, ""), self.report
        is_new = asked and self.assignment and asked != self.assignment.repair_asked
        if is_new or not (report and report.forced):
            return bool(is_new)
        given = self.assignment
        # A report from before the last repair began cannot ask for another.
        is_unanswered = given and int(given.repair or -1) > report.serial
        return not (is_unanswered or _fails_before_writing(report, given.target if given else None))

    @property
    def repair_started(self) -> bool:
        """An assignment's `repair` is the serial of the assignment that started the repair."""
        assignment, report = self.assignment, self.report
        return bool(assignment and report and int(assignment.repair or -1) >= report.serial)

    @property
    def pinned(self) -> bool:
        reports = self.report.pins if self.report else ()
        have = {(pin.uid, pin.current_generation) for pin in reports}
        return have == {(pin.uid, pin.generation) for pin in self.pins}

    @property
    def contested_message(self) -> str:
        pools = " and ".join(self.membership.contested)
        return f"{self.name} is in no pool, as {pools} each select it"

    def pin_failures(self) -> Iterator[Blocker]:
        for pin in self.report.pins if self.report else ():
            failed = pin.uid, pin.failed_generation
            if pin.error and any(failed == (own.uid, own.generation) for own in self.pins):
                message = f"cannot pin PinnedImageSet {pin.name}: {pin.error}"
                yield Blocker(Reason.PIN_FAILED, message)

    def pin_blockers(self) -> list[Blocker]:
        pulling = [] if self.pinned else [Blocker(Reason.PINNING, "is pulling its pinned images")]
        return list(self.pin_failures()) or pulling

    def degradation(self) -> Blocker | None:
        # A node that is lost in an update must be named for that, whatever else it lacks.
        if self.missing_values and not (self.assignment and self.assignment.overdue):
            return Blocker(
                Reason.MISSING_VALUE, f"cannot be given its target: {self.missing_values}"
            )
        if self.owes_reboot and not (self.can_reboot or self.fault()):
            message = "cannot be rebooted, as its agent is too old; upgrade that, or reboot by hand"
            return Blocker(FailureReason.UNSUPPORTED, message)
        return self.fault()


def _fails_before_writing(report: Report, given: Target | None) -> bool:
    """Whether the node fails before it removes the force file, and so would ask for ever."""
    if not report.failure:
        return False
    # A failed rollback stays in the report, and so hides that the given target's agent failed.
    is_hidden = report.failure.reason == FailureReason.ROLLBACK_FAILED
    tried = filter(None, (report.failure.target, given if is_hidden else None))
    other_agent = any(target.agent not in ("", report.facts.agent_version) for target in tried)
    return report.phase == Phase.STAGING or other_agent
