"""What a pool's nodes should run: its config and image, an agent version, and its patch runs."""

from dataclasses import replace as with_fields
from datetime import datetime

from msgspec.structs import replace

from trueup.core.domain import digests
from trueup.core.domain.view import View
from trueup.core.versions.newer import first_newer
from trueup.render.rules import inputs
from trueup.render.rules.inputs import NoTargetReason, PoolGoal
from trueup_schemas.agent_builds import AgentBuild
from trueup_schemas.names import PATCH
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.settings import MachineConfiguration

READS = (*inputs.READS, RolloutPolicy, MachineConfiguration, AgentBuild)


def goal_for(
    view: View, pool: MachineConfigPool, policies: list[RolloutPolicy], patch_run: datetime | None
) -> PoolGoal:
    # Any policy counts, as what this release cannot read may be the selector.
    settings = (*view.all(RolloutPolicy).values(), *view.all(MachineConfiguration).values())
    if message := first_newer(settings):
        return PoolGoal(lack=NoTargetReason.NEWER_RELEASE, message=message)
    goal = _with_patches(inputs.goal(view, pool), pool, patch_run)
    askers = {policy.spec.agent_version: policy.key for policy in policies}
    askers.pop("", None)
    if not (askers and goal.target):
        return goal
    if len(askers) > 1:
        asked = " and ".join(f"{name} asks for {version}" for version, name in askers.items())
        message = f"the pool's RolloutPolicies disagree on agentVersion: {asked}"
        return with_fields(goal, target=None, lack=NoTargetReason.AGENT_CONFLICT, message=message)
    (version,) = askers
    return with_fields(goal, target=replace(goal.target, agent=version))


def _with_patches(goal: PoolGoal, pool: MachineConfigPool, scheduled: datetime | None) -> PoolGoal:
    """A pool that has an OS image is patched by a newer image, and by nothing else."""
    asked = pool.metadata.annotations.get(PATCH)
    runs = tuple(digests.of_values(run)[:12] for run in (asked, scheduled) if run)
    if not (runs and goal.target) or goal.target.image:
        return goal
    return with_fields(goal, target=replace(goal.target, patches=runs))
