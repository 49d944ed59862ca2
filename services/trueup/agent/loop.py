"""The agent's main loop, and the tasks that run beside it.

It reaches the world only through the protocols in `control.py`, so it also runs on virtual time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import anyio

from trueup.agent import logs, survey
from trueup.agent.control import ControlPlane, Host, Pins
from trueup.agent.goals import Goals
from trueup.agent.health import Soak
from trueup.agent.report_sync import ReportSync
from trueup.agent.reporter import Reporter
from trueup.agent.staging import Stager
from trueup.agent.steps import ROLLBACK_AFTER_SECONDS, Steps
from trueup.agent.upgrading import AgentBuilds, Upgrader
from trueup.core.domain.failure import Failure
from trueup.core.runtime.logs import Log
from trueup.core.runtime.tracing import Tracer
from trueup_schemas.assignments import HealthCheck

log = Log("agent")


@dataclass
class Agent:
    name: str
    host: Host
    control: ControlPlane
    pins: Pins
    tracer: Tracer
    now: Callable[[], datetime]
    rollback_after: float = ROLLBACK_AFTER_SECONDS
    builds: AgentBuilds | None = None

    async def run(self) -> None:
        """Carry on from the journal until cancelled. Cancellation has the effect of a crash."""
        sync, goals = ReportSync(self.control), Goals(self.host, self.control)
        node = self._node = await Reporter.load(self.name, self.host, sync, self.now)
        upgrader = Upgrader(node, goals, self.builds, self.tracer, self.rollback_after)
        stager = Stager(node, goals, upgrader, self.tracer)
        if not node.journal.attempt:
            await node.inspect()
        await survey.look(node)
        node.publish()
        async with anyio.create_task_group() as tasks:
            # Reports go out first, so that they can say if the disk is too full for the journal.
            tasks.start_soon(sync.run)
            await node.record(node.journal.restarted())
            tasks.start_soon(self._watch_for_drift)
            tasks.start_soon(self._forward_pins, stager)
            tasks.start_soon(node.keep_saving_pins)
            tasks.start_soon(survey.run, node)
            tasks.start_soon(survey.count_updates, node)
            tasks.start_soon(logs.answer_queries, self.host, sync)
            soak = Soak(self.host, self._soak_checks, node.set_failing_check)
            tasks.start_soon(soak.run, sync.wakeup)
            tasks.start_soon(self.pins.run, node.set_pins)
            if not (node.journal.attempt or node.journal.failed_rollback):
                await self._end_stale_trial()
            if node.journal.can_retry_rollback:
                await self._retry_rollback_if_unreachable()
            while True:
                if node.journal.attempt and node.journal.attempt.upgrade:
                    await upgrader.run()
                elif node.journal.attempt:
                    await Steps(node, goals, self.tracer, self.rollback_after).run()
                else:
                    await stager.follow()

    async def _end_stale_trial(self) -> None:
        """Remove the trial's guard, which remains in an older OS image that is booted by hand."""
        try:
            await self.host.end_trial(keep=False)
        except Failure as error:
            log.failure("cannot remove what a trial boot left", error, node=self.name)

    async def _retry_rollback_if_unreachable(self) -> None:
        """Retry a failed rollback if no delivery comes, as no fix could reach the node either."""
        node = self._node
        with anyio.move_on_after(self.rollback_after):
            await node.sync.wakeup.until(lambda: node.sync.delivery)
            return
        await node.record(node.journal.rollback_retried(node.facts.boot_id))

    async def _watch_for_drift(self) -> None:
        node = self._node
        while True:
            await self.host.disturbed()
            before = node.inspections
            async with node.writing:
                # An update changes watched files too, and ends with an inspection of its own.
                if node.inspections == before:
                    await node.inspect()
                node.publish()

    async def _forward_pins(self, stager: Stager) -> None:
        node, last = self._node, None
        while True:
            await node.sync.wakeup.wait()
            delivery, journal = node.sync.delivery, node.journal
            if delivery and (assignment := node.assignment):
                target = assignment.target
                blob = target.blob if target and target != journal.current else ""
                wanted = assignment.pins, delivery.registry_auth, stager.registry_settings.get(blob)
                # A boot, an update or a repair may have replaced the runtime's list of pins.
                inputs = wanted, node.facts.boot_id, journal.current, journal.repair
                if inputs != last:
                    self.pins.want(*wanted)
                last = inputs

    def _soak_checks(self) -> tuple[HealthCheck, ...]:
        assignment, journal = self._node.assignment, self._node.journal
        if not (assignment and assignment.soaking) or journal.attempt:
            return ()
        return assignment.checks if assignment.target == journal.current else ()
