"""The reconcile loop: a pure rule for each key, run again whenever anything that it read changes.

There are no handlers. The view notes what a rule asks for, so its subscriptions cannot be
incomplete, and a rule is never told what happened, so it cannot depend on the order.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import anyio

from trueup.core.domain.steps import Step, Wake
from trueup.core.domain.view import View
from trueup.core.runtime import backoff, metrics
from trueup.core.runtime.cache import Change, Reading
from trueup.core.runtime.errors import Conflict
from trueup.core.runtime.parallel import run_parallel
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.wakeup import Wakeup
from trueup_schemas.base import Record

CAUSES_KEPT = 16
KEYS_AT_ONCE = 16
REST_FACTOR = 3
"""A controller pauses for this many times as long as its rule ran, while changes collect.

Otherwise a rule over a large fleet would run back to back, and starve the work that it waits for.
"""
BACKGROUND_REST_FACTOR = 100
SHORTEST_REST_SECONDS = 0.012
LONGEST_TIMER_SECONDS = 300
"""A rule that waits for a time of day runs at least this often, in case the clock was set."""


@dataclass(frozen=True)
class Controller:
    name: str
    rule: Callable[[View, str, datetime], Iterable[Step]]
    keyed_by: tuple[type[Record], ...] = ()
    """The rule runs for the key of each such record. List its outputs too, to clear up orphans."""
    only_if: Callable[[View, str], bool] = lambda _view, _key: True
    """Which of those keys it runs for. The others cost no run, and hold no subscriptions.

    This may read only the key's own records of `keyed_by`, as it is asked when those change.
    """
    keys: tuple[str, ...] = ()
    """Keys for which the rule runs whatever is stored, and again when this copy's shard changes."""
    background: bool = False
    """Nothing waits for this rule's writes, so it pauses for longer between runs."""
    prepare: Callable[[str], Awaitable[None]] | None = None
    """Loads what the rule needs for a key besides records. The rule runs as soon as it returns."""

    async def __call__(self, runtime: Runtime) -> None:
        await _Loop(self, runtime).run()


class Queue:
    """The keys to reconcile. Each is held once, with the latest changes that made it due."""

    def __init__(self) -> None:
        self._due: dict[str, list[Change]] = {}
        self._timers: dict[str, float] = {}
        self._added = Wakeup()

    def add(self, key: str, causes: Iterable[Change] = ()) -> None:
        kept = self._due.setdefault(key, [])
        kept.extend(causes)
        del kept[:-CAUSES_KEPT]
        self._added.notify()

    def add_after(self, key: str, seconds: float) -> None:
        self._timers[key] = min(self._timers.get(key, math.inf), anyio.current_time() + seconds)

    async def take(self) -> dict[str, list[Change]]:
        if self._due:
            await asyncio.sleep(0)
        elif not self._timers:
            await self._added.until(lambda: self._due)
        else:
            with anyio.CancelScope(deadline=min(self._timers.values())):
                await self._added.until(lambda: self._due)
        if self._timers:
            now = anyio.current_time()
            for key in [key for key, at in self._timers.items() if at <= now or key in self._due]:
                del self._timers[key]
                self.add(key)
        due, self._due = self._due, {}
        return due


class Subscriptions:
    """The kinds and records that the rule read for each key, the last time that it ran."""

    def __init__(self) -> None:
        self._topics: dict[str, list[Hashable]] = {}
        self._readers: dict[Hashable, dict[str, None]] = {}

    def replace(self, key: str, reading: Reading | None) -> None:
        for topic in self._topics.pop(key, ()):
            del self._readers[topic][key]
            if not self._readers[topic]:
                del self._readers[topic]
        if reading:
            self._topics[key] = [*reading.kinds, *reading.records]
            for topic in self._topics[key]:
                self._readers.setdefault(topic, {})[key] = None

    def readers(self, change: Change) -> dict[str, None]:
        return self._readers.get(change.kind, {}) | self._readers.get((change.kind, change.key), {})


