"""Answers each request of a node from the store. NATS has already authenticated the caller."""

from collections.abc import Iterable

import anyio
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Step
from trueup.core.domain.view import View
from trueup.core.ignition import fetched
from trueup.core.runtime import change_log
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.tracing import trace_id, traceparent
from trueup.core.trust.issuer import Issuer
from trueup.core.trust.keys import uid_of
from trueup.core.versions import newer
from trueup.gateway.joins import Joins
from trueup.gateway.monitor import Monitor
from trueup.gateway.rules import deliveries, enrolment, node_logs
from trueup.gateway.rules.enrolment import Forbidden
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.enrolment import Identity
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.messages import (
    Check,
    Chunk,
    Delivered,
    Exchange,
    Fetch,
    Join,
    Joined,
    Overtaken,
    Received,
)
from trueup_schemas.node_logs import LogAnswer

CHUNK_BYTES = 256 * 1024
BLOB_BYTES_KEPT = 64 * 2**20


class Handlers:
    def __init__(self, runtime: Runtime, beat_seconds: float) -> None:
        self.monitor = Monitor(runtime, beat_seconds)
        self._runtime = runtime
        self._joins = Joins(runtime)
        self._blobs: dict[str, bytes] = {}
        self._named: dict[str, list[fetched.SecretKey]] = {}
        self._loading = anyio.Lock(fast_acquire=True)

    async def join(self, token_key: str, join: Join, generation: int = 1) -> str:
        """Enrol a node, and return its name."""
        runtime = self._runtime
        await self._joins.enrol(token_key, join, generation)
        name = self._name_of(runtime.cache, uid_of(join.public_key))
        runtime.log.info("a node has joined", node=name)
        return name

    async def check(self, uid: str) -> str:
        """Return the caller's name, or raise Forbidden if it has no Node."""
        # Sync first, so that no node is given an older state than another gateway gave it.
        await self._runtime.sync()
        return self._name_of(self._runtime.cache, uid)

    async def renew(self, uid: str, check: Check, issuer: Issuer) -> Joined:
        """Offer a node its present credential, which works only with the node's own key."""
        name = await self.check(uid)
        if not check.entrance:
            return Joined(name=name)
        entrance = issuer.for_node(name, self._runtime.cache.all(Identity)[uid].public_key)
        await self._runtime.update(
            lambda view: enrolment.note_renewal(view, uid, check, entrance, issuer.generation)
        )
        return Joined(name=name, entrance=entrance)

    async def exchange(self, uid: str, exchange: Exchange) -> Delivered | Overtaken:
        runtime, cache = self._runtime, self._runtime.cache
        report = deliveries.sanitised(exchange.report)
        # An older agent gives no ID, but a clone of its machine has another boot ID.
        agent, arrived = exchange.agent or f"boot {report.facts.boot_id}", anyio.current_time()
        # A write brings the cache up to date as a sync does, so news is stored without one.
        if synced := not deliveries.is_next(cache, report, exchange.replaces):
            await runtime.sync()
        if self._name_of(cache, uid) != report.name:
            raise Forbidden("a node may report only on itself")
        enrolment.check_first_report(cache, report)
        self.monitor.hear(report.name, agent, anyio.current_time() - arrived)
        self.monitor.set_online(report.name)
        is_news = cache.get(Report, report.name) != report
        stored = is_news and await self._store(uid, report, exchange)
        if not (synced or stored):
            await runtime.sync()
        self._name_of(cache, uid)
        revision = cache.revision(Report, report.name)
        if cache.get(Report, report.name) != report:
            return Overtaken(revision=revision)
        delivery = deliveries.delivery(cache, report, runtime.epoch)
        beat_seconds = self.monitor.heartbeats.beat_seconds
        return Delivered(
            delivery=replace(delivery, traceparent=self._delivery_span(report)),
            revision=revision,
            mark=deliveries.mark(cache, report.name, runtime.epoch, beat_seconds),
            beat_seconds=beat_seconds,
        )

    async def fetch(self, uid: str, fetch: Fetch) -> Chunk:
        if not deliveries.may_fetch(self._runtime.cache, await self.check(uid), fetch.digest):
            raise Forbidden("that config is not this node's target")
        blob = await self._blob(fetch.digest)
        if fetch.secret:
            named = self._secret_keys(fetch.digest, blob)
            blob = deliveries.secret_value(self._runtime.cache, named, fetch.secret)
        return Chunk(data=blob[fetch.offset : fetch.offset + CHUNK_BYTES], size=len(blob))

    async def log(self, uid: str, answer: LogAnswer) -> Received:
        name = await self.check(uid)
        await self._runtime.update(lambda view: node_logs.record(view, name, answer))
        return Received()

    def beat(self, uid: str, text: str) -> bool:
        """Record a heartbeat, and return whether this copy must tell the node that it is behind."""
        runtime, monitor = self._runtime, self.monitor
        name, (mark, _, agent) = self._name_of(runtime.cache, uid), text.partition(" ")
        monitor.hear(name, agent)
        if not runtime.sharding.shard.has(name):
            return False
        monitor.set_online(name)
        beat_seconds = monitor.heartbeats.beat_seconds
        return mark != deliveries.mark(runtime.cache, name, runtime.epoch, beat_seconds)

    async def _store(self, uid: str, report: Report, exchange: Exchange) -> bool:
        runtime, cache = self._runtime, self._runtime.cache

        def record(view: View) -> Iterable[Step]:
            self._name_of(view, uid)
            # A request that its sender gave up on may come late, and must not undo a newer one.
            on_time = view.revision(Report, report.name) == exchange.replaces
            return deliveries.record(view, report) if on_time else ()

        with runtime.tracer.span(f"report {report.name}", parent=exchange.traceparent):
            on_time = cache.revision(Report, report.name) == exchange.replaces
            arrival = deliveries.arrival(cache, report, trace_id(traceparent()), runtime.now())
            if arrival and on_time:
                await change_log.note_arrival(runtime.store, report.name, arrival)
            return bool(await runtime.update(record))

    def _name_of(self, view: View, uid: str) -> str:
        if name := enrolment.member(view, uid):
            return name
        raise Forbidden(
            "the store has no Node for this credential; restore a backup, or join again"
        )

    def _delivery_span(self, report: Report) -> str:
        """The parent span of the node's work. Only a new assignment gets a span of its own."""
        change = self._runtime.cache.last_change(Assignment, report.name)
        if change is None or not isinstance(change.record, Assignment):
            return ""
        if change.record.serial == report.serial:
            return change.provenance.traceparent
        with self._runtime.tracer.span(
            f"deliver {report.name}",
            parent=change.provenance.traceparent,
            attributes={"trueup.node": report.name, "trueup.serial": change.record.serial},
        ):
            return traceparent()

    def _secret_keys(self, digest: str, blob: bytes) -> list[fetched.SecretKey]:
        """The Secret keys that a config names. They are cached, as decoding a config is slow."""
        if digest not in self._named:
            self._named = {
                known: keys for known, keys in self._named.items() if known in self._blobs
            }
            self._named[digest] = fetched.secret_keys(newer.decode(blob, RenderedSpec)[0])
        return self._named[digest]

    async def _blob(self, digest: str) -> bytes:
        async with self._loading:
            blob = self._blobs.pop(digest, None) or await self._runtime.store.blobs.get(digest)
            if blob is None:
                raise Failure(f"the store does not have the config {digest[:12]}")
            while self._blobs and sum(map(len, self._blobs.values())) > BLOB_BYTES_KEPT:
                del self._blobs[next(iter(self._blobs))]
            self._blobs[digest] = blob
            return blob
