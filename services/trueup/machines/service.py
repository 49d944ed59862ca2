"""The machines service: what it reads and writes, and the rules that it runs."""

from dataclasses import replace
from functools import partial

from trueup.core.runtime.controller import Controller
from trueup.core.runtime.service import Service, Task
from trueup.core.runtime.worker import Worker
from trueup.machines import metrics
from trueup.machines.provider import Keys, Provider, call_provider
from trueup.machines.rules import instances, lifecycle, scaling
from trueup.machines.rules.records import NAME
from trueup_schemas.assignments import Presence, Report
from trueup_schemas.core import Event
from trueup_schemas.drains import ClusterNode, DrainResult, DrainSetup
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.ledger import Ledger
from trueup_schemas.machines import (
    Machine,
    MachineSet,
    MachineSetStatus,
    MachineStatus,
    Retirement,
    Roster,
)
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool

SERVICE = Service(
    NAME,
    reads=(
        *(MachineSet, MachineConfigPool, Ledger),
        *(Report, Presence, ClusterNode, DrainSetup, DrainResult),
    ),
    writes=(
        Roster,
        MachineSetStatus,
        Machine,
        MachineStatus,
        JoinToken,
        Retirement,
        Node,
        Event,
    ),
    tasks=(),
)


def service(provider: Provider, keys: Keys, *tasks: Task) -> Service:
    """`tasks` are the provider's own background tasks, if it has any."""
    reconcile = partial(lifecycle.reconcile_machine, keys.public_key)
    call = partial(call_provider, provider, keys)
    return replace(
        SERVICE,
        tasks=(
            Controller("scale", scaling.scale, keyed_by=(MachineSet, Roster)),
            Controller("count", scaling.count, keyed_by=(MachineSet, MachineSetStatus)),
            Controller("reconcile", reconcile, keyed_by=(Machine, MachineStatus)),
            Worker("call provider", instances.due, call, traced_from=MachineStatus),
            metrics.GAUGES,
            *tasks,
        ),
    )