class _Loop:
    def __init__(self, controller: Controller, runtime: Runtime) -> None:
        self._controller = controller
        self._runtime = runtime
        self._queue = Queue()
        self._subscriptions = Subscriptions()
        self._failures: dict[str, int] = {}
        self._rule_seconds = 0.0
        self._timings = metrics.RECONCILES.labels(runtime.name, controller.name)
        self._clock = asyncio.get_running_loop().time

    async def run(self) -> None:
        self._add_fixed_keys()
        controller, cache = self._controller, self._runtime.cache
        for kind in controller.keyed_by:
            for key in cache.all(kind):
                if controller.only_if(cache, key):
                    self._queue.add(key, filter(None, [cache.last_change(kind, key)]))
        with (
            self._runtime.cache.listening(self._on_changes),
            self._runtime.sharding.listening(self._add_fixed_keys),
        ):
            while True:
                due = await self._queue.take()
                await run_parallel(self._reconcile_or_requeue, due.items(), KEYS_AT_ONCE)
                factor = BACKGROUND_REST_FACTOR if self._controller.background else REST_FACTOR
                rest, self._rule_seconds = factor * self._rule_seconds, 0.0
                if rest > SHORTEST_REST_SECONDS:
                    await anyio.sleep(rest)

    def _add_fixed_keys(self) -> None:
        for key in self._controller.keys:
            self._queue.add(key)

    def _on_changes(self, changes: Sequence[Change]) -> None:
        controller, cache = self._controller, self._runtime.cache
        for change in changes:
            keys = self._subscriptions.readers(change)
            if change.kind in controller.keyed_by and controller.only_if(cache, change.key):
                keys[change.key] = None
            for key in keys:
                self._queue.add(key, [change])

    async def _reconcile_or_requeue(self, due: tuple[str, list[Change]]) -> None:
        name, (key, causes) = self._controller.name, due
        try:
            with self._timings.time():
                await self._reconcile(key, causes)
            self._failures.pop(key, None)
        except Exception as error:
            self._failures[key] = self._failures.get(key, 0) + 1
            self._queue.add_after(key, backoff.delay(self._failures[key]))
            metrics.FAILURES.labels(self._runtime.name, name).inc()
            self._runtime.log.failure("will retry", error, controller=name, key=key)

    async def _reconcile(self, key: str, causes: list[Change]) -> None:
        runtime, controller = self._runtime, self._controller
        if controller.prepare:
            await controller.prepare(key)
        began, now, reading = time.time_ns(), runtime.now(), Reading(runtime.cache)
        clock = self._clock()
        try:
            steps = list(controller.rule(reading, key, now))
        finally:
            self._rule_seconds += self._clock() - clock
            self._subscriptions.replace(key, reading if self._exists(key) else None)
        for step in steps:
            if isinstance(step, Wake):
                seconds = (step.at - now).total_seconds()
                self._queue.add_after(key, min(seconds, LONGEST_TIMER_SECONDS))
        decision = runtime.decide(reading, steps)
        if not decision.steps:
            return
        # The service's own writes wake it too, but another writer's change is the likelier cause.
        causes.sort(key=lambda change: change.provenance.writer != runtime.name)
        *others, parent = [change.provenance.traceparent for change in causes] or [""]
        with runtime.tracer.span(
            f"{controller.name} {key}", parent=parent, links=others, start_ns=began
        ):
            try:
                await runtime.commit(decision, cause=causes[-1] if causes else None)
            except Conflict:
                await runtime.sync()
                self._queue.add(key, causes)

    def _exists(self, key: str) -> bool:
        controller, cache = self._controller, self._runtime.cache
        is_stored = any(key in cache.all(kind) for kind in controller.keyed_by)
        return key in controller.keys or (is_stored and controller.only_if(cache, key))
