"""Runs the rollout rule whenever a record that it read changes, and serves the metrics."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

import anyio

from trueup.core.domain.steps import Step
from trueup.core.domain.view import View
from trueup.core.runtime.controller import Controller
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service
from trueup.core.runtime.worker import Worker
from trueup.rollout import asking, gate_client
from trueup.rollout.metrics import GAUGES
from trueup.rollout.rules import gates, status
from trueup.rollout.rules.reconcile import roll_out
from trueup.rollout.rules.timers import Stopwatch
from trueup_schemas.assignments import Assignment
from trueup_schemas.changes import RolloutHistory
from trueup_schemas.core import Event
from trueup_schemas.gates import GateAnswer
from trueup_schemas.ledger import Ledger
from trueup_schemas.pools import PoolStatus


async def _roll_out(runtime: Runtime) -> None:
    stopwatch = Stopwatch()

    def rule(view: View, key: str, now: datetime) -> Iterator[Step]:
        elapsed = partial(stopwatch.read, now=now, monotonic=anyio.current_time())
        return roll_out(view, key, now, elapsed, runtime.cache.seen, runtime.sharding.shard)

    await Controller("roll out", rule, keys=(Ledger.NAME,))(runtime)


def service(ask: asking.Ask) -> Service:
    return Service(
        "rollout",
        reads=status.READS,
        writes=(Ledger, Assignment, GateAnswer, PoolStatus, RolloutHistory, Event),
        tasks=(_roll_out, Worker("ask gates", gates.inquiries, partial(asking.run, ask)), GAUGES),
        sharded=True,
    )


SERVICE = service(gate_client.ask)
