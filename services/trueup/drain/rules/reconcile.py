"""Decides the state of each node's DrainResult. `draining` does the work that it calls for.

A result is stored before anything is done and removed only once it is undone, so a crash at any
point leaves a record of the work that remains.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from trueup.core.domain.events import announce
from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import View
from trueup_schemas.assignments import Report
from trueup_schemas.drains import ClusterNode, DrainResult, DrainSetup
from trueup_schemas.machines import Retirement
from trueup_schemas.nodes import Node

Effect = Literal["in", "out"]
"""What a command does: it puts a node in service, or takes it out."""


def reconcile(view: View, name: str, now: datetime) -> Iterator[Step]:
    """Start a node's drain when it is asked for, and its return when it no longer is."""
    result, node = view.get(DrainResult, name), view.get(Node, name)
    if node and (requester := _requester(view, name)):
        if not _satisfies(view, result, requester.drain):
            retiring = isinstance(requester, Retirement)
            draining = DrainResult(
                name=name, request=requester.drain, state="Draining", since=now, retiring=retiring
            )
            yield Put(draining, because=(type(requester), name))
    elif result is None:
        # A cordon with no result: a slow copy of this service made it, or the store was restored.
        if node and (seen := view.get(ClusterNode, name)) and seen.held:
            yield Put(DrainResult(name=name, request="", state="Restoring", since=now))
    elif node is None and _stays_drained(view, result):
        yield Delete(DrainResult, name)
    elif result.state != "Restoring":
        yield Put(replace(_job(result), state="Restoring", since=now))


def jobs(view: View) -> Mapping[str, DrainResult]:
    results = view.all(DrainResult).values()
    return {result.key: _job(result) for result in results if _is_due(view, result)}


def confirmed(view: View, result: DrainResult) -> bool:
    """Whether the mirror shows the cordon as the result needs it."""
    seen = view.get(ClusterNode, result.key)
    if seen is None:
        return True
    return not seen.held if result.state == "Restoring" else seen.held or seen.cordoned


def record_progress(view: View, progress: DrainResult, now: datetime) -> Iterator[Step]:
    if result := current(view, _job(progress)):
        yield Put(progress)
        if progress.blocker and not result.blocker:
            reason = "DrainBlocked" if progress.state == "Draining" else "UndrainBlocked"
            yield from _warn(view, progress.key, reason, progress.blocker, now)


def finish(view: View, job: DrainResult, now: datetime) -> Iterator[Step]:
    if current(view, job) is None:
        return
    if job.state == "Restoring":
        yield Delete(DrainResult, job.key)
        return
    yield Put(replace(job, state="Drained", since=now))
    if _method(view) == "cluster" and view.get(ClusterNode, job.key) is None:
        message = f"the cluster has no node named {job.key}, so nothing was drained"
        yield from _warn(view, job.key, "NotInCluster", message, now)


def settled(view: View, name: str) -> bool:
    """Whether the node is in service or drained, and not on its way to either."""
    result = view.get(DrainResult, name)
    return result is None or result.state == "Drained"


def correct(view: View, name: str, effects: set[Effect], now: datetime) -> Iterator[Step]:
    """Drain or restore the node again, if a late command may have undone what the store shows."""
    result = view.get(DrainResult, name)
    if "out" in effects and result is None and view.get(Node, name):
        yield Put(DrainResult(name=name, request="", state="Restoring", since=now))
    elif "in" in effects and result and result.state == "Drained":
        yield Put(replace(result, state="Draining", since=now))


def current(view: View, job: DrainResult) -> DrainResult | None:
    """The stored result, if it still calls for this job."""
    result = view.get(DrainResult, job.key)
    return result if result and _job(result) == job and _is_due(view, result) else None


def boot_id(view: View, name: str) -> str:
    """The boot ID that a kubelet on this node would report. A sandbox's is made up."""
    report = view.get(Report, name)
    return report.facts.boot_id if report and report.facts.host == "systemd" else ""


def configure(view: View, setup: DrainSetup | None) -> Iterator[Step]:
    """Store the drain method, and delete the records that only another method would update."""
    yield Put(setup) if setup else Delete(DrainSetup, DrainSetup.NAME)
    if setup is None or setup.method != "cluster":
        yield from (Delete(ClusterNode, name) for name in view.all(ClusterNode))
    if setup is None:
        yield from (Delete(DrainResult, name) for name in view.all(DrainResult))


def _job(result: DrainResult) -> DrainResult:
    """A result without its progress fields, which the job itself changes."""
    return replace(result, blocker="", waiting="")


def _is_due(view: View, result: DrainResult) -> bool:
    """A drain is due only while it is asked for, and a request may be withdrawn at any time."""
    if result.state != "Draining":
        return result.state == "Restoring"
    requester = _requester(view, result.key)
    return requester is not None and requester.drain == result.request


def _requester(view: View, name: str) -> Retirement | Report | None:
    requesters = (view.get(Retirement, name), view.get(Report, name))
    return next((record for record in requesters if record and record.drain), None)


def _satisfies(view: View, result: DrainResult | None, request: str) -> bool:
    """A drained node that someone has uncordoned may have pods again, so it is not drained."""
    if result is None or result.request != request:
        return False
    return result.state == "Draining" or (result.state == "Drained" and confirmed(view, result))


def _stays_drained(view: View, result: DrainResult) -> bool:
    """Whether a deleted node stays out of service, so that no work goes to a missing machine.

    A cluster checks its nodes' health itself, so there the cordon is lifted unless the node was
    being retired.
    """
    return result.retiring or _method(view) == "commands"


def _method(view: View) -> str:
    setup = view.get(DrainSetup, DrainSetup.NAME)
    return setup.method if setup else ""


def _warn(view: View, name: str, reason: str, message: str, now: datetime) -> Iterator[Step]:
    if node := view.get(Node, name):
        yield announce(node.reference(), reason, message, source="drain", now=now, warning=True)
