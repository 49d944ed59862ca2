"""What the agent does between attempts: it stages its target at once, and waits for a grant.

Staging fetches and checks all that a target needs, and leaves the host as it is. A grant starts an
attempt, which `steps.py` carries out.
"""

import anyio
from msgspec.structs import replace

from trueup.agent.control import Unsupported, explain
from trueup.agent.goals import Goals
from trueup.agent.reporter import Reporter
from trueup.agent.rules import upgrades
from trueup.agent.rules.journal import Journal, inputs_digest
from trueup.agent.rules.restore_guard import RestoreGuard
from trueup.agent.rules.states import Upgrade, Work
from trueup.agent.upgrading import Upgrader
from trueup.agent.work import work_for
from trueup.core.domain.failure import Failure
from trueup.core.ignition.changes import Changes, between
from trueup.core.ignition.registries.settings import Settings
from trueup.core.runtime import backoff
from trueup.core.runtime.logs import Log
from trueup.core.runtime.tracing import Tracer
from trueup.core.versions.capabilities import FETCHED_FILES, why_unsupported
from trueup_schemas.assignments import Assignment, Delivery, FailureReason
from trueup_schemas.disruption import DisruptionPolicy
from trueup_schemas.targets import Target

QUICK_SECONDS = 1
"""Staging that takes less time than this is not reported, which saves a write to the store."""
UNSUPPORTED_SECONDS = 30
"""How often to check whether someone has given the host what it lacked, such as a user."""
REST_FACTOR = 3
"""After a failure, a node rests this many times as long as it worked. A large download with a wrong
hash would otherwise keep its server busy for the whole fleet."""
LONGEST_REST_SECONDS = 600

_Staged = tuple[Changes, Work] | Upgrade

log = Log("agent")


