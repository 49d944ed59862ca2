"""Prometheus metrics for the fleet. Names that start with mco_, mcc_ or mcd_ are MCO's.

Nodes are measured here, from their reports, so none has to open a port. A node has series only
while it is updating or has a problem, which keeps a scrape of a large fleet small.
"""

from collections.abc import Iterator
from functools import partial

from trueup.core.domain.builtin import MASTER, WORKER
from trueup.core.domain.view import View
from trueup.core.runtime.gauges import Gauges, Sample
from trueup.rollout.rules.fleet import read_fleet
from trueup.rollout.rules.pool_node import PoolNode
from trueup_schemas.drains import DrainResult
from trueup_schemas.pools import MachineConfigPool, PoolStatus

GAUGES = Gauges()


def _count(field: str, view: View) -> Iterator[Sample]:
    for pool, status in view.all(PoolStatus).items():
        yield [pool], getattr(status, field)


for field, meaning in {
    "machine_count": "Nodes in the pool.",
    "updated_machine_count": "Nodes that run the pool's target.",
    "unavailable_machine_count": "Nodes that are updating or not ready.",
    "degraded_machine_count": "Nodes that failed or drifted.",
}.items():
    GAUGES.add(f"mco_{field}", meaning, "pool")(partial(_count, field))


@GAUGES.add("trueup_pool_condition", "1 if the condition holds.", "pool", "condition", "reason")
def _conditions(view: View) -> Iterator[Sample]:
    for pool, status in view.all(PoolStatus).items():
        for condition in status.conditions:
            yield [pool, condition.type, condition.reason], condition.status == "True"


@GAUGES.add("trueup_pool_paused", "1 if the pool is paused.", "pool")
def _paused(view: View) -> Iterator[Sample]:
    for name, pool in view.all(MachineConfigPool).items():
        yield [name], bool(pool.spec.paused)


@GAUGES.add("mcc_pool_alert", "A custom pool selects the node, but does not get it.", "node")
def _ignored_pools(view: View) -> Iterator[Sample]:
    return (([node.name], 1) for node in read_fleet(view).where(_has_ignored_pool))


def _has_ignored_pool(node: PoolNode) -> bool:
    return bool(set(node.membership.matched) - {node.membership.pool, MASTER, WORKER})


@GAUGES.add("mcc_drain_err", "Something blocks the node's drain.", "node")
def _blocked_drains(view: View) -> Iterator[Sample]:
    return (([name], 1) for name, drain in view.all(DrainResult).items() if drain.blocker)


@GAUGES.add("mcd_config_drift", "Managed paths that were changed on the host.", "node")
def _drift(view: View) -> Iterator[Sample]:
    for (name, _), node in _labelled_nodes(view):
        if node.report and node.report.drift:
            yield [name], len(node.report.drift)


def _labelled_nodes(view: View) -> Iterator[tuple[list[str], PoolNode]]:
    for node in read_fleet(view).where(_has_series):
        yield [node.name, node.assignment.pool if node.assignment else ""], node


def _has_series(node: PoolNode) -> bool:
    return bool(node.degradation() or node.outage())


@GAUGES.add("mcd_state", "The node is Working or Degraded.", "node", "pool", "state", "reason")
def _states(view: View) -> Iterator[Sample]:
    for labels, node in _labelled_nodes(view):
        if fault := node.fault():
            yield [*labels, "Degraded", fault.reason], 1
        elif node.report and node.disrupting:
            yield [*labels, "Working", node.report.phase], 1
        # This comes last, so that a missing value hides no reboot or failure from its alert.
        elif lack := node.degradation():
            yield [*labels, "Degraded", lack.reason], 1


@GAUGES.add(
    "trueup_node_unavailable", "The node uses up its pool's budget.", "node", "pool", "reason"
)
def _outages(view: View) -> Iterator[Sample]:
    for labels, node in _labelled_nodes(view):
        if outage := node.outage():
            yield [*labels, outage.reason], 1
