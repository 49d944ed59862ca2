"""Carries out an attempt, step by step. A crash may cut any step short, and it is then repeated.

A step that raises has failed, and `Journal.failed` decides what follows. So if the host does not
reboot, or comes up unhealthy or out of reach, the node writes its last good target back, and
reboots again if it had booted on the new one.
"""

from functools import partial

import anyio
from opentelemetry.trace import StatusCode

from trueup.agent import health, logs
from trueup.agent.control import Goal, explain
from trueup.agent.goals import Goals
from trueup.agent.reporter import Reporter
from trueup.agent.rules.journal import Journal, inputs_digest
from trueup.agent.rules.states import Attempt, Step, Work
from trueup.agent.work import require_units
from trueup.core.domain.failure import Failure
from trueup.core.runtime import backoff
from trueup.core.runtime.logs import Log
from trueup.core.runtime.tracing import Tracer

ROLLBACK_AFTER_SECONDS = 300
"""How long the control plane gets to answer after a change. A slow network must fit in it."""
REBOOT_REPORT_SECONDS = 3
"""How long a reboot waits for its report to be stored. That only helps status, so it is short."""

_SPANS = {
    Step.DRAINING: "await drain",
    Step.APPLYING: "apply",
    Step.REBOOTING: "reboot",
    Step.VERIFYING: "verify",
    Step.UNDOING: "roll back",
    Step.REBOOTING_BACK: "reboot back",
    Step.SETTLING: "verify rollback",
}

log = Log("agent")


