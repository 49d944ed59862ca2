"""The fleet at one instant: each pool's target, and each node's state and desired target.

Rollout, status, `explain` and `plan` all start from this, so they cannot disagree.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from msgspec.structs import replace

from trueup.core.domain.lookups import policies_for
from trueup.core.domain.view import View
from trueup.render.rules import inputs
from trueup.rollout.rules import goals, lineage, node_state, pins, shares
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.node_index import NodeIndex
from trueup.rollout.rules.node_state import same_contents
from trueup.rollout.rules.nodes import Nodes
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.targets import Intent
from trueup_schemas.gates import GateAnswer
from trueup_schemas.ledger import Ledger, Progress
from trueup_schemas.machines import Retirement
from trueup_schemas.names import AUTO_REPAIR, REBOOT
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.targets import Target

READS = (*goals.READS, *node_state.READS, *pins.READS, GateAnswer, Retirement)


@dataclass
class Pool:
    """A pool and its nodes. `pause`, `no_target` and `halt` are None unless they hold it back."""

    resource: MachineConfigPool
    goal: inputs.PoolGoal
    policies: list[RolloutPolicy]
    progress: Progress
    """The stored progress, less what was about another target or an earlier pool of this name."""
    retargeted: bool = False
    """Whether the stored progress was about another target."""
    gate_answer: GateAnswer | None = None
    nodes: Nodes = field(default_factory=Nodes)
    contested: list[PoolNode] = field(default_factory=list)
    """The nodes that are in no pool because both this and another custom pool select them."""

    @property
    def name(self) -> str:
        return self.resource.key

    @cached_property
    def pause(self) -> Blocker | None:
        return Blocker(Reason.PAUSED, "the pool is paused") if self.resource.spec.paused else None

    @property
    def no_target(self) -> Blocker | None:
        return Blocker(self.goal.lack, self.goal.message) if self.goal.lack else None

    @cached_property
    def steps(self) -> dict[int, shares.Terms]:
        return shares.canary_steps(self.policies, self.nodes)

    @cached_property
    def max_failures(self) -> int:
        given = (policy.spec.max_failures for policy in self.policies)
        return min((shares.share_of(n, len(self.nodes)) for n in given if n is not None), default=0)

    @cached_property
    def failed(self) -> list[PoolNode]:
        return list(self.nodes.where(_has_failed))

    @cached_property
    def halt(self) -> Blocker | None:
        return self.halt_by(self.failed)

    def halt_by(self, failed: Sequence[PoolNode]) -> Blocker | None:
        """A canary that fails halts the rollout, and so do more failures than `maxFailures`."""
        too_many = len(failed) > self.max_failures
        for node in failed:
            if (too_many or self._failed_as_canary(node)) and (fault := node.fault()):
                message = fault.message
                if too_many and self.max_failures:
                    message += f"; {len(failed)} nodes have failed, and maxFailures allows "
                    message += str(self.max_failures)
                return Blocker(Reason.HALTED, message, fault.since).of(node.name)
        return None

    def _failed_as_canary(self, node: PoolNode) -> bool:
        progress, values = self.progress, self.progress.new_values
        # A step may open again, as when the pool grows. That makes no earlier failure a canary's.
        if node.failed_its_soak or node.name in progress.tolerated:
            return node.failed_its_soak
        last = max(self.steps, default=0)
        if self.target != progress.last_good and progress.passed < last:
            return True
        return bool(values and node.name in values.nodes and values.passed < last)

    @property
    def ended_with_failures(self) -> bool:
        """Whether every node has tried the target, and only those that rolled back lack it."""
        return bool(self.failed) and not self.nodes.where(_has_yet_to_try)

    def goes_back(self, node: PoolNode) -> bool:
        """Whether the node's next update reverts a change, by `onFailure` or by a user's undo."""
        report, current, desired = node.report, node.current, node.desired
        if not (report and current and desired):
            return False
        earlier_values = same_contents(current, desired) and report.previous == desired
        return bool(
            self.reverted or earlier_values or lineage.undoes(self.progress, current, desired)
        )

    @cached_property
    def quiet_time(self) -> timedelta:
        return max((policy.spec.quiet_time for policy in self.policies), default=timedelta())

    @cached_property
    def quiet_period(self) -> Blocker | None:
        """A new target waits, in case the tool that caused it has more objects to write."""
        if not (self.quiet_time and (self.retargeted or self.progress.quiet_since)):
            return None
        longest = max(self.policies, key=lambda policy: policy.spec.quiet_time).spec.quiet_period
        message = f"the pool's target must first stay the same for {longest}"
        return Blocker(Reason.QUIET_PERIOD, message, self.progress.quiet_since)

    @property
    def repairs_drift(self) -> bool:
        return self.resource.metadata.annotations.get(AUTO_REPAIR) == "true"

    @property
    def reverts(self) -> bool:
        return any(policy.spec.on_failure == "Revert" for policy in self.policies)

    @property
    def has_checks(self) -> bool:
        return any(policy.spec.health_checks for policy in self.policies)

    @property
    def has_gates(self) -> bool:
        return any(policy.spec.gates for policy in self.policies)

    @cached_property
    def reverted(self) -> str:
        """Why the pool went back to its last good target, if it did."""
        return self.progress.reverted if self.goal.target and self.reverts else ""

    @property
    def target(self) -> Target | None:
        return self.progress.last_good if self.reverted else self.goal.target

    @property
    def reverted_agent(self) -> str:
        """The agent version that a revert undoes, if the last good target names none to go to."""
        failed, good = self.goal.target, self.progress.last_good
        return failed.agent if self.reverted and failed and good and not good.agent else ""

    @property
    def variables(self) -> tuple[str, ...]:
        if self.reverted or not self.goal.rendering:
            return self.progress.variables
        return self.goal.rendering.variables

    @property
    def intent(self) -> Intent:
        return Intent(
            pool=self.name,
            target=self.target,
            variables=self.variables,
            last_good=self.progress.last_good,
            last_good_variables=self.progress.variables,
            reboot_asked=self.resource.metadata.annotations.get(REBOOT, ""),
            paused=bool(self.pause),
            repairs_drift=self.repairs_drift,
            # A gate or an earlier pool must not hold a repair, so the repair leaves the change out.
            repairs_in_place=any(it.spec.gates or it.spec.after for it in self.policies),
        )

    @cached_property
    def rolled_out(self) -> bool:
        """Whether every node is in service on what the pool's inputs call for."""
        return bool(self.goal.target) and not (self.reverted or self.nodes.where(_is_behind))

    @property
    def updated(self) -> bool:
        return self.rolled_out and not self.nodes.where(lacks_pins)


