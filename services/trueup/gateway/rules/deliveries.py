"""What is stored of a node's report, and what the node is sent. Both depend only on its name."""

from collections.abc import Iterable, Iterator, Set
from datetime import UTC, datetime

from msgspec.structs import replace

from trueup.builder.rules.layering import docker_config
from trueup.core.domain import digests
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Put, Step
from trueup.core.domain.view import View
from trueup.core.ignition import fetched
from trueup.gateway.rules import node_logs
from trueup.gateway.rules.tailoring import tailored
from trueup_schemas.assignments import Assignment, Delivery, Report
from trueup_schemas.base import Record
from trueup_schemas.changes import Arrival
from trueup_schemas.core import Secret
from trueup_schemas.drains import DrainResult, DrainSetup
from trueup_schemas.node_logs import LogQuery

READS = (Assignment, DrainResult, DrainSetup, Secret, *node_logs.READS)
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)
MESSAGE_LIMIT = 4096
NAME_LIMIT = 512
SERIAL_LIMIT = 2**53


def sanitised(report: Report) -> Report:
    """Clamp a report's times, numbers and texts, so that no node can break a service with them."""
    if report.since.tzinfo is None or not EARLIEST <= report.since <= LATEST:
        report = replace(report, since=EARLIEST)
    if report.failure and len(report.failure.message) > MESSAGE_LIMIT:
        failure = replace(report.failure, message=report.failure.message[:MESSAGE_LIMIT])
        report = replace(report, failure=failure)
    if check := report.failing_check:
        report = replace(
            report, failing_check=replace(check, message=check.message[:MESSAGE_LIMIT])
        )
    serial = min(max(report.serial, 0), SERIAL_LIMIT)
    return replace(report, serial=serial, rollback_cause=report.rollback_cause[:MESSAGE_LIMIT])


def is_next(view: View, report: Report, replaces: int) -> bool:
    """Whether the report is news, and the view has all that the node knew of when it sent it."""
    last, assignment = view.get(Report, report.name), view.get(Assignment, report.name)
    if not (last and assignment) or view.revision(Report, report.name) != replaces:
        return False
    return report != last and report.serial <= assignment.serial


def record(view: View, report: Report) -> Iterator[Step]:
    assignment, last = view.get(Assignment, report.name), view.get(Report, report.name)
    progress = last is None or (last.serial, last.phase) != (report.serial, report.phase)
    answers = assignment is not None and assignment.serial == report.serial and progress
    yield Put(report, because=(Assignment, report.name) if answers else None)


def arrival(view: View, report: Report, trace_id: str, now: datetime) -> Arrival | None:
    """What to note for `blame`, if this is the node's first report of a target."""
    last, assignment = view.get(Report, report.name), view.get(Assignment, report.name)
    if not (report.current and assignment) or (last and last.current == report.current):
        return None
    was_to_reboot = last and last.reboots and last.pending == report.current
    rebooted = bool(was_to_reboot or (last and last.facts.boot_id != report.facts.boot_id))
    config = report.current.config[:NAME_LIMIT]
    return Arrival(
        pool=assignment.pool, config=config, time=now, rebooted=rebooted, trace_id=trace_id
    )


def delivery(view: View, report: Report, epoch: str) -> Delivery:
    assignment = view.get(Assignment, report.name)
    secrets = (view.get(Secret, key) for key in (assignment.pull_secrets if assignment else ()))
    whole = Delivery(
        epoch=epoch,
        assignment=assignment,
        drained=report.drain if _drained(view, report) else "",
        registry_auth=tuple(filter(None, map(docker_config, filter(None, secrets)))),
        log_queries=node_logs.open_queries(view, report.name),
    )
    return tailored(whole, report.facts)


def mark(view: View, name: str, epoch: str, beat_seconds: float) -> str:
    """A digest that changes with the node's delivery, its report or its heartbeat interval."""
    assignment, report = view.get(Assignment, name), view.get(Report, name)
    return digests.of_values(
        epoch,
        beat_seconds,
        view.revision(Report, name),
        view.revision(Assignment, name),
        report is not None and _drained(view, report),
        [view.revision(Secret, key) for key in (assignment.pull_secrets if assignment else ())],
        *(query.name for query in node_logs.open_queries(view, name)),
    )


def may_fetch(view: View, name: str, digest: str) -> bool:
    """A node may fetch only its assignment's blobs. In its report it could name any blob."""
    assignment = view.get(Assignment, name)
    return assignment is not None and digest in assignment.blobs()


def secret_value(view: View, named: Iterable[fetched.SecretKey], version: str) -> bytes:
    """The value of one of the keys that a node's config names, as long as it has not changed."""
    if not (key := next((key for key in named if key.version == version), None)):
        raise Failure("that Secret is not in this node's target")
    if fetched.present_key(view, key.secret, key.key) != key:
        raise Failure(f"{key} has changed or gone since the node's target was rendered")
    return view.all(Secret)[key.secret].data[key.key]


def concerned(view: View, kind: type[Record], keys: Set[str]) -> Iterable[str]:
    """The nodes whose delivery may differ now that these records have changed."""
    if kind in (Assignment, DrainResult):
        return sorted(keys)
    if kind is LogQuery:
        return [query.node for key in sorted(keys) if (query := view.get(LogQuery, key))]
    if kind is DrainSetup:
        return [name for name, report in view.all(Report).items() if report.drain]
    if kind is Secret:
        given = view.all(Assignment).values()
        return [it.name for it in given if it.pull_secrets and not keys.isdisjoint(it.pull_secrets)]
    return ()


def waiting(view: View) -> Iterator[str]:
    """The nodes that may have missed a notification while no gateway had them in its shard."""
    yield from (query.node for query in view.all(LogQuery).values())
    for name, assignment in view.all(Assignment).items():
        report = view.get(Report, name)
        if report is None or report.serial != assignment.serial or report.drain:
            yield name


def _drained(view: View, report: Report) -> bool:
    if not report.drain:
        return False
    if view.get(DrainSetup, DrainSetup.NAME) is None:
        return True
    result = view.get(DrainResult, report.name)
    return result is not None and (result.request, result.state) == (report.drain, "Drained")
