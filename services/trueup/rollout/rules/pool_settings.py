"""The settings that a pool's assignments carry besides the target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from trueup.builder.rules import layering
from trueup.core.domain.lookups import settings_of
from trueup.core.domain.view import View
from trueup.render.rules.inputs import NoTargetReason
from trueup.rollout.rules.boot_fallback import setting_of
from trueup.rollout.rules.fleet import Pool
from trueup_schemas.agent_builds import AgentBuild, AgentBuildSpec
from trueup_schemas.assignments import Assignment, BootFallback, HealthCheck
from trueup_schemas.disruption import DisruptionPolicy

REBOOT_TIMEOUT = timedelta(minutes=30)
"""The default for `rebootTimeout`. A large server can spend twenty minutes in firmware."""


@dataclass(frozen=True)
class PoolSettings:
    pool: str = ""
    policy: DisruptionPolicy = field(default_factory=DisruptionPolicy)
    checks: tuple[HealthCheck, ...] = ()
    pull_secrets: tuple[str, ...] = ()
    reboot_timeout: timedelta = REBOOT_TIMEOUT
    boot_fallback: BootFallback = field(default_factory=BootFallback)
    agent_builds: Mapping[str, AgentBuildSpec] = field(default_factory=dict)
    reverted_agent: str = ""
    is_newer: bool = False
    """Whether the pool has inputs that only a newer release understands."""

    def cause_retry(self, failed: Assignment | None) -> bool:
        """Whether a change to these settings makes a node retry a target that it rolled back."""
        return failed is not None and (failed.policy, failed.checks) != (self.policy, self.checks)


def settings_for(view: View, pool: Pool) -> PoolSettings:
    disruption = settings_of(view).node_disruption_policy or DisruptionPolicy()
    # The last good target is the way out of a failed check, so the check must not bar it.
    policies = () if pool.reverted else pool.policies
    checks = tuple(check for policy in policies for check in policy.spec.health_checks)
    limits = (policy.spec.reboot_time_limit for policy in pool.policies)
    timeout = min((limit for limit in limits if limit is not None), default=REBOOT_TIMEOUT)
    return PoolSettings(
        pool=pool.name,
        policy=disruption,
        checks=checks,
        pull_secrets=layering.pull_secrets(view, pool.name),
        reboot_timeout=timeout,
        boot_fallback=setting_of(pool.policies),
        agent_builds={name: build.spec for name, build in view.all(AgentBuild).items()},
        reverted_agent=pool.reverted_agent,
        is_newer=pool.goal.lack == NoTargetReason.NEWER_RELEASE,
    )
