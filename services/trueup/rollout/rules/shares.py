"""Turns a policy's numbers and percentages into numbers of nodes."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from trueup.core.domain.selectors import matches
from trueup.rollout.rules.node_state import NodeState
from trueup.rollout.rules.nodes import Nodes
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.resource import LabelSelector


@dataclass(frozen=True)
class Terms:
    """What the canary steps of one size ask for, taken together."""

    soak: timedelta = timedelta()
    selectors: tuple[LabelSelector, ...] = ()

    @property
    def selects_none(self) -> str:
        if len(self.selectors) > 1:
            return "has several nodeSelectors, and no node matches them all"
        return "has a nodeSelector that selects no node"

    def selects(self, node: NodeState) -> bool:
        return all(matches(selector, node.resource.metadata.labels) for selector in self.selectors)


ANY_NODE = Terms()


def is_selected(node: NodeState, *steps: Terms) -> bool:
    """Whether any of these steps selects the node."""
    return any(terms.selects(node) for terms in steps)


def share_of(amount: int | str, total: int) -> int:
    """As in MCO, a percentage rounds down."""
    return total * int(amount.removesuffix("%")) // 100 if isinstance(amount, str) else amount


def node_count(amount: int | str | None, pool_size: int) -> int:
    """The size of a budget or a step, which is never below one."""
    return max(1, share_of(amount or 0, pool_size))


def canary_steps(policies: Iterable[RolloutPolicy], nodes: Nodes) -> dict[int, Terms]:
    """The steps by size, smallest first. Each size is capped at the nodes that the step can use."""
    found: dict[int, Terms] = {}
    for policy in policies:
        size, of_any, selecting = 0, 0, list[Terms]()
        for step in policy.spec.steps:
            own = Terms(step.soak_time, (step.node_selector,) if step.node_selector else ())
            wanted = min(node_count(step.nodes, len(nodes)), len(nodes))
            if not own.selectors:
                size = of_any = wanted
            elif nodes.where(is_selected, own):
                selecting.append(own)
                size = min(wanted, of_any + len(nodes.where(is_selected, *selecting)))
            else:
                size = min(wanted, size + 1)
            other = found.get(size, Terms())
            found[size] = Terms(max(own.soak, other.soak), other.selectors + own.selectors)
    return dict(sorted(found.items()))
