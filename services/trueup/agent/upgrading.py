"""Replaces the agent with another version. Both versions run this code, one after the other.

1. The old agent installs the new build beside itself, and waits for a grant.
2. It stops its own work, and runs the new build on trial, for a limited time.
3. The new agent reads the node's config, passes the health checks and gets a report through. Only
   then does it make itself the default, which is the build that the host starts.

Until that last moment the host starts the old build, also after a power cut. So the way back needs
nothing from the new one. The transitions are in `rules/upgrades.py`.
"""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, Protocol

import anyio
from opentelemetry.trace import StatusCode

from trueup.agent import health
from trueup.agent.control import Unsupported, explain
from trueup.agent.goals import Goals
from trueup.agent.reporter import Reporter
from trueup.agent.rules import upgrades
from trueup.agent.rules.journal import Journal
from trueup.agent.rules.states import Attempt, Upgrade
from trueup.core.domain.failure import Failure
from trueup.core.runtime.logs import Log
from trueup.core.runtime.tracing import Tracer
from trueup_schemas.agent_builds import AgentBuildSpec

HANDOVER_REPORT_SECONDS = 3
"""How long a trial waits for its report to be stored. That only helps status, so it is short."""

Download = Callable[[str], Awaitable[bytes]]

log = Log("agent")


class AgentBuilds(Protocol):
    """The self-contained builds on a host, by version. An agent in a venv has none."""

    async def installed(self) -> Collection[str]: ...

    async def default(self) -> str | None:
        """The version that the host starts."""

    async def install(self, build: AgentBuildSpec, download: Download) -> None:
        """Add a build beside the others. Safe to cancel."""

    async def prune(self, keep: Collection[str]) -> None: ...

    async def try_out(self, version: str, seconds: float) -> NoReturn:
        """End this agent, and run that version for at most so long. Then start the default."""

    def take_trial_failure(self) -> str:
        """Why the trial just before this agent's start failed, if there was one and it did."""

    async def leave_for(self, version: str) -> NoReturn:
        """Make that version the default, and end this agent so that the default starts."""


@dataclass
class Upgrader:
    node: Reporter
    goals: Goals
    builds: AgentBuilds | None
    tracer: Tracer
    rollback_after: float

    async def stage(self, upgrade: Upgrade, build: AgentBuildSpec | None) -> None:
        if self.builds and upgrade.version in await self.builds.installed():
            return
        if not (self.builds and build):
            raise Unsupported(f"the agent {upgrade.version} is not installed on this host")
        await self._prune()
        await self.builds.install(build, self.goals.download)

    async def run(self) -> None:
        """Take the steps of the journal's upgrade, until it ends or another agent takes over."""
        node = self.node
        trial_failure = self.builds.take_trial_failure() if self.builds else ""
        while (attempt := node.journal.attempt) and (upgrade := attempt.upgrade):
            name = "roll back agent" if attempt.step.is_rollback else "upgrade agent"
            log.info(name, node=node.name, version=upgrade.version, running=self._running)
            attributes = node.span_attributes(attempt.target) | {"trueup.agent": upgrade.version}
            with self.tracer.span(name, parent=attempt.traceparent, attributes=attributes) as span:
                try:
                    following = await self._take(attempt, upgrade, trial_failure)
                except Exception as error:
                    log.failure(f"{name} failed", error, node=node.name)
                    span.set_status(StatusCode.ERROR, explain(error))
                    following = node.journal.failed(explain(error))
                if following.attempt is None:
                    await node.inspect()
                await node.record(following)
        await self._prune()

    @property
    def _running(self) -> str:
        return self.node.facts.agent_version

    async def _take(self, attempt: Attempt, upgrade: Upgrade, trial_failure: str) -> Journal:
        builds, is_new = self.builds, self._running == upgrade.version
        if attempt.step.is_rollback:
            if builds and is_new:
                await builds.leave_for(upgrade.former)
            return upgrades.undone(self.node.journal)
        if trial_failure or builds is None:
            raise Failure(trial_failure or "an agent in a virtual environment took its place")
        if not is_new:
            with anyio.move_on_after(HANDOVER_REPORT_SECONDS):
                await self.node.wait_until_reported()
            await builds.try_out(upgrade.version, self._trial_seconds(attempt))
        if await builds.default() != upgrade.version:
            await self._prove_itself(attempt)
            await builds.leave_for(upgrade.version)
        return upgrades.kept(self.node.journal)

    def _trial_seconds(self, attempt: Attempt) -> float:
        """Allow time to start and time to connect, so that the new agent can say why it failed."""
        return 2 * self.rollback_after + sum(check.timeout_seconds for check in attempt.checks)

    async def _prove_itself(self, attempt: Attempt) -> None:
        node = self.node
        # An earlier version may not understand the config, and could then not roll back to it.
        if node.journal.current:
            await self.goals.find(node.journal.current)
        for check in attempt.checks:
            await health.pass_in_time(check, partial(node.host.check, check))
        with anyio.move_on_after(self.rollback_after):
            return await node.wait_until_reported()
        cause = node.sync.last_error or "no answer"
        raise Failure(f"it could not reach the control plane in {self.rollback_after:g} s: {cause}")

    async def _prune(self) -> None:
        """Remove unused builds, including a failed one, whose version may be published again."""
        try:
            if self.builds:
                await self.builds.prune((self._running, self.node.journal.previous_agent))
        except Failure as error:
            log.failure("cannot free old builds of the agent", error, node=self.node.name)
