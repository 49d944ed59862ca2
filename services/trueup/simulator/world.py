"""What all parts of one run share: the clock, the random numbers, the store and the timeline."""

import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from trueup.core.runtime.store import Entry
from trueup.simulator.parts.loop import VirtualLoop
from trueup.simulator.parts.spans import CountingTracer
from trueup.simulator.parts.store import MemoryStore
from trueup.simulator.records import Records
from trueup_schemas.base import Record, Struct

START = datetime(2030, 1, 1, tzinfo=UTC)


class Feature(StrEnum):
    """Each run enables a few features. All of them at once would mostly block each other."""

    INFRA = "a second pool"
    POLICY = "policies"
    IMAGES = "images"
    PINS = "pins"
    CLUSTER = "a cluster"
    MACHINES = "machines"
    BAD_CONFIGS = "bad configs"
    DRIFT = "drift"
    PER_NODE = "per-node values"
    DOUBLED = "doubled services"
    AGENTS = "agent versions"
    CHANGES = "whole changes"
    SHAPES = "zones, gates and promotion"
    SECRETS = "files from Secrets"


class Fault(StrEnum):
    """A fault that can hit any single call. Each run picks a rate for each fault."""

    CRASH = "crashes after a write"
    LATE_WRITE = "late writes"
    LOST_WRITE = "lost writes"
    LOST_ACK = "lost acknowledgements"
    STALE_VIEW = "stale views"
    EXPIRED_WATCH = "expired watches"
    LOST_MESSAGE = "lost messages"
    LATE_MESSAGE = "late messages"
    AGENT_CRASH = "agent crashes"
    DISK_ERROR = "disk errors"
    REFUSAL = "refusals by a cluster or cloud"
    NO_RETURN = "nodes that never return"


class Breach(Struct):
    promise: str
    message: str


@dataclass(frozen=True, slots=True)
class TimelineEvent:
    time: float
    actor: str
    what: str | tuple[Entry, Record | None]
    notable: bool = False


WriteObserver = Callable[[Entry, Record | None, Record | None], None]


class World:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.loop = VirtualLoop()  # type: ignore[abstract]  # It has no sockets or processes.
        self.tracer, self.records = CountingTracer(), Records()
        self.store = MemoryStore(self.now, self._written)
        self.features = [feature for feature in Feature if self.rng.random() < 0.3]
        self.rates: dict[Fault, float] = {}
        self.tally: Counter[str] = Counter()
        self.timeline: list[TimelineEvent] = []
        self.write_observers: list[WriteObserver] = []
        self.last_activity = 0.0
        self.breach: Breach | None = None
        self.over = self.loop.create_future()

    def now(self) -> datetime:
        return START + timedelta(seconds=self.loop.time())

    def injects(self, fault: Fault, victim: str) -> bool:
        if fault not in self.rates or self.rng.random() >= self.rates[fault]:
            return False
        self.note(victim, f"fault: {fault}", count=fault)
        return True

    def latency(self) -> float:
        return 0.001 + self.rng.random() * 0.02

    def delay(self) -> float:
        """Pick a delay that is long enough for much else to happen first."""
        return 0.05 * math.pow(200, self.rng.random())

    def note(self, actor: str, what: str, *, count: str = "", notable: bool = False) -> None:
        if count:
            self.tally[str(count)] += 1
        self._add(TimelineEvent(self.loop.time(), actor, what, notable))

    def broke(self, promise: str, message: str) -> None:
        """End the run. The first breach is the one that counts."""
        if not self.over.done():
            self.breach = Breach(promise=promise, message=message)
            self.over.set_result(None)

    def _written(self, entry: Entry) -> None:
        before, after = self.records.add(entry)
        self._add(TimelineEvent(self.loop.time(), entry.provenance.writer, (entry, after)))
        for observer in self.write_observers:
            observer(entry, before, after)

    def _add(self, event: TimelineEvent) -> None:
        if not self.over.done():
            self.last_activity = event.time
            self.timeline.append(event)
