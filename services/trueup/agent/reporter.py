"""Holds what the node knows of itself, keeps the journal on disk, and builds the report."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

import anyio
import msgspec
from msgspec.structs import replace

from trueup.agent.control import Host, Inspection
from trueup.agent.report_sync import ReportSync
from trueup.agent.rules import journal_file
from trueup.agent.rules.journal import Journal
from trueup.agent.rules.states import Step, Work
from trueup.core.domain.failure import Failure
from trueup.core.runtime import backoff, tracing
from trueup.core.runtime.logs import Log
from trueup.core.runtime.wakeup import Wakeup
from trueup_schemas import assignments
from trueup_schemas.assignments import (
    Assignment,
    Drift,
    FailingCheck,
    FailureReason,
    HostFacts,
    Phase,
    PinReport,
    Report,
)
from trueup_schemas.patching import PendingUpdates
from trueup_schemas.targets import Target

BRIEF_SECONDS = 1
"""The Applying step is not reported if it only writes files and takes less time than this."""

_PINS = "pins.json"

log = Log("agent")


@dataclass
class Reporter:
    name: str
    host: Host
    sync: ReportSync
    now: Callable[[], datetime]
    journal: Journal
    facts: HostFacts
    pins: tuple[PinReport, ...]
    inspection: Inspection = field(default_factory=Inspection)
    staging: tuple[Target, datetime] | None = None
    """The target that is being staged, and since when."""
    older_store: tuple[assignments.Failure, int] | None = None
    """Why the node does not follow the store, and the serial of the assignment that it refused."""
    unsaved: assignments.Failure | None = None
    """Why the journal cannot be written, which the journal itself cannot say."""
    failing_check: FailingCheck | None = None
    addresses: tuple[str, ...] = ()
    updates: PendingUpdates | None = None
    inspections: int = 0
    """The number of inspections that have begun."""
    recorded: Wakeup = field(default_factory=Wakeup)
    """Notified whenever the journal changes."""
    writing: anyio.Lock = field(default_factory=anyio.Lock)
    """Held while the agent changes the host, so that its own writes are not taken for drift."""

    @classmethod
    async def load(
        cls, name: str, host: Host, sync: ReportSync, now: Callable[[], datetime]
    ) -> "Reporter":
        stored, pins = await host.load(journal_file.NAME), tuple[PinReport, ...]()
        journal = Journal(since=now()) if stored is None else journal_file.decode(stored)
        with contextlib.suppress(msgspec.DecodeError):
            pins = msgspec.json.decode(await host.load(_PINS) or b"[]", type=tuple[PinReport, ...])
        return cls(name, host, sync, now, journal, await host.facts(), pins)

    @property
    def assignment(self) -> Assignment | None:
        """The newest assignment, unless it is from another store or older than the journal."""
        delivery, journal = self.sync.delivery, self.journal
        if not (delivery and delivery.assignment) or delivery.epoch != journal.epoch:
            return None
        return delivery.assignment if delivery.assignment.serial >= journal.serial else None

    def span_attributes(self, target: Target) -> dict[str, str]:
        return {"trueup.node": self.name, "trueup.config": target.config}

    async def record(self, journal: Journal) -> None:
        """Write the journal to disk, and only then report it."""
        if journal != self.journal:
            if journal.phase != self.journal.phase:
                journal = replace(journal, since=self.now())
            await self._save(journal)
            self.journal = journal
            self.recorded.notify()
        self.publish()

    async def wait_until_reported(self) -> None:
        """Return once the control plane has stored a report of the journal's present phase."""

        def is_reported() -> bool:
            report, journal = self.sync.answered_report, self.journal
            return bool(report and (report.serial, report.phase) == (journal.serial, journal.phase))

        await self.sync.wakeup.until(is_reported)

    async def inspect(self) -> None:
        self.inspections += 1
        try:
            found = await self.host.inspect()
        except Failure as error:
            found = Inspection((Drift(path="/", difference=f"cannot be checked: {error}"),))
        if found != self.inspection:
            self.inspection = found
            self.sync.wakeup.notify()
            for drift in found.drift:
                log.warning("drift", node=self.name, path=drift.path, difference=drift.difference)

    async def prune(self, wanted: Target | None) -> None:
        """Free the specs and images of all targets but the current, previous and wanted ones."""
        keep = self.journal.current, self.journal.previous, wanted
        try:
            await self.host.prune([target for target in keep if target])
        except Failure as error:
            log.failure("cannot free old specs and images", error, node=self.name)

    def set_pins(self, pins: tuple[PinReport, ...]) -> None:
        self.pins = pins
        self.publish()

    def set_failing_check(self, failing: FailingCheck | None) -> None:
        self.failing_check = failing
        self.publish()

    async def keep_saving_pins(self) -> None:
        """Save the status of pinned images, so that a restart does not report them gone."""
        kept = self.pins
        while True:
            await self.sync.wakeup.wait()
            while kept != self.pins:
                kept = self.pins
                with contextlib.suppress(Failure):
                    await self.host.save(_PINS, msgspec.json.encode(kept))

    def publish(self) -> None:
        within = BRIEF_SECONDS if self._may_be_brief() else 0
        self.sync.send(self._report(), tracing.traceparent(), within=within)

    def _may_be_brief(self) -> bool:
        attempt = self.journal.attempt
        if not attempt or attempt.step != Step.APPLYING or attempt.work.actions:
            return False
        # If the node dies now, the control plane must know that it was in an update. A drain
        # request has told it so already, and a change of files alone disrupts nothing.
        return attempt.work.drain or attempt.work == Work()

    async def _save(self, journal: Journal) -> None:
        async for _ in backoff.Attempts():
            try:
                await self.host.save(journal_file.NAME, journal_file.encode(journal))
                self.unsaved = None
                return
            except Failure as error:
                log.failure("cannot write the journal", error, node=self.name)
                message = f"the agent cannot write its journal: {error}"
            # The change may be what filled the disk. A crash now would only repeat the failure.
            if journal.attempt and journal.attempt.step == Step.UNDOING:
                return
            begun = self.journal.attempt
            reason = FailureReason.UPDATE_STALLED if begun else FailureReason.STAGING_FAILED
            target = begun.target if begun else journal.pending
            self.unsaved = assignments.Failure(reason=reason, message=message, target=target)
            self.publish()

    def _report(self) -> Report:
        journal, failure = self.journal, self.journal.failure or self.unsaved
        if failed := journal.failed_rollback:
            what = "update is stalled" if journal.attempt else "target cannot be staged"
            also = f"; and the next {what}: {failure.message}" if failure else ""
            failure = replace(failed.failure, message=failed.failure.message + also)
        report = Report(
            name=self.name,
            serial=journal.serial,
            phase=journal.phase,
            since=journal.since,
            facts=self.facts,
            current=journal.current,
            previous=journal.previous,
            pending=journal.pending,
            reboots=journal.reboots,
            failure=failure,
            drift=self.inspection.drift,
            # A grant is of no use while the target cannot be staged.
            forced=self.inspection.forced
            and not (journal.attempt or journal.phase == Phase.STAGING),
            drain=journal.drain,
            pins=self.pins,
            addresses=self.addresses,
            updates=self.updates,
            rollback_cause=journal.attempt.cause if journal.attempt else "",
            failing_check=None if journal.attempt else self.failing_check,
        )
        if self.older_store:
            failure, serial = self.older_store
            idle = replace(report, phase=Phase.IDLE, pending=None, reboots=False)
            return replace(idle, failure=failure, serial=max(serial, journal.serial))
        if self.staging:
            target, since = self.staging
            return replace(report, phase=Phase.STAGING, pending=target, since=since, reboots=False)
        return report
