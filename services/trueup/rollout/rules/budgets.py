"""A budget limits how many nodes may be unavailable at once, for whatever reason.

Each pool has its own. A RolloutPolicy can add one that its pools share, and one for each zone.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from trueup.rollout.rules.blockers import UPDATING, Blocker, Reason
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.shares import node_count
from trueup_schemas.policies import Topology

NODES_NAMED = 3
MOST_SLOTS = 20_000
"""No more nodes than this update at once, so that the ledger fits into one record."""


@dataclass
class Budget:
    owner: str
    limit: int
    unavailable: dict[str, PoolNode]
    _full: Blocker | None = None

    def has_room(self, node: PoolNode) -> bool:
        return node.name in self.unavailable or len(self.unavailable) < self.limit

    def take(self, node: PoolNode) -> None:
        self.unavailable[node.name] = node

    def give_back(self, node: PoolNode) -> None:
        self._full = None
        del self.unavailable[node.name]

    def blocker(self) -> Blocker:
        """Say which nodes fill the budget, starting with those that are stuck."""
        if self._full is None:
            subject = f"the budget of {self.owner} ({self.limit}) is in use"
            self._full = _because_of(Reason.BUDGET_IN_USE, subject, self.unavailable)
        return self._full


@dataclass
class OneZone:
    """Keeps the updates of a policy's pools within one zone at a time."""

    owner: str
    topology: Topology
    unavailable: dict[str, PoolNode]
    """A node that is out of service for a reason of its own is not here, and holds up no zone."""
    broken: frozenset[str]
    """These nodes are out of service already, so they may be fixed in any zone."""
    _zones: Counter[str | None] = field(init=False)
    _busy: dict[str | None, Blocker] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._zones = Counter(zone_of(node, self.topology) for node in self.unavailable.values())

    def has_room(self, node: PoolNode) -> bool:
        is_out = node.name in self.unavailable or node.name in self.broken
        return is_out or self._zones[zone_of(node, self.topology)] == len(self.unavailable)

    def take(self, node: PoolNode) -> None:
        self._zones[zone_of(node, self.topology)] += node.name not in self.unavailable
        self.unavailable[node.name] = node

    def give_back(self, node: PoolNode) -> None:
        self._busy.clear()
        self._zones[zone_of(self.unavailable.pop(node.name), self.topology)] -= 1

    def blocker_in(self, zone: str | None) -> Blocker:
        if zone not in self._busy:
            nodes = self.unavailable.items()
            others = {name: it for name, it in nodes if zone_of(it, self.topology) != zone}
            busy = _describe(self.topology, zone_of(others[min(others)], self.topology))
            subject = f"{self.owner} updates one zone at a time, and {busy} is in progress"
            self._busy[zone] = _because_of(Reason.OTHER_ZONE, subject, others)
        return self._busy[zone]


@dataclass
class Budgets:
    """All that limits how many of one pool's nodes are out of service, and which."""

    whole: list[Budget]
    """The pool's own budget, followed by those that it shares."""
    by_zone: list[tuple[Topology, dict[str | None, Budget]]] = field(default_factory=list)
    one_zone: list[OneZone] = field(default_factory=list)

    def counting(self, node: PoolNode) -> list[Budget]:
        return [*self.whole, *(zones[zone_of(node, topology)] for topology, zones in self.by_zone)]

    def has_room(self, node: PoolNode) -> bool:
        return all(limit.has_room(node) for limit in self._limits(node))

    def blocker(self, node: PoolNode) -> Blocker | None:
        for budget in self.counting(node):
            if not budget.has_room(node):
                return budget.blocker()
        for rule in self.one_zone:
            if not rule.has_room(node):
                return rule.blocker_in(zone_of(node, rule.topology))
        return None

    def take(self, node: PoolNode) -> list[Callable[[PoolNode], None]]:
        """Count the node as out of service. Returns the calls that would take that back."""
        limits = [limit for limit in self._limits(node) if node.name not in limit.unavailable]
        for limit in limits:
            limit.take(node)
        return [limit.give_back for limit in limits]

    def _limits(self, node: PoolNode) -> list[Budget | OneZone]:
        return [*self.counting(node), *self.one_zone]


