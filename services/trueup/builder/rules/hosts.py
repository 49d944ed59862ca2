"""Finds what a pool's nodes need from its image. Only nodes that have changed are read again."""

from collections import defaultdict
from typing import NamedTuple

from trueup.core.domain.membership import membership, memberships
from trueup.core.domain.view import ChangedKeys, View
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
    return [host for host in view.index(_NodesByHost).hosts(view) if host.pool == pool]


class _NodesByHost:
    def __init__(self) -> None:
        self._nodes = defaultdict[Host, set[str]](set)
        self._changed = ChangedKeys()
        self._selectors: object = None
        """The pools' node selectors. If they differ at the next call, every node is read again."""

    def note(self, kind: type[Record], key: str) -> None:
        if kind is Node or kind is Report:
            self._changed.add(key)

    def hosts(self, view: View) -> list[Host]:
        pools, nodes, reports = view.all(MachineConfigPool), view.all(Node), view.all(Report)
        selectors = {name: pool.spec.node_selector for name, pool in pools.items()}
        changed = self._changed.take(len(nodes))
        if changed is None or selectors != self._selectors:
            self._nodes.clear()
            self._selectors, changed, members = selectors, set(), memberships(view)
        else:
            members = {n: membership(nodes[n], pools.values()) for n in changed if n in nodes}
        for host, names in list(self._nodes.items()):
            names -= changed
            if not names:
                del self._nodes[host]
        for name, member in members.items():
            if report := reports.get(name):
                keeps_images = KEPT_IMAGE in report.facts.capabilities
                self._nodes[Host(member.pool, report.facts.architecture, keeps_images)].add(name)
        return list(self._nodes)