@dataclass(frozen=True)
class Fleet:
    pools: Mapping[str, Pool]
    nodes: Mapping[str, PoolNode]
    """Every node, whether or not it is in a pool."""
    by_pool: Mapping[str, Nodes]
    """The same nodes by pool, with those that are in none under ""."""
    orphans: Collection[str]
    """The Assignments whose Nodes are gone."""

    def where(self, test: Callable[[PoolNode], bool]) -> Iterator[PoolNode]:
        return (node for nodes in self.by_pool.values() for node in nodes.where(test))


def read_fleet(view: View) -> Fleet:
    """Like the view, the fleet is valid until the next `await`."""
    index = view.index(NodeIndex)
    pools = _read_pools(view, index, sorted(view.all(MachineConfigPool)))
    by_pool = {name: index.by_pool[name] for name in ("", *pools)}
    for node in by_pool[""].where(_is_contested):
        for name in node.membership.contested:
            pools[name].contested.append(node)
    return Fleet(pools, index.nodes, by_pool, index.orphans)


def read_pool(view: View, name: str) -> Pool:
    """One pool, without the cost of working out the others. It lists no contested nodes."""
    return _read_pools(view, view.index(NodeIndex), [name])[name]


def _read_pools(view: View, index: NodeIndex, names: Sequence[str]) -> dict[str, Pool]:
    ledger = view.get(Ledger, Ledger.NAME) or Ledger(name=Ledger.NAME)
    pools = {name: _pool(view, view.all(MachineConfigPool)[name], ledger) for name in names}
    index.update(view, {name: pool.intent for name, pool in pools.items()}, ledger.slots)
    for name, pool in pools.items():
        pool.nodes = index.by_pool[name]
    return pools


def _pool(view: View, resource: MachineConfigPool, ledger: Ledger) -> Pool:
    policies = policies_for(view, resource)
    progress = ledger.pools.get(resource.key)
    if progress is None or progress.uid != resource.metadata.uid:
        progress = Progress(uid=resource.metadata.uid)
    goal = goals.goal_for(view, resource, policies, progress.patch_run)
    retargeted = goal.target not in (None, progress.target)
    if retargeted and goal.target:
        progress = _start_again(progress, goal.target)
    answer = view.get(GateAnswer, resource.key) if progress.gate_question else None
    return Pool(resource, goal, policies, progress, retargeted, answer)


def _start_again(progress: Progress, target: Target) -> Progress:
    progress = lineage.left_for(progress, target)
    progress = replace(progress, passed=0, soaking_since=None, reverted="", tolerated=())
    return replace(progress, target=target, promoted=False)


def _has_failed(node: PoolNode) -> bool:
    return node.rolled_back or node.failed_its_soak


def _has_yet_to_try(node: PoolNode) -> bool:
    return not (node.updated or (node.rolled_back and not node.slot))


def _is_behind(node: PoolNode) -> bool:
    return not (node.updated and node.ready)


def _is_contested(node: PoolNode) -> bool:
    return bool(node.membership.contested)


def lacks_pins(node: PoolNode) -> bool:
    return not node.pinned