class Steps:
    def __init__(self, node: Reporter, goals: Goals, tracer: Tracer, rollback_after: float) -> None:
        self._node, self._goals, self._tracer = node, goals, tracer
        self._host, self._sync, self._facts = node.host, node.sync, node.facts
        self._rollback_after = rollback_after

    async def run(self) -> None:
        """Take the steps of the journal's attempt until it ends."""
        node = self._node
        if (attempt := node.journal.attempt) and attempt.step == Step.DRAINING:
            await self._take_and_record(attempt)
        async with node.writing:
            while attempt := node.journal.attempt:
                await self._take_and_record(attempt)
        await node.prune(node.journal.pending)

    async def _take_and_record(self, attempt: Attempt) -> None:
        node, journal, name = self._node, self._node.journal, _SPANS[attempt.step]
        log.info(attempt.step.lower(), node=node.name, config=attempt.target.config)
        # A span cannot stay open through a reboot, so it is backdated afterwards.
        start = int(journal.since.timestamp() * 1e9) if attempt.step == Step.REBOOTING else None
        attributes = node.span_attributes(attempt.target)
        with self._tracer.span(
            name, parent=attempt.traceparent, attributes=attributes, start_ns=start
        ) as span:
            try:
                following = await self._take(journal, attempt)
            except Exception as error:
                log.failure(f"{name} failed", error, node=node.name)
                span.set_status(StatusCode.ERROR, explain(error))
                following = journal.failed(explain(error))
                if not attempt.step.is_rollback:
                    await logs.keep_last_lines(self._host, _units_named(attempt, explain(error)))
            node.facts = self._facts
            if following.attempt is None:
                await node.inspect()
            await node.record(following)

    async def _take(self, journal: Journal, attempt: Attempt) -> Journal:
        """Take the attempt's step, and return the journal that follows it."""
        if attempt.step == Step.DRAINING:
            return await self._wait_for_drain(journal, attempt)
        target = journal.current if attempt.step.is_rollback else attempt.target
        goal = await self._goals.recall(target, is_rollback=attempt.step.is_rollback)
        match attempt.step:
            case Step.APPLYING if attempt.work.patch and not attempt.patched:
                needs_reboot = await self._host.upgrade(on_trial=attempt.on_trial)
                return journal.patched(needs_reboot=needs_reboot)
            case Step.APPLYING:
                await self._apply(attempt, goal)
                return journal.applied(self._facts.boot_id)
            case Step.REBOOTING | Step.REBOOTING_BACK:
                await self._reboot(attempt)
                if fallback := await self._host.fallback(goal):
                    return journal.fell_back(fallback, self._facts.boot_id)
                if journal.changes_image:
                    await (self._undo if goal.is_rollback else self._host.write)(goal)
                return journal.booted()
            case Step.VERIFYING:
                # The power may have failed since the reboot, which ends a trial too.
                if attempt.on_trial and (fallback := await self._host.fallback(goal)):
                    return journal.fell_back(fallback, self._facts.boot_id)
                await self._verify(attempt, goal)
                await self._host.end_trial(keep=True)
                return journal.verified()
            case Step.UNDOING:
                await self._undo(goal)
                return journal.undone(self._facts.boot_id)
            case Step.SETTLING:
                return journal.settled(await self._verify_rollback(goal, attempt.work))

    async def _wait_for_drain(self, journal: Journal, attempt: Attempt) -> Journal:
        while True:
            delivery, assignment = self._sync.delivery, self._node.assignment
            if delivery and delivery.epoch != journal.epoch:
                return journal.revoked()
            if delivery and assignment:
                if not assignment.granted or inputs_digest(assignment) != attempt.terms:
                    return journal.revoked()
                if delivery.drained == journal.drain:
                    return journal.drained(self._facts.boot_id)
            await self._sync.wakeup.wait()

    async def _apply(self, attempt: Attempt, goal: Goal) -> None:
        if attempt.on_trial:
            await self._host.try_out(goal, attempt.deadline_seconds)
            return
        if self._node.journal.failed_rollback:
            # The failed rollback may have left a trial in force, which would undo this change too.
            await self._host.end_trial(keep=False)
        await self._host.write(goal)
        for action in attempt.work.actions:
            await self._host.act(action)

    async def _reboot(self, attempt: Attempt) -> None:
        if self._facts.boot_id == attempt.last_boot:
            with anyio.move_on_after(REBOOT_REPORT_SECONDS):
                await self._node.wait_until_reported()
            await self._host.reboot()
            self._facts = await self._host.facts()

    async def _verify(self, attempt: Attempt, goal: Goal) -> None:
        await require_units(self._host, attempt.work.awaited)
        await self._host.settle(attempt.work.units)
        await self._host.verify(goal)
        for check in attempt.checks:
            await health.pass_in_time(check, partial(self._host.check, check))
        lost = f"the control plane was out of reach for {self._rollback_after:g} s"
        # A sandbox cannot have changed the network, so the connection that it has is proof enough.
        if self._facts.host != "sandbox":
            await health.retry_for(self._sync.control.probe, self._rollback_after, lost)
        with anyio.move_on_after(self._rollback_after):
            return await self._node.wait_until_reported()
        raise Failure(f"{lost}: {self._sync.last_error or 'no answer'}")

    async def _undo(self, goal: Goal) -> None:
        """Write the old target. Keep trying while the control plane is out of reach."""
        while True:
            try:
                await self._host.write(goal)
                return await self._host.end_trial(keep=False)
            except Failure:
                if await self._is_in_reach():
                    raise
            await anyio.sleep(backoff.LONGEST_SECONDS)

    async def _is_in_reach(self) -> bool:
        try:
            await self._sync.control.probe()
        except Failure:
            return False
        return True

    async def _verify_rollback(self, goal: Goal, work: Work) -> str:
        try:
            await self._host.verify(goal)
        except Failure:
            # Whatever else is wrong, the units must not keep running on the change that failed.
            await self._restart_units(work)
            raise
        return await self._restart_units(work)

    async def _restart_units(self, work: Work) -> str:
        """Repeat the actions, and return the first error, as a unit may never have worked."""
        actions = [partial(self._host.act, action) for action in work.actions]
        first_error = ""
        for call in (*actions, partial(self._host.settle, work.units)):
            try:
                await call()
            except Failure as error:
                first_error = first_error or str(error)
        return first_error


def _units_named(attempt: Attempt, error: str) -> list[str]:
    """The attempt's units that an error mentions, longest first, as one may contain another."""
    watched = (*attempt.work.units, *(check.unit for check in attempt.checks))
    return sorted((unit for unit in watched if unit and unit in error), key=len, reverse=True)
