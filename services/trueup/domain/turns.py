"""Whose turn it is to be disrupted, and why the others wait."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from trueup.domain.accounts import Account, accounts
from trueup.domain.gates import Gates, gates
from trueup.domain.standing import Trouble
from trueup.domain.survey import Fleet, Member, Pool
from trueup.domain.wording import counted, moment
from trueup_schemas.assignments import FailureReason, Phase
from trueup_schemas.names import AUTO_REPAIR, REPAIR, ZONE_LABEL
from trueup_schemas.targets import Target

AUTO_REPAIR_GAP = timedelta(minutes=1)
"""Something on the host may undo each repair, and a repair may be a reboot."""
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass
class Turns:
    granted: set[str] = field(default_factory=set)
    """Nodes that may disrupt themselves."""
    repairing: set[str] = field(default_factory=set)
    """Those among them whose repair starts now."""
    leaving: set[str] = field(default_factory=set)
    """Retiring nodes that have room in the budget."""
    waiting: dict[str, Trouble] = field(default_factory=dict)
    """By node, what stands between it and its turn."""
    alarms: list[datetime] = field(default_factory=list)
    """When the answer will change by time alone."""


def turns(fleet: Fleet, now: datetime) -> Turns:
    result, budgets = Turns(), accounts(fleet)
    for pool in fleet.pools.values():
        _Queue(pool, gates(pool, now), budgets[pool.name], result, now).run()
    return result


def aim(pool: Pool, member: Member) -> Target | None:
    """The target to hand to a node. It may stage this at once."""
    assignment, failure = member.assignment, member.failure
    fallback = member.current or (None if pool.progress.variables else pool.progress.last_good)
    if member.wanted is None:
        kept = assignment and assignment.pool == pool.name and assignment.target
        return kept or fallback
    involved = member.holds or (failure and failure.target == member.wanted)
    return fallback if pool.paused and not involved else member.wanted


def asks_for_repair(member: Member) -> bool:
    asked = member.node.metadata.annotations.get(REPAIR, "")
    fresh = asked and member.assignment and asked != member.assignment.repair_asked
    report = member.report
    # The force file stays until a reboot, so a node that cannot stage would ask without end.
    stalled = report and report.failure and report.phase == Phase.STAGING
    return bool(fresh or (report and report.forced and not stalled))


@dataclass
class _Queue:
    pool: Pool
    gates: Gates
    budgets: list[Account]
    turns: Turns
    now: datetime
    admitted: int = 0
    """Nodes that have the change, or have been told to make it."""

    def run(self) -> None:
        line = []
        for member in self.pool.members:
            if self._carries_on(member):
                self.turns.granted.add(member.name)
                self.admitted += 1
                continue
            self.admitted += bool(member.wanted and member.current == member.wanted)
            repair = self._due_for_repair(member)
            if member.retiring or repair or _behind(member):
                line.append((member, repair))
        for member, repair in sorted(line, key=lambda each: self._place(each[0])):
            if obstacle := self._obstacle(member, repair) or self._no_room(member):
                self.turns.waiting[member.name] = obstacle
            else:
                self._admit(member, repair)
        if self.gates.window_changes and not self.pool.arrived:
            self.turns.alarms.append(self.gates.window_changes)

    def _place(self, member: Member) -> tuple[bool, bool, bool, bool, str, datetime, str]:
        """Those with a slot, then those that have drifted, then by zone and oldest first."""
        metadata = member.node.metadata
        zone, drifted = metadata.labels.get(ZONE_LABEL, ""), member.report and member.report.drift
        poor_canary = bool(self.gates.step and member.broken)
        born = metadata.creation_timestamp or _LONG_AGO
        return not member.holds, poor_canary, not drifted, not zone, zone, born, metadata.name

    def _carries_on(self, member: Member) -> bool:
        """Whether a grant that the node already has should stand."""
        assignment, report, gates = member.assignment, member.report, self.gates
        if not (member.slot and member.holds and report and assignment and assignment.granted):
            return False
        if assignment.serial != member.slot.serial or assignment.target != aim(self.pool, member):
            return False
        if member.disrupting and report.phase != Phase.DRAINING:
            return True
        # A grant that has failed is no use, and one that cannot stage keeps the others waiting.
        answered = report.serial >= assignment.serial and not member.disrupting
        spent = answered and (report.failure or asks_for_repair(member))
        if spent or member.retiring or member.slot.pool != self.pool.name or gates.paused:
            return False
        # A repair is named for the serial that began it.
        repair = int(assignment.repair or -1) >= report.serial
        if not repair and (gates.halt or (member.wanted is None and not member.disrupting)):
            return False
        return member.broken or not gates.window

    def _due_for_repair(self, member: Member) -> bool:
        report, assignment = member.report, member.assignment
        if asks_for_repair(member):
            return True
        automatic = self.pool.resource.metadata.annotations.get(AUTO_REPAIR) == "true"
        if not (automatic and assignment and report and report.drift) or report.failure:
            return False
        due = assignment.repaired_at + AUTO_REPAIR_GAP if assignment.repaired_at else self.now
        if due > self.now:
            self.turns.alarms.append(due)
        return due <= self.now

    def _obstacle(self, member: Member, repair: bool) -> Trouble | None:
        gates = self.gates
        if member.retiring:
            return None
        target = aim(self.pool, member)
        in_place = repair and target is not None and target == member.current
        if gates.paused or (member.wanted is None and not in_place):
            return gates.paused or gates.lack or _own(member, member.degradation())
        # A node that failed may be asked to try again, but no repair may spread the change.
        retry = (member.rolled_back or member.stranded) and asks_for_repair(member)
        if gates.halt and not (in_place or retry):
            return gates.halt
        if member.assignment is None or member.cordoned or not (member.online or member.holds):
            return _own(member, member.outage())
        # A step cannot pass while a rollback halts the pool, so the retry must not wait for one.
        exempt = member.current == target or member.rolled_back or self._casualty(member)
        return (None if member.broken else gates.window) or (None if exempt else self._canary())

    def _casualty(self, member: Member) -> bool:
        """Whether an unproven change may be what broke the node. Its cure waits for no canary."""
        proven, current = self.pool.progress.last_good, member.current
        untouched = current and replace(current, values={}) == proven and not member.failure
        return member.broken and not untouched

    def _canary(self) -> Trouble | None:
        if not self.gates.step or self.admitted < self.gates.step[0]:
            return None
        (count, soak), since = self.gates.step, self.pool.progress.soaking_since
        step = f"the canary step of {counted(count, 'node')}"
        if since:
            return Trouble("Soaking", f"{step} soaks until {moment(since + soak)}", since)
        return Trouble("Canary", f"{step} is not yet updated and ready")

    def _no_room(self, member: Member) -> Trouble | None:
        # A broken node may be unable to give its old slot back until it has been mended.
        moved = member.holds and member.slot and member.slot.pool != self.pool.name
        if moved and member.slot and not member.broken:
            return Trouble("Updating", f"{member.name} is leaving the pool {member.slot.pool}")
        # A slow copy of drain can record a drain that never happens, so that is no free pass.
        if member.drain and not (member.holds or member.broken):
            return _own(member, member.outage())
        # A node that is out of service already costs nothing more.
        costly = (each for each in self.budgets if member.name not in each.out)
        return next(filter(None, (each.refusal() for each in costly)), None)

    def _admit(self, member: Member, repair: bool) -> None:
        for each in self.budgets:
            each.out[member.name] = member
        if member.retiring:
            self.turns.leaving.add(member.name)
            return
        self.turns.granted.add(member.name)
        self.admitted += member.current != member.wanted
        if repair:
            self.turns.repairing.add(member.name)


def _behind(member: Member) -> bool:
    """Whether a grant would take the node to what is wanted of it."""
    report, failure, wanted = member.report, member.failure, member.wanted
    if not wanted or (member.ahead and member.assignment and member.assignment.target == wanted):
        return False
    if failure and (failure.target == wanted or failure.reason == FailureReason.OLDER_STORE):
        return False
    staged = report and report.phase == Phase.STAGED and report.pending == wanted
    return bool(member.stranded or staged or member.current != wanted)


def _own(member: Member, trouble: Trouble | None) -> Trouble:
    return (trouble or Trouble("Joining", "has just joined")).of(member.name)
