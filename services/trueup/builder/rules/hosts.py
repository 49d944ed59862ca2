"""What the nodes of each pool ask of its image. Only nodes that have changed are read again."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from trueup.core.domain.membership import Membership, membership, memberships
from trueup.core.domain.view import View
from trueup.core.versions.capabilities import KEPT_IMAGE
from trueup_schemas.assignments import Report
from trueup_schemas.base import Record
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool

READS = (MachineConfigPool, Node, Report)


class Host(NamedTuple):
    pool: str
    architecture: str
    keeps_images: bool
    """Whether its agent accepts an image that was built from another config. Older ones do not."""


def in_pool(view: View, pool: str) -> list[Host]:
    """The distinct combinations of architecture and capability among the pool's reporting nodes."""
    index = view.index(_Hosts)
    index.update(view)
    return [host for host in index.counts if host.pool == pool]


class _Hosts:
    def __init__(self) -> None:
        self.counts: Counter[Host] = Counter()
        self._by_node: dict[str, Host] = {}
        self._shared: dict[Host, Host] = {}
        self._changed: set[str] = set()
        self._selectors: object = None

    def note(self, kind: type[Record], key: str) -> None:
        if kind is Node or kind is Report:
            self._changed.add(key)
        # If `update` is never called again, the names of deleted nodes must not pile up.
        if len(self._changed) > 2 * len(self._by_node) + 1000:
            self._selectors, self._changed = None, set()

    def update(self, view: View) -> None:
        pools, nodes, reports = view.all(MachineConfigPool), view.all(Node), view.all(Report)
        selectors = {name: pool.spec.node_selector for name, pool in pools.items()}
        known: Mapping[str, Membership] = {}
        if selectors != self._selectors:
            self.counts, self._by_node, self._shared = Counter(), {}, {}
            self._selectors, self._changed, known = selectors, set(nodes), memberships(view)
        for name in self._changed:
            if before := self._by_node.pop(name, None):
                self.counts[before] -= 1
                if not self.counts[before]:
                    del self.counts[before], self._shared[before]
            if (node := nodes.get(name)) and (report := reports.get(name)):
                pool, facts = (
                    (known.get(name) or membership(node, pools.values())).pool,
                    report.facts,
                )
                host = Host(pool, facts.architecture, KEPT_IMAGE in facts.capabilities)
                self._by_node[name] = self._shared.setdefault(host, host)
                self.counts[host] += 1
        self._changed = set()
