"""Which pool a node belongs to. It has one at most, whatever its labels say."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trueup.core.domain.builtin import MASTER, WORKER
from trueup.core.domain.selectors import matches
from trueup.core.domain.view import View
from trueup_schemas.names import OS_LABEL
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool


@dataclass(frozen=True, slots=True)
class Membership:
    pool: str = ""
    """The pool that counts and updates the node, if any."""
    matched: tuple[str, ...] = ()
    """Every pool whose selector matches."""

    @property
    def contested(self) -> tuple[str, ...]:
        """The custom pools that all claim the node, so that none gets it."""
        return () if self.pool else tuple(name for name in self.matched if name not in _BUILT_IN)


_BUILT_IN = (MASTER, WORKER)


def membership(node: Node, pools: Iterable[MachineConfigPool]) -> Membership:
    labels = node.metadata.labels
    if labels.get(OS_LABEL) == "windows":
        return Membership()
    matched = sorted(pool.key for pool in pools if matches(pool.spec.node_selector, labels))
    custom = [name for name in matched if name not in _BUILT_IN]
    if len(custom) > 1:
        primary = ""
    elif MASTER in matched:
        primary = MASTER
    else:
        primary = next(iter(custom or matched), "")
    return Membership(primary, tuple(matched))


def memberships(view: View) -> dict[str, Membership]:
    return dict(_each_membership(view))


def has_members(view: View, pool: str) -> bool:
    return any(found.pool == pool for _, found in _each_membership(view))


def _each_membership(view: View) -> Iterator[tuple[str, Membership]]:
    """Yield each node's membership. Nodes with the same selected labels share one result."""
    pools = view.all(MachineConfigPool).values()
    selectors = [pool.spec.node_selector for pool in pools if pool.spec.node_selector]
    keys = [
        OS_LABEL,
        *(key for selector in selectors for key in selector.match_labels),
        *(rule.key for selector in selectors for rule in selector.match_expressions),
    ]
    by_values: dict[tuple[str | None, ...], Membership] = {}
    for name, node in view.all(Node).items():
        values = tuple(map(node.metadata.labels.get, keys))
        if values not in by_values:
            by_values[values] = membership(node, pools)
        yield name, by_values[values]