class Stager:
    def __init__(self, node: Reporter, goals: Goals, upgrader: Upgrader, tracer: Tracer) -> None:
        self._node, self._goals, self._upgrader, self._tracer = node, goals, upgrader, tracer
        self._host, self._sync = node.host, node.sync
        self._guard = RestoreGuard()
        self._failures = 0
        self.registry_settings: dict[str, Settings] = {}
        """The registry settings of the staged target, by the digest of its spec."""

    async def follow(self) -> None:
        """Answer the newest delivery. Return when an attempt begins, or it is time to try again."""
        node, sync = self._node, self._sync
        seen = sync.delivery, node.inspection
        retry = await self._answer(sync.delivery) if sync.delivery else None
        if not node.journal.attempt:
            self._goals.close()
            with anyio.move_on_after(retry):
                await sync.wakeup.until(lambda: seen != (sync.delivery, node.inspection))

    async def _answer(self, delivery: Delivery) -> float | None:
        """Return the seconds after which to try again, or None if the delivery is answered."""
        node = self._node
        await node.record(upgrades.running(node.journal, node.facts.agent_version))
        if failure := self._guard.check(node.journal, delivery):
            node.older_store = failure, delivery.assignment.serial if delivery.assignment else 0
            node.publish()
            return None
        node.older_store = None
        await node.record(node.journal.saw_epoch(delivery.epoch))
        if (assignment := node.assignment) is None:
            return None
        if assignment.target is None or not await self._has_work(assignment):
            await node.record(node.journal.satisfied(assignment))
            return None
        await node.record(node.journal.retargeted(assignment.target))
        attributes = node.span_attributes(assignment.target)
        with self._tracer.span("stage", parent=delivery.traceparent, attributes=attributes):
            return await self._prepare(assignment.target, assignment.policy, delivery)

    async def _has_work(self, assignment: Assignment) -> bool:
        node, journal = self._node, self._node.journal
        if journal.rejected == inputs_digest(assignment):
            return False
        if journal.failed_rollback or assignment.target != journal.current:
            return True
        if assignment.reboot_from == node.facts.boot_id:
            return True
        if assignment.repair == journal.repair:
            return False
        await node.inspect()
        return bool(node.inspection.drift or node.inspection.forced)

    async def _prepare(
        self, target: Target, policy: DisruptionPolicy, delivery: Delivery
    ) -> float | None:
        node, began = self._node, anyio.current_time()
        outcome = await self._stage_unless_superseded(target, policy, delivery)
        # The grant is read only now, as it may have come or gone in the meantime.
        assignment, newest, journal = node.assignment, self._sync.delivery, node.journal
        if outcome is None or not (assignment and newest):
            return 0
        if _staged_parts(assignment) != _staged_parts(delivery.assignment):
            return 0
        if isinstance(outcome, Exception):
            rest = min(REST_FACTOR * (anyio.current_time() - began), LONGEST_REST_SECONDS)
            return max(await self._record_failure(assignment, outcome), rest)
        self._failures = 0
        if isinstance(outcome, Upgrade):
            boot, trace = node.facts.boot_id, newest.traceparent
            begun = upgrades.granted(journal, assignment, outcome, boot, trace)
            await node.record(begun if assignment.granted else journal.staged(assignment, Work()))
            return None
        changes, work = outcome
        begun = journal.granted(assignment, work, node.facts.boot_id, newest.traceparent)
        if journal.current is None and not (changes or work.reboot):
            return await self._adopt(assignment, begun)
        await node.record(begun if assignment.granted else journal.staged(assignment, work))
        return None

    async def _stage_unless_superseded(
        self, target: Target, policy: DisruptionPolicy, delivery: Delivery
    ) -> _Staged | Exception | None:
        node, outcome = self._node, list[_Staged | Exception]()

        def superseded() -> bool:
            return node.assignment is None or node.assignment.target != target

        async def stage() -> None:
            try:
                outcome.append(await self._stage(target, policy, delivery))
            except Exception as error:
                # The gateway refuses a withdrawn target a moment before the node hears of that.
                await self._sync.catch_up()
                outcome.append(error)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stage)
            with anyio.move_on_after(QUICK_SECONDS):
                await self._sync.wakeup.until(superseded)
            if node.journal.pending != target and not superseded():
                node.staging = target, node.now()
                node.publish()
            await self._sync.wakeup.until(superseded)
            tasks.cancel_scope.cancel()
        node.staging = None
        return outcome[0] if outcome else None

    async def _stage(self, target: Target, policy: DisruptionPolicy, delivery: Delivery) -> _Staged:
        node, host, assignment = self._node, self._host, delivery.assignment
        assert assignment
        if cause := why_unsupported(assignment, node.facts):
            raise Unsupported(cause)
        if upgrade := upgrades.needed(node.journal, assignment, node.facts.agent_version):
            await self._upgrader.stage(upgrade, assignment.agent_build)
            return upgrade
        goal, current = await self._goals.fetch(target), node.journal.current
        if assignment.pins:
            # Pinned images do not wait for a grant, so neither can the mirrors that they need.
            self.registry_settings = {target.blob: await host.registry_settings(goal)}
            self._sync.wakeup.notify()
        if target.image or FETCHED_FILES in target.needs:
            # What was staged and superseded would otherwise pile up in a paused pool.
            await node.prune(target)
        changes = await host.stage(goal, delivery.registry_auth)
        if old := current and await self._goals.find(current):
            # The work covers what `trueup plan` predicted, and also whatever has drifted.
            images = old.target.image, target.image
            changes = between(old.spec, goal.spec, images=images) | changes
        owes_reboot = assignment.reboot_from == node.facts.boot_id
        force = bool(node.inspection.forced or node.journal.failed_rollback or owes_reboot)
        work = await work_for(host, goal.spec.config, changes, policy, force=force)
        is_patch_run = target.asks_for_upgrade(current, node.journal.previous)
        if is_patch_run and await host.stage_upgrade(goal):
            work = replace(work, drain=True, patch=True)
        return changes, work

    async def _record_failure(self, assignment: Assignment, error: Exception) -> float:
        node, unsupported = self._node, isinstance(error, Unsupported)
        reason = FailureReason.UNSUPPORTED if unsupported else FailureReason.STAGING_FAILED
        failed = node.journal.staging_failed(assignment, reason, explain(error))
        if failed.failure != node.journal.failure:
            log.failure("cannot stage", error, node=node.name)
        await node.record(failed)
        self._failures += 1
        return UNSUPPORTED_SECONDS if unsupported else backoff.delay(self._failures)

    async def _adopt(self, assignment: Assignment, begun: Journal) -> float | None:
        """Take over a host that already matches its first target, which needs no grant."""
        async with self._node.writing:
            try:
                await self._host.write(await self._goals.recall(assignment.target))
            except Failure as error:
                return await self._record_failure(assignment, error)
            await self._node.inspect()
            await self._node.record(begun.verified())
            return None


def _staged_parts(assignment: Assignment | None) -> object:
    """What staging looks at. If any of it changes, the node stages again."""
    return assignment and (
        assignment.target,
        assignment.policy,
        assignment.needs,
        assignment.reverted_agent,
        assignment.reboot_from,
    )