def zone_of(node: PoolNode, topology: Topology) -> str | None:
    """The nodes that lack the label are a zone of their own."""
    return node.resource.metadata.labels.get(topology.key)


def is_unavailable(node: PoolNode) -> bool:
    return node.unavailable


def budgets_by_pool(
    fleet: Fleet, counts: Callable[[PoolNode], bool] = is_unavailable
) -> dict[str, Budgets]:
    charged: dict[str, dict[str, PoolNode]] = defaultdict(dict)
    with_slots = {}
    for node in fleet.where(counts):
        charged[node.membership.pool][node.name] = node
        # A node that changed pool in mid-update also counts in the pool that gave it its slot.
        if node.slot and node.holds_slot:
            charged[node.slot.pool][node.name] = with_slots[node.name] = node

    def budget(owner: str, amount: int | str | None, pools: Sequence[Pool]) -> Budget:
        size = sum(len(pool.nodes) for pool in pools)
        unavailable = {name: node for pool in pools for name, node in charged[pool.name].items()}
        return Budget(owner, node_count(amount, size), unavailable)

    budgets = {
        name: Budgets([budget(f"pool {name}", pool.resource.spec.max_unavailable, [pool])])
        for name, pool in fleet.pools.items()
    }
    policies = {policy.key: policy for pool in fleet.pools.values() for policy in pool.policies}
    for name, policy in policies.items():
        sharing = [pool for pool in fleet.pools.values() if policy in pool.policies]
        shared = budget(f"RolloutPolicy {name}", policy.spec.max_unavailable, sharing)
        added = Budgets([shared] * (policy.spec.max_unavailable is not None))
        if topology := policy.spec.topology:
            _add_zones(added, topology, shared, sharing)
        for own in (budgets[pool.name] for pool in sharing):
            own.whole += added.whole
            own.by_zone += added.by_zone
            own.one_zone += added.one_zone
    if len(fleet.nodes) > MOST_SLOTS:
        ledger = Budget("the whole fleet", MOST_SLOTS, with_slots)
        for own in budgets.values():
            own.whole.append(ledger)
    return budgets


def _add_zones(budgets: Budgets, topology: Topology, shared: Budget, pools: list[Pool]) -> None:
    owner, out = shared.owner, shared.unavailable
    if topology.one_at_a_time:
        updating = {name: node for name, node in out.items() if node.holds_slot}
        updating |= {it.name: it for pool in pools for it in _casualties(pool, out)}
        broken = frozenset(name for name, node in out.items() if node.broken)
        budgets.one_zone.append(OneZone(owner, topology, updating, broken))
    if topology.max_unavailable is not None:
        sizes = Counter[str | None]()
        for pool in pools:
            by_zone = pool.nodes.grouped(zone_of, topology)
            sizes.update({zone: len(nodes) for zone, nodes in by_zone.items()})
        zones = {
            zone: Budget(
                f"{owner} for {_describe(topology, zone)}",
                node_count(topology.max_unavailable, size),
                {},
            )
            for zone, size in sizes.items()
        }
        for node in out.values():
            if budget := zones.get(zone_of(node, topology)):
                budget.take(node)
        budgets.by_zone.append((topology, zones))


def _casualties(pool: Pool, out: Iterable[str]) -> Iterator[PoolNode]:
    """The nodes that the rollout may have put out of service. Their zone has not finished."""
    under_way = pool.target != pool.progress.last_good
    for node in filter(None, map(pool.nodes.by_name.get, out)):
        is_down = node.broken or not node.online
        if node.rollback_failed or (under_way and is_down and node.current == node.desired):
            yield node


def _describe(topology: Topology, zone: str | None) -> str:
    return f"the zone with no {topology.key}" if zone is None else f"{topology.key}={zone}"


def _because_of(reason: Reason, subject: str, nodes: dict[str, PoolNode]) -> Blocker:
    outages = {name: node.outage() or UPDATING for name, node in nodes.items()}
    names = heapq.nsmallest(
        NODES_NAMED, outages, key=lambda name: (outages[name].reason == Reason.UPDATING, name)
    )
    first = [outages[name].of(name) for name in names]
    named = [outage.message for outage in first]
    if more := len(outages) - len(named):
        named.append(f"{more} more")
    return Blocker(reason, f"{subject}: {'; '.join(named)}", first[0].since, first[0].node)
