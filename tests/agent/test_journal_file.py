"""The journal keeps the release's format in every state, so either agent can open the other's."""

import json

import msgspec
import pytest

from trueup.agent.rules import journal, journal_file, states
from trueup_schemas.assignments import Assignment

OLD, NEW = ({"config": f"rendered-{name}", "blob": name} for name in ("old", "new"))
WORK = {"units": ["app.service"], "drain": True, "reboot": True}
IDLE = {
    "version": 1,
    "since": "2026-01-01T00:00:00Z",
    "epoch": "first",
    "serial": 7,
    "repair": "1",
    "current": OLD,
    "previous": NEW,
    "rescues": 2,
}
STAGED = {"pending": NEW, "reboots": True}


def failure(reason):
    return {"reason": reason, "message": "app.service failed", "target": NEW}


def attempt(step):
    fields = {
        "step": step.value,
        "target": NEW,
        "terms": "digest",
        "work": WORK,
        "checks": [{"unit": "app.service"}],
        "repair": "2",
        "traceparent": "trace",
        "firstBoot": "one",
        "lastBoot": "two",
        "restarts": 1,
        "cause": "app.service failed",
    }
    return STAGED | {"attempt": fields, "drain": "rendered-new-7"}


FAILED_ROLLBACK = {
    "stranded": failure("RollbackFailed"),
    "strandedIn": "trace",
    "strandedBy": WORK,
    "strandedBetweenImages": True,
    "drain": "rendered-new-6",
}
STAGING_FAILED = {"pending": NEW, "failure": failure("Unsupported")}


@pytest.mark.parametrize(
    ("state", "fields"),
    [
        (states.Idle, {}),
        (states.Staged, STAGED),
        (states.StagingFailed, STAGING_FAILED),
        *((states.Attempt, attempt(step)) for step in states.Step),
        (states.RolledBack, {"failure": failure("RolledBack"), "rejected": "digest"}),
        (states.RollbackFailed, FAILED_ROLLBACK | {"rejected": "digest"}),
        (states.Idle, FAILED_ROLLBACK),
        (states.Staged, FAILED_ROLLBACK | STAGED),
        (states.StagingFailed, FAILED_ROLLBACK | STAGING_FAILED),
        (states.Attempt, FAILED_ROLLBACK | STAGING_FAILED | attempt(states.Step.UNDOING)),
    ],
)
def test_a_stored_state_opens_and_is_written_back_unchanged(state, fields):
    stored = IDLE | fields

    opened = journal_file.decode(json.dumps(stored).encode())

    assert type(opened.state) is state
    assert json.loads(journal_file.encode(opened)) == stored


@pytest.mark.parametrize("timeout", [{}, {"timeoutSeconds": 60}], ids=["left out", "written out"])
def test_what_the_release_rolled_back_is_not_taken_for_other_inputs(timeout):
    """The digest is the release's own, which is the same for both."""
    check = {"unit": "app.service"}
    given = {"name": "a", "serial": 1, "target": NEW, "checks": [check | timeout]}
    assignment = msgspec.json.decode(json.dumps(given), type=Assignment)
    assert journal.inputs_digest(assignment) == "cbb800547c2d4b3a39563e135a876c00"
