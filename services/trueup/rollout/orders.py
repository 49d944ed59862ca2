"""One node's assignment, and the slot that must be in the ledger before it.

A slot names the serial of its node's newest assignment, and is given back only once the node has
answered that serial. So a grant cannot outlive its slot, however late a stalled copy of this
service delivers it: by then the assignment has moved on, and the late write loses.
"""

from datetime import datetime

from msgspec.structs import replace

from trueup.domain.survey import Member
from trueup.domain.terms import Terms
from trueup.domain.turns import Turns, aim
from trueup.domain.view import View
from trueup_schemas.assignments import Assignment
from trueup_schemas.ledger import Slot
from trueup_schemas.names import REPAIR
from trueup_schemas.nodes import Node


def order(
    view: View, member: Member, terms: Terms, turns: Turns, now: datetime
) -> tuple[Assignment, Slot | None]:
    name, before, pool = member.name, member.assignment, terms.pool
    kept = member.slot if member.holds else None
    if kept and member.retiring:
        kept = replace(kept, retiring=True)
    wanted = Assignment(
        name=name,
        serial=before.serial if before else 0,
        pool=pool.name if pool else "",
        target=aim(pool, member) if pool else None,
        granted=name in turns.granted,
        repair=before.repair if before else "",
        repair_asked=before.repair_asked if before else "",
        repaired_at=before.repaired_at if before else None,
        policy=terms.policy,
        checks=terms.checks,
        pins=member.pins,
        pull_secrets=terms.pull_secrets,
    )
    seated = kept is None and (wanted.granted or name in turns.leaving)
    repairing, ahead = name in turns.repairing, member.ahead
    if before and not (seated or repairing):
        # After a restore, the store's old target must not drag back a node that has moved on.
        if ahead and member.current != wanted.target == before.target:
            return before, kept
        if wanted == before and not ahead and (kept is None or kept.serial == before.serial):
            return before, kept
    # A node that is deleted and enrols again may remember serials, but none above its revision.
    floor = before.serial if before else view.revision(Node, name)
    serial = max(floor, member.report.serial if member.report else 0) + 1
    serial = max(serial, kept.serial if kept else 0)
    wanted = replace(wanted, serial=serial)
    if repairing:
        asked = member.node.metadata.annotations.get(REPAIR, wanted.repair_asked)
        wanted = replace(wanted, repair=str(serial), repair_asked=asked, repaired_at=now)
    if seated:
        return wanted, Slot(pool=wanted.pool, serial=serial, since=now, retiring=member.retiring)
    return wanted, kept and replace(kept, serial=serial)
