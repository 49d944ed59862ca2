"""Every node's state, by pool. Only the nodes whose records have changed are read again."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from trueup.core.domain.membership import Membership, membership, memberships
from trueup.core.domain.view import ChangedKeys, View
from trueup.rollout.rules import pins
from trueup.rollout.rules.nodes import Nodes
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.targets import Intent
from trueup_schemas.assignments import Assignment, PinnedSet, Presence, Report
from trueup_schemas.base import Record
from trueup_schemas.drains import ClusterNode, DrainResult
from trueup_schemas.ledger import Slot
from trueup_schemas.machines import Retirement
from trueup_schemas.nodes import Node
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.pools import MachineConfigPool

_BY_NODE: tuple[type[Record], ...]
_BY_NODE = Node, Report, Assignment, Presence, ClusterNode, DrainResult, Retirement


class NodeIndex:
    def __init__(self) -> None:
        self.nodes: dict[str, PoolNode] = {}
        self.by_pool = defaultdict[str, Nodes](Nodes)
        """The nodes that are in no pool are under ""."""
        self.orphans: set[str] = set()
        """The names that have an Assignment and no Node."""
        self._changed = ChangedKeys()
        self._selectors: object = None
        self._intents: dict[str, Intent] = {}
        self._slots: Mapping[str, Slot] = {}
        self._pins: dict[Membership, tuple[PinnedSet, ...]] = {}

    def note(self, kind: type[Record], key: str) -> None:
        if kind is PinnedImageSet:
            self._selectors = None
        elif kind in _BY_NODE:
            self._changed.add(key)

    def update(self, view: View, intents: Mapping[str, Intent], slots: Mapping[str, Slot]) -> None:
        """Only the nodes of the pools in `intents` are sure to have their present targets."""
        for kind in _BY_NODE:
            view.all(kind)  # The rule must run again for any of them, whichever it reads this time.
        view.all(PinnedImageSet)
        pools = view.all(MachineConfigPool).items()
        selectors = {n: (it.spec.node_selector, it.spec.machine_config_selector) for n, it in pools}
        changed = self._changed.take(len(view.all(Node)))
        if changed is None:
            changed, self._selectors = {*view.all(Node), *view.all(Assignment)}, None
            self.nodes, self.orphans = {}, set()
            self.by_pool.clear()
        known: Mapping[str, Membership] = {}
        if selectors != self._selectors:
            known, self._pins = memberships(view), {}
            changed.update(self._reassigned(view, known))
        if slots is not self._slots:
            changed.update(self._slots.keys() - slots.keys())
            changed.update(n for n, slot in slots.items() if slot != self._slots.get(n))
        for name, intent in intents.items():
            if intent != self._intents.get(name):
                for node in self.by_pool[name].by_name.values():
                    intent.apply(node)
                self.by_pool[name].forget_answers()
        self._selectors, self._slots = selectors, slots
        self._intents.update(intents)
        for name in sorted(changed):
            self._read(view, name, known.get(name))
        for name in self._intents.keys() - selectors.keys():
            del self._intents[name]
            self.by_pool.pop(name, None)

    def _reassigned(self, view: View, known: Mapping[str, Membership]) -> Iterator[str]:
        """The nodes whose pools or pins are no longer what they were."""
        for name, member in known.items():
            node = self.nodes.get(name)
            if node and (node.membership, node.pins) != (member, self._pins_of(view, member)):
                yield name

    def _pins_of(self, view: View, member: Membership) -> tuple[PinnedSet, ...]:
        if member not in self._pins:
            self._pins[member] = pins.pins_of_member(view, member) if member.pool else ()
        return self._pins[member]

    def _read(self, view: View, name: str, member: Membership | None) -> None:
        resource, assignment = view.all(Node).get(name), view.all(Assignment).get(name)
        self.orphans.discard(name)
        if before := self.nodes.pop(name, None):
            self.by_pool[before.membership.pool].remove(name)
            member = member or (before.membership if before.resource is resource else None)
        if resource is None:
            self.orphans.update([name] if assignment else ())
            return
        member = member or membership(resource, view.all(MachineConfigPool).values())
        node = self.nodes[name] = PoolNode(
            resource,
            view.all(Report).get(name),
            assignment,
            view.all(Presence).get(name),
            view.all(ClusterNode).get(name),
            view.all(DrainResult).get(name),
            self._slots.get(name),
            member,
            retiring=name in view.all(Retirement),
            pins=self._pins_of(view, member),
        )
        if intent := self._intents.get(member.pool):
            intent.apply(node)
        self.by_pool[member.pool].put(node)
