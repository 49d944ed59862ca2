"""The drain service, in its three forms: with a cluster, with commands, or with neither."""

from functools import partial

from trueup.core.runtime.controller import Controller
from trueup.core.runtime.service import Service, Task
from trueup.core.runtime.worker import Worker
from trueup.drain import draining, following
from trueup.drain.draining import Cluster, Drainer
from trueup.drain.late_commands import LateCommands
from trueup.drain.rules import mirror, reconcile
from trueup_schemas.assignments import Report
from trueup_schemas.core import Event
from trueup_schemas.drains import ClusterNode, DrainResult, DrainSetup
from trueup_schemas.machines import Retirement
from trueup_schemas.nodes import Node


def with_cluster(cluster: Cluster) -> Service:
    return _service(
        DrainSetup(name=DrainSetup.NAME, method="cluster"),
        *_tasks(cluster),
        partial(following.follow, cluster),
        Controller("labels", mirror.copy_labels, keyed_by=(ClusterNode,)),
    )


def with_commands(commands: Drainer) -> Service:
    late = LateCommands(commands)
    setup = DrainSetup(name=DrainSetup.NAME, method="commands")
    return _service(setup, *_tasks(late), late.run)


def with_nothing() -> Service:
    return _service(None)


def _service(setup: DrainSetup | None, *tasks: Task) -> Service:
    return Service(
        "drain",
        reads=(Report, Retirement),
        writes=(DrainSetup, DrainResult, ClusterNode, Node, Event),
        tasks=(partial(draining.configure, setup), *tasks),
    )


def _tasks(drainer: Drainer) -> tuple[Task, ...]:
    return (
        Controller(
            "decide", reconcile.reconcile, keyed_by=(Report, Retirement, DrainResult, ClusterNode)
        ),
        Worker("drain", reconcile.jobs, partial(draining.run, drainer), traced_from=DrainResult),
    )
