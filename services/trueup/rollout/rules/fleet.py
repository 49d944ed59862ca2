"""The fleet at one instant: each pool's target, and each node's state and desired target.

Rollout, status, `explain` and `plan` all start from this, so they cannot disagree.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, cached_property, partial

from msgspec.structs import replace

from trueup.core.domain.builtin import MASTER, WORKER
from trueup.core.domain.lookups import policies_for
from trueup.core.domain.membership import Membership, memberships
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import R, View
from trueup.core.ignition.variables import values_for
from trueup.core.versions.capabilities import SOAK_CHECKS
from trueup.render.rules import inputs
from trueup.rollout.rules import goals, lineage, node_state, pins, shares
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.node_state import same_contents
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.assignments import Assignment, PinnedSet, Presence, Report
from trueup_schemas.drains import ClusterNode, DrainResult
from trueup_schemas.gates import GateAnswer
from trueup_schemas.ledger import Ledger, Progress
from trueup_schemas.machines import Retirement
from trueup_schemas.names import AUTO_REPAIR
from trueup_schemas.nodes import Node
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
    nodes: list[PoolNode] = field(default_factory=list)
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
        return [node for node in self.nodes if node.rolled_back or node.failed_its_soak]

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
        at_rest = (node.updated or (node.rolled_back and not node.slot) for node in self.nodes)
        return bool(self.failed) and all(at_rest)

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
    def repairs_in_place(self) -> bool:
        """A gate or an earlier pool must not hold a repair, so the repair leaves the change out."""
        return any(policy.spec.gates or policy.spec.after for policy in self.policies)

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

    def cannot_watch(self, node: PoolNode) -> bool:
        """Whether the node's agent is too old to repeat the pool's health checks during a soak."""
        lacks = node.report and SOAK_CHECKS not in node.report.facts.capabilities
        return bool(lacks and any(policy.spec.health_checks for policy in self.policies))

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

    @cached_property
    def rolled_out(self) -> bool:
        """Whether every node is in service on what the pool's inputs call for."""
        all_there = all(node.updated and node.ready for node in self.nodes)
        return bool(self.goal.target) and not self.reverted and all_there

    @property
    def updated(self) -> bool:
        return self.rolled_out and all(node.pinned for node in self.nodes)


@dataclass(frozen=True)
class Fleet:
    pools: Mapping[str, Pool]
    nodes: Mapping[str, PoolNode]
    """Every node, whether or not it is in a pool."""


def read_fleet(view: View, *, only: str = "") -> Fleet:
    """With `only`, the fleet has just that pool's nodes, and reads no other node's records."""
    ledger = view.get(Ledger, Ledger.NAME) or Ledger(name=Ledger.NAME)
    resources = view.all(MachineConfigPool)
    pools = {name: _pool(view, resources[name], ledger) for name in sorted(resources)}
    nodes = {node.name: node for node in _read_nodes(view, ledger, only)}
    pins_of = cache(partial(_pins, view))
    for node in nodes.values():
        if pool := pools.get(node.membership.pool):
            pool.nodes.append(node)
            node.pins = pins_of(node.membership)
            node.note_reboot_requests(pool.resource)
        for name in node.membership.contested:
            pools[name].contested.append(node)
    for pool in pools.values():
        _set_desired(pool)
    return Fleet(pools, nodes)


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


def _read_nodes(view: View, ledger: Ledger, only: str) -> Iterator[PoolNode]:
    def by_node(kind: type[R]) -> Callable[[str], R | None]:
        return partial(view.get, kind) if only else view.all(kind).get

    nodes, retirements, membership_of = view.all(Node), view.all(Retirement), memberships(view)
    report, assignment, presence = by_node(Report), by_node(Assignment), by_node(Presence)
    cluster, drain = by_node(ClusterNode), by_node(DrainResult)
    for name in sorted(name for name in nodes if not only or membership_of[name].pool == only):
        yield PoolNode(
            nodes[name],
            report(name),
            assignment(name),
            presence(name),
            cluster(name),
            drain(name),
            ledger.slots.get(name),
            membership_of[name],
            name in retirements,
        )


def _pins(view: View, membership: Membership) -> tuple[PinnedSet, ...]:
    """As in MCO, a worker in a custom pool also has the worker pool's sets, each only once."""
    names = [membership.pool]
    if membership.pool != MASTER and WORKER in membership.matched:
        names.append(WORKER)
    sets = {pin.name: pin for name in names for pin in pins.pins_for(view, name)}
    return tuple(sets[name] for name in sorted(sets))


def _set_desired(pool: Pool) -> None:
    target, variables = pool.target, pool.variables
    for node in pool.nodes if target else ():
        try:
            values = values_for(node.resource, variables) if variables else None
        except Refused as refusal:
            node.missing_values = "; ".join(map(str, refusal.problems))
        else:
            node.desired = replace(target, values=values) if target and values else target
