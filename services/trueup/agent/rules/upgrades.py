"""When the agent replaces itself with another version, and the journal's transitions for that.

An upgrade is an attempt of its own, and comes before the rest of a target, so that the new agent is
the one that reads the new config. It has two steps:

    Staged -> Attempt: Verifying -> Staged, from where the new agent goes on under the same grant
    if that fails:     Undoing -> RolledBack

Going to an earlier version is no different. `agent/upgrading.py` does the I/O.
"""

from msgspec.structs import replace

from trueup.agent.rules.journal import Journal, inputs_digest
from trueup.agent.rules.states import Attempt, RolledBack, Staged, Step, Upgrade, Work
from trueup_schemas.assignments import Assignment, Failure, FailureReason


def needed(journal: Journal, assignment: Assignment, running: str) -> Upgrade | None:
    """The change of version that the assignment calls for, if any."""
    version = assignment.target.agent if assignment.target else ""
    if not version and assignment.reverted_agent == running:
        version = journal.previous_agent
    return Upgrade(version=version, former=running) if version not in ("", running) else None


def running(journal: Journal, version: str) -> Journal:
    """Record the running version in `current`, as someone may have installed it by hand."""
    current = journal.current
    if current and not current.agent:
        return replace(journal, previous_agent="")
    return replace(journal, current=current and replace(current, agent=version))


def granted(
    journal: Journal, assignment: Assignment, upgrade: Upgrade, boot: str, traceparent: str
) -> Journal:
    target, current = assignment.target, journal.current
    assert target
    is_whole_change = current and replace(current, agent=target.agent) == target
    attempt = Attempt(
        step=Step.VERIFYING,
        target=target,
        terms=inputs_digest(assignment),
        work=Work(),
        # If the config changes too, a check may need something that it has yet to bring.
        checks=assignment.checks if is_whole_change else (),
        repair=assignment.repair,
        traceparent=traceparent,
        first_boot=boot,
        upgrade=upgrade,
    )
    return replace(journal, state=attempt, serial=assignment.serial)


def kept(journal: Journal) -> Journal:
    """The upgrade worked. The node goes to Staged, as Idle would give up its config's grant."""
    attempt, current = journal.attempt, journal.current
    assert attempt and attempt.upgrade
    return replace(
        journal,
        state=Staged(target=attempt.target, reboots=False),
        current=current and replace(current, agent=attempt.target.agent),
        previous_agent=attempt.upgrade.former,
    )


def undone(journal: Journal) -> Journal:
    attempt = journal.attempt
    assert attempt and attempt.upgrade
    version, former = attempt.upgrade.version, attempt.upgrade.former
    message = f"the agent {version} failed, so the node keeps {former}: {attempt.cause}"
    failure = Failure(reason=FailureReason.ROLLED_BACK, message=message, target=attempt.target)
    state = RolledBack(inputs=attempt.terms, failure=failure)
    return replace(journal, state=state, repair=attempt.repair)
