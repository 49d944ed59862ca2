"""The state of one node, worked out from all the records that are stored about it."""

from collections.abc import Hashable
from dataclasses import dataclass

from trueup.core.domain import digests
from trueup.core.domain.view import View
from trueup.core.domain.wording import listed
from trueup.core.versions.capabilities import why_unsupported
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup_schemas.assignments import Assignment, FailureReason, Phase, Presence, Report
from trueup_schemas.drains import ClusterNode, DrainResult
from trueup_schemas.ledger import Ledger, Slot
from trueup_schemas.nodes import Node
from trueup_schemas.targets import Target

READS = (Node, Report, Assignment, Presence, ClusterNode, DrainResult, Ledger)


def contents(target: Target) -> Hashable:
    """What a target puts on a node, whatever its pool and per-node values."""
    return target.blob, target.image, target.agent, target.patches


def same_contents(one: Target | None, other: Target | None) -> bool:
    return bool(one and other and contents(one) == contents(other))


def fingerprint(target: Target) -> str:
    """A digest of its `contents`. It is short, as every slot holds one."""
    return digests.of_values(target.blob, target.image + target.agent + "".join(target.patches))[
        :12
    ]


@dataclass
class NodeState:
    resource: Node
    report: Report | None
    assignment: Assignment | None
    presence: Presence | None
    cluster: ClusterNode | None
    drain: DrainResult | None
    slot: Slot | None

    def __post_init__(self) -> None:
        # These are not properties because a pass over the fleet reads each many times per node.
        report, presence, cluster = self.report, self.presence, self.cluster
        self.name = self.resource.metadata.name
        self.place_by_name = (self.name,)
        self.current = report.current if report else None
        self.failure = failure = report.failure if report else None
        self.online = bool(report and presence and presence.online)
        self.disrupting = bool(report and report.phase.disrupting)
        self.drifted = bool(report and report.drift)
        self.rollback_failed = bool(failure and failure.reason == FailureReason.ROLLBACK_FAILED)
        self.broken = self.rollback_failed or bool(cluster and not cluster.ready)
        """The node is out of service for a reason that another target might fix."""
        self.cordoned = self.resource.spec.unschedulable or bool(cluster and cluster.cordoned)
        """Someone other than trueup has cordoned the node."""
        self.duplicated = bool(presence and presence.duplicates)
        """Several agents report under the node's name, so no report is reliable."""
        given = self.assignment
        self.unsupported = why_unsupported(given, report.facts) if report and given else ""
        """Why the node's agent is not sent its assignment's target, if it is not."""

    @property
    def rebooting(self) -> bool:
        """Whether the node has said that it will reboot, into an update or out of one."""
        report = self.report
        if report and report.phase == Phase.ROLLING_BACK:
            return report.reboots
        return bool(report and report.phase == Phase.REBOOTING)

    @property
    def down_in_update(self) -> bool:
        return bool(self.presence and not self.presence.online and self.disrupting)

    @property
    def ignored_its_grant(self) -> bool:
        """Whether the node answered a grant with neither the target nor a failure to reach it."""
        report, assignment, failure = self.report, self.assignment, self.failure
        if not (report and assignment and assignment.target) or report.current == assignment.target:
            return False
        if self.unsupported or (failure and failure.target == assignment.target):
            return False
        answered = report.serial == assignment.serial and report.phase == Phase.IDLE
        return assignment.grant_ignored or (assignment.granted and answered)

    @property
    def unhealthy(self) -> bool:
        """Whether a health check has been failing for longer than it may."""
        check = self.report.failing_check if self.report else None
        return bool(check and check.timed_out)

    @property
    def ready(self) -> bool:
        busy = self.drain or self.disrupting
        return self.online and not (busy or self.cordoned or self.broken or self.duplicated)

    @property
    def ahead_of_assignment(self) -> bool:
        """Whether the node has answered a newer assignment than the store's, as after a restore."""
        return bool(self.report and self.assignment and self.report.serial > self.assignment.serial)

    @property
    def can_release_slot(self) -> bool:
        """Whether the node can no longer disrupt under any grant that its slot stood for."""
        report, assignment = self.report, self.assignment
        if not (self.slot and report and assignment) or self.drain:
            return False
        if min(report.serial, assignment.serial) < self.slot.serial:
            return False
        return report.phase == Phase.IDLE if assignment.granted else not self.disrupting

    def runs(self, target: Target | None) -> bool:
        """Whether the node is at rest on this target, with nothing wrong and no grant open."""
        report = self.report
        if not (target and report and report.current == target and report.phase == Phase.IDLE):
            return False
        wrong = report.failure or report.drift or self.unhealthy or self.duplicated
        return not (self.slot or report.forced or wrong)

    def outage(self) -> Blocker | None:
        """Why the node is unavailable, and so uses up budget, if it is."""
        report, drain = self.report, self.drain
        if not (report and self.presence):
            created = self.resource.metadata.creation_timestamp
            return Blocker(Reason.NO_HEARTBEAT, "has not reported yet", created)
        if unreliable := self._report_unreliable():
            return unreliable
        if not self.presence.online and not self.rebooting:
            return Blocker(Reason.NO_HEARTBEAT, "is not ready (no heartbeat)", self.presence.since)
        if progress := self._update_outage(report):
            return progress
        if self.cordoned:
            return Blocker(Reason.CORDONED, "is cordoned")
        if self.cluster and not self.cluster.ready:
            return Blocker(Reason.NOT_READY, f"is not ready in its cluster ({self.cluster.reason})")
        if self.broken or (self.slot and report.failure):
            return self.fault()
        if drain:
            return Blocker(Reason.DRAINING, f"is {drain.state.lower()}", drain.since)
        return Blocker(Reason.UPDATING, "is updating", self.slot.since) if self.slot else None

    def _update_outage(self, report: Report) -> Blocker | None:
        drain = self.drain
        if report.failure and report.failure.reason == FailureReason.UPDATE_STALLED:
            return self.fault()
        if drain and drain.blocker:
            verb = "put back in service" if drain.state == "Restoring" else "drained"
            return Blocker(Reason.DRAIN_BLOCKED, f"cannot be {verb}: {drain.blocker}", drain.since)
        if drain and drain.waiting:
            message = f"is {drain.state.lower()}: {drain.waiting}"
            return Blocker(Reason.DRAINING, message, drain.since)
        if report.phase == Phase.ROLLING_BACK:
            return Blocker(Reason.ROLLING_BACK, f"is rolling back{_because(report)}", report.since)
        if self.disrupting:
            return Blocker(Reason.UPDATING, f"is {report.phase.lower()}", report.since)
        return None

    def _report_unreliable(self) -> Blocker | None:
        """A reason not to believe that the node is as its last report says."""
        report, presence = self.report, self.presence
        if presence and self.duplicated:
            message = f"has several agents on one credential: {listed(presence.duplicates)}"
            return Blocker(Reason.DUPLICATE_AGENT, message)
        overdue = self.assignment and self.assignment.overdue
        if not (overdue and report and presence and self.down_in_update):
            return None
        change = _describe(report.pending)
        if report.phase == Phase.ROLLING_BACK:
            what = f"its rollback of {change}{_because(report)}"
        else:
            what = f"its reboot into {change}" if self.rebooting else f"its update to {change}"
        return Blocker(Reason.NOT_RETURNED, f"has not come back from {what}", presence.since)

    def refusal(self) -> Blocker:
        """What keeps an `unsupported` node from its target, in the words for any such failure."""
        reason = FailureReason.UNSUPPORTED
        return Blocker(reason, f"{_FAILED[reason]}: {self.unsupported}")

    def fault(self) -> Blocker | None:
        """Why the node is degraded, if it is."""
        report = self.report
        if unreliable := self._report_unreliable():
            return unreliable
        if self.assignment and self.ignored_its_grant:
            runs, granted = _describe(self.current), _describe(self.assignment.target)
            message = f"was granted {granted}, and answered that it runs {runs}"
            return Blocker(Reason.GRANT_IGNORED, message)
        if report and (failure := report.failure):
            message = f"{_FAILED[failure.reason]}: {failure.message}"
            # The report's time is that of its phase, which a restore of the store leaves alone.
            older = failure.reason == FailureReason.OLDER_STORE
            return Blocker(failure.reason, message, None if older else report.since)
        if self.unsupported and self.assignment and self.assignment.target != self.current:
            return self.refusal()
        if report and report.failing_check and self.unhealthy:
            message = f"became unhealthy in its soak: {report.failing_check.message}"
            return Blocker(Reason.HEALTH_CHECK_FAILED, message)
        if report and report.drift:
            paths = [f"{drift.path} ({drift.difference})" for drift in report.drift]
            return Blocker(Reason.DRIFT, f"has drifted: {listed(paths)}")
        return None


_FAILED = {
    FailureReason.STAGING_FAILED: "cannot stage its target",
    FailureReason.UNSUPPORTED: "cannot apply its target",
    FailureReason.ROLLED_BACK: "rolled back",
    FailureReason.ROLLBACK_FAILED: "failed to roll back",
    FailureReason.OLDER_STORE: "is ahead of the store",
    FailureReason.UPDATE_STALLED: "cannot go on with its update",
}


def _because(report: Report) -> str:
    return f", because {report.rollback_cause}" if report.rollback_cause else ""


def _describe(target: Target | None) -> str:
    if target is None:
        return "no config"
    image = f" with the image {target.image}" if target.image else ""
    return f"{target.config}{image}{and_agent(target)}"


def and_agent(target: Target) -> str:
    """The words that follow a config's name if the target also names an agent."""
    return f" and the agent {target.agent}" if target.agent else ""


def state_without_slot(view: View, node: Node) -> NodeState:
    """A node's state, read without the ledger so that other nodes' grants do not rerun a rule."""
    name = node.key
    return NodeState(
        node,
        view.get(Report, name),
        view.get(Assignment, name),
        view.get(Presence, name),
        view.get(ClusterNode, name),
        view.get(DrainResult, name),
        slot=None,
    )
