"""A run's events, in words."""

import re
from collections.abc import Sequence

from trueup.simulator.world import Happening
from trueup_schemas.assignments import Assignment, Presence, Report
from trueup_schemas.base import Record
from trueup_schemas.builds import Build, ImageResult
from trueup_schemas.drains import ClusterNode, DrainResult
from trueup_schemas.ledger import Ledger
from trueup_schemas.machines import MachineStatus
from trueup_schemas.pools import PoolStatus
from trueup_schemas.targets import Target

LAST = 20
"""A short timeline has what was done to the fleet, and this many events from before the end."""

_DIGEST = re.compile(r"(?<=[0-9a-f]{6})[0-9a-f]{26,}")


def lines(events: Sequence[Happening], *, whole: bool) -> tuple[str, ...]:
    recent = 0 if whole else len(events) - LAST
    return tuple(
        _DIGEST.sub("", f"{each.time:8.3f}  {each.actor:<11} {_words(each)}".rstrip())
        for place, each in enumerate(events)
        if each.notable or place >= recent
    )


def _words(event: Happening) -> str:
    if isinstance(event.what, str):
        return event.what
    entry, record = event.what
    seen = f" (saw {entry.provenance.as_of})" if entry.provenance.as_of else ""
    return f"#{entry.revision}{seen} {entry.kind} {entry.key} {_gist(record)}"


def _gist(record: Record | None) -> str:
    match record:
        case None:
            return "deleted"
        case Assignment():
            grant = " granted" * record.granted + f" repair={record.repair}" * bool(record.repair)
            return f"serial={record.serial} {_target(record.target)}{grant}"
        case Report():
            failure = f" {record.failure.reason}" if record.failure else ""
            marks = " drifted" * bool(record.drift) + " forced" * record.forced
            where = f"{record.phase} on {_target(record.current)}"
            return f"serial={record.serial} {where}{failure}{marks}"
        case Ledger():
            return f"slots={[f'{name}@{slot.serial}' for name, slot in record.slots.items()]}"
        case PoolStatus():
            true = (f"{c.type}({c.reason})" for c in record.conditions if c.status == "True")
            return " ".join(true).replace("()", "")
        case Build() | ImageResult() | DrainResult():
            return record.state
        case MachineStatus():
            return record.phase
        case Presence():
            return "online" if record.online else "silent"
        case ClusterNode():
            return " ".join(each for each in ("ready", "cordoned", "held") if getattr(record, each))
    return ""


def _target(target: Target | None) -> str:
    if target is None:
        return "nothing"
    return "+".join(filter(None, (target.config, target.image[-32:], *target.values.values())))
