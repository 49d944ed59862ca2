"""The journal as it is stored.

The file keeps the flat format of the first release, so that an operator can put an older agent
back in any state. `Attempt` and `Work` are stored as they are, so their fields must keep their
names too.
"""

from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from trueup.agent.rules import states
from trueup.agent.rules.journal import Journal
from trueup.agent.rules.states import Attempt, FailedRollback, Work
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import FORCE_FILE
from trueup_schemas import assignments
from trueup_schemas.base import Struct
from trueup_schemas.targets import Target

NAME = "journal.json"
VERSION = 1


class _Versioned(Struct):
    version: int


class _Stored(_Versioned):
    since: datetime
    epoch: str = ""
    serial: int = 0
    repair: str = ""
    current: Target | None = None
    previous: Target | None = None
    pending: Target | None = None
    reboots: bool = False
    attempt: Attempt | None = None
    drain: str = ""
    failure: assignments.Failure | None = None
    rollback_failure: assignments.Failure | None = msgspec.field(name="stranded", default=None)
    rollback_trace: str = msgspec.field(name="strandedIn", default="")
    rollback_work: Work | None = msgspec.field(name="strandedBy", default=None)
    rollback_changed_image: bool = msgspec.field(name="strandedBetweenImages", default=False)
    rollback_retries: int = msgspec.field(name="rescues", default=0)
    rejected: str = ""
    previous_agent: str = ""


def encode(journal: Journal) -> bytes:
    stored = _Stored(
        version=VERSION,
        **_shared_fields(journal),
        pending=journal.pending,
        reboots=journal.reboots,
        attempt=journal.attempt and replace(journal.attempt, failure=None),
        failure=journal.failure,
        rejected=journal.rejected,
    )
    if failed := journal.failed_rollback:
        stored = replace(
            stored,
            rollback_failure=failed.failure,
            rollback_trace=failed.traceparent,
            rollback_work=failed.work,
            rollback_changed_image=failed.changed_image,
        )
    return msgspec.json.encode(stored)


def decode(data: bytes) -> Journal:
    try:
        if msgspec.json.decode(data, type=_Versioned).version > VERSION:
            raise Failure(f"the agent's {NAME} is from a newer trueup; upgrade this one")
        stored = msgspec.json.decode(data, type=_Stored)
    except msgspec.DecodeError:
        raise Failure(
            f"the agent's {NAME} is damaged; remove it and touch {FORCE_FILE}, "
            "and the node will take its target afresh"
        ) from None
    failed_rollback = None
    if stored.rollback_failure:
        failed_rollback = FailedRollback(
            failure=stored.rollback_failure,
            traceparent=stored.rollback_trace,
            work=stored.rollback_work,
            changed_image=stored.rollback_changed_image,
        )
    return Journal(**_shared_fields(stored), state=_state(stored), failed_rollback=failed_rollback)


def _shared_fields(source: Journal | _Stored) -> dict[str, Any]:
    names = set(Journal.__struct_fields__) & set(_Stored.__struct_fields__)
    return {name: getattr(source, name) for name in names}


def _state(stored: _Stored) -> states.State:
    if stored.attempt:
        return replace(stored.attempt, failure=stored.failure)
    if stored.pending and stored.failure:
        return states.StagingFailed(failure=stored.failure)
    if stored.pending:
        return states.Staged(target=stored.pending, reboots=stored.reboots)
    if stored.failure:
        return states.RolledBack(inputs=stored.rejected, failure=stored.failure)
    return states.RollbackFailed(inputs=stored.rejected) if stored.rejected else states.Idle()
