"""How a running service uses the store: it decides from its cache, then writes the result."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from msgspec.structs import replace

from trueup.core.domain.steps import Address, Delete, Put, PutBlob, Step
from trueup.core.domain.view import View
from trueup.core.objects import changed_fields, changes, deletion
from trueup.core.objects.field_paths import FieldPath
from trueup.core.objects.managed_fields.authors import CLUSTER_TICK
from trueup.core.objects.ownership import violations
from trueup.core.objects.stamping import stamp
from trueup.core.runtime import metrics, transactions
from trueup.core.runtime.cache import Cache, Change, Reading
from trueup.core.runtime.change_log import Recording
from trueup.core.runtime.errors import Conflict, Unavailable, Undeclared, leaves
from trueup.core.runtime.keyring import encrypted
from trueup.core.runtime.logs import Log
from trueup.core.runtime.parallel import run_parallel
from trueup.core.runtime.revisions import Revisions
from trueup.core.runtime.sharding import Sharding
from trueup.core.runtime.store import Entry, Store
from trueup.core.runtime.tracing import Span, Tracer, nanoseconds, trace_id, traceparent
from trueup.core.runtime.writes import Decision, Write
from trueup.core.versions import newer
from trueup_schemas.base import Record
from trueup_schemas.core import Secret
from trueup_schemas.history import Attempt, Provenance, Version
from trueup_schemas.resource import Resource

CATCH_UP_SECONDS = 30
WRITES_IN_FLIGHT = 64
READS_RECORDED = 64
READS_RECORDED_IN_BULK = 8
"""How many reads are recorded for a decision of many writes, as history repeats them for each."""
UPDATE_TRIES = 20

Clock = Callable[[], datetime]


@dataclass(frozen=True)
class Runtime:
    name: str
    writes: frozenset[type[Record]]
    for_users: bool
    store: Store
    epoch: str
    cache: Cache
    tracer: Tracer
    now: Clock
    log: Log
    revisions: Revisions
    sharding: Sharding = field(default_factory=Sharding)
    updating: AbstractAsyncContextManager[None] = field(default_factory=nullcontext)
    """`update` holds this while it writes, so that a `Worker` can wait before it cancels a job."""

    async def sync(self) -> None:
        """Return once the cache shows every write that had returned to anyone before the call."""
        await self._catch_up_to(await self.revisions.latest())

    async def update(
        self, rule: Callable[[View], Iterable[Step]], *, writer: str = "", exclusive: bool = False
    ) -> Sequence[Change]:
        """Apply a rule, and run it again after a conflict. The cache then shows the result."""
        for _ in range(UPDATE_TRIES):
            try:
                async with self.updating:
                    reading = Reading(self.cache)
                    decision = replace(self.decide(reading, rule(reading)), exclusive=exclusive)
                    return await self.commit(decision, writer=writer)
            except Conflict:
                await self.sync()
        raise Conflict(f"{self.name} lost {UPDATE_TRIES} races in a row; try again")

    def decide(self, reading: Reading, steps: Iterable[Step]) -> Decision:
        """Bind steps to the present revisions, leaving out those that would change nothing.

        Every write passes through here. It is stamped, and refused if the service does not own it.
        """
        now = self.now()
        bound: list[Write | PutBlob] = []
        for step in steps:
            match step:
                case Put(record, because, recreate, has_owners, mirrored):
                    kind, key = type(record), record.key
                    old = None if recreate else self._stored(kind, key)
                    manager = "" if has_owners or mirrored else f"trueup-{self.name}"
                    new = deletion.after_put(stamp(old, record, now, manager), now)
                    bound += self._bind(kind, key, new, because, mirrored=mirrored)
                case Delete(kind, key, decided_at, propagation):
                    new = deletion.after_delete(self._stored(kind, key), propagation, now)
                    due = decided_at > self.cache.deleted.get((kind, key), 0)
                    bound += self._bind(kind, key, new, None, always=due and not new)
                case PutBlob():
                    bound.append(step)
        most = READS_RECORDED_IN_BULK if len(bound) > WRITES_IN_FLIGHT else READS_RECORDED
        reads = itertools.islice(reading.records.items(), most if bound else 0)
        versions = (Version(kind=kind.__name__, key=key, revision=at) for (kind, key), at in reads)
        return Decision(bound, tuple(versions), self.cache.seen)

    async def commit(
        self, decision: Decision, *, cause: Change | None = None, writer: str = ""
    ) -> Sequence[Change]:
        """Carry out a decision. The API objects that a `writer` asks for change as one."""
        made: list[Change] = []
        steps = decision.steps
        together = [step for step in steps if isinstance(step, Write) and step.logged]
        if is_transaction := writer and len(together) > (0 if decision.exclusive else 1):
            steps = [step for step in steps if not (isinstance(step, Write) and step.logged)]

        async def carry_out(step: Write | PutBlob) -> None:
            if isinstance(step, PutBlob):
                with self.tracer.span("put blob", attributes={"trueup.bytes": len(step.data)}):
                    await self.store.blobs.put(step.data)
            elif step.mirrored:
                made.append(await self._mirror(step, decision))
            else:
                made.append(await self._write(step, decision, cause, writer or self.name))

        for _, group in itertools.groupby(steps, lambda step: getattr(step, "kind", None)):
            try:
                await run_parallel(carry_out, list(group), WRITES_IN_FLIGHT)
            except ExceptionGroup as errors:
                raise next(leaves(errors)) from None
        if is_transaction:
            made += await self._write_together(together, decision, writer)
        await self._catch_up_to(max((change.revision for change in made), default=0))
        return made

    def _stored(self, kind: type[Record], key: str) -> Record | None:
        """The record that a write would replace."""
        if kind not in self.writes:
            raise Undeclared(f"{self.name} did not declare that it writes {kind.__name__}")
        return self.cache.get(kind, key)

    def _bind(
        self,
        kind: type[Record],
        key: str,
        record: Record | None,
        because: Address | None,
        *,
        always: bool = False,
        mirrored: bool = False,
    ) -> list[Write]:
        if (before := self._stored(kind, key)) == record and not always:
            return []
        if not self.for_users and (denied := [*violations(self.name, kind, before, record)]):
            raise Undeclared(f"{kind.__name__} {key}: {self.name} may not {' or '.join(denied)}")
        cause = self.cache.last_change(*because) if because else None
        last = self.cache.last_change(kind, key)
        stored = last.stored if last else b""
        if self.for_users and (dropped := newer.dropped_by_user(before, record)):
            record, stored = dropped, b""
        replaces = self.cache.revision(kind, key)
        logged = self.for_users and changes.is_logged(kind) and before != record
        return [Write(kind, key, record, replaces, cause, last, stored, mirrored, logged)]

    async def _write(
        self, write: Write, decision: Decision, cause: Change | None, writer: str
    ) -> Change:
        kind, cause = write.kind.__name__, write.because or cause
        # Stay under the present span when that is already in the right trace.
        parent = write.because.provenance.traceparent if write.because else None
        moved = parent is not None and trace_id(parent) != trace_id(traceparent())
        with self.tracer.span(
            f"{'write' if write.record else 'delete'} {kind} {write.key}",
            parent=parent if moved else None,
            links=[traceparent()] if moved else (),
            attributes=write.attributes,
        ) as span:
            provenance = Provenance(
                writer=writer,
                time=self.now(),
                traceparent=traceparent(),
                cause=cause.version if cause else None,
                reads=decision.reads,
                as_of=decision.as_of,
            )
            paths = changed_fields.paths(write.before, write.record)
            return await self._store(write, decision, paths, provenance, span)

    async def _mirror(self, write: Write, decision: Decision) -> Change:
        """Store a cluster's object once for each manager's change, so each has a revision."""
        assert isinstance(write.record, Resource)
        kind, cause, now = write.kind.__name__, write.because, self.now()
        for edit in changed_fields.edits(write.before, write.record, now):
            with self.tracer.span(
                f"write {kind} {write.key} by {edit.writer}",
                parent=cause.provenance.traceparent if cause else "",
                attributes={**write.attributes, "trueup.writer": edit.writer},
                start_ns=nanoseconds(edit.time),
                end_ns=nanoseconds(edit.time + CLUSTER_TICK),
            ) as span:
                provenance = Provenance(
                    writer=edit.writer,
                    time=edit.time,
                    traceparent=traceparent(),
                    cause=cause.version if cause else None,
                    reads=() if write.replaces else changed_fields.templates(write.record.metadata),
                    as_of=decision.as_of,
                    mirrored_at=now,
                )
                change = await self._store(write, decision, edit.paths, provenance, span)
            write = replace(write, replaces=change.revision, last=change, logged=False)
        return change

    async def _store(
        self,
        write: Write,
        decision: Decision,
        paths: Sequence[FieldPath],
        by: Provenance,
        span: Span,
    ) -> Change:
        kind, key, data = write.kind.__name__, write.key, self._as_stored(write, write.data)
        # The API's own creations are the built-in objects, which are nobody's change.
        built_in = by.writer == self.name and not (write.before or write.mirrored)
        logged = [write.versions] if write.logged and not built_in else []
        recording = Recording(self.store, logged, by, decision.undoes)
        by = recording.by
        # Every service receives and holds a write's provenance, and only history needs the reads.
        brief = replace(by, reads=())
        try:
            writing = self.store.write(kind, key, data, replaces=write.replaces, provenance=brief)
            revision = await recording.alongside(writing)
        except Conflict:
            # A mirrored write is refused only when another replica has mirrored it first.
            if not write.mirrored:
                await self._add_to_history(write.attempt(paths, 0, by))
            raise
        span.set_attribute("trueup.revision", revision)
        await self._add_to_history(write.attempt(paths, revision, by))
        await recording.confirm(revision)
        return Change(write.kind, key, revision, write.record, msgspec.json.encode(brief))

    async def _write_together(
        self, writes: Sequence[Write], decision: Decision, writer: str
    ) -> list[Change]:
        with self.tracer.span(f"write {len(writes)} objects"):
            by = Provenance(
                writer=writer, time=self.now(), traceparent=traceparent(), as_of=decision.as_of
            )
            logged = [write.versions for write in writes]
            recording = Recording(self.store, logged, by, decision.undoes)
            by = recording.by
            pairs = [(self._replaced(it), self._as_stored(it, it.data)) for it in writes]
            committing = transactions.commit(self.store, pairs, by, exclusive=decision.exclusive)
            revisions = await recording.alongside(committing)
            await recording.confirm(max(revisions))
        made, origin = [], msgspec.json.encode(by)
        for write, revision in zip(writes, revisions, strict=True):
            paths = changed_fields.paths(write.before, write.record)
            await self._add_to_history(write.attempt(paths, revision, by))
            made.append(Change(write.kind, write.key, revision, write.record, origin))
        return made

    def _as_stored(self, write: Write, data: bytes) -> bytes:
        return encrypted(self.cache.keyring, write.key, data) if write.kind is Secret else data

    def _replaced(self, write: Write) -> Entry:
        entry = write.replaced
        return replace(entry, data=self._as_stored(write, entry.data))

    async def _add_to_history(self, attempt: Attempt) -> None:
        metrics.writes(self.name, attempt.kind, attempt.outcome).inc()
        await self.store.history.add(attempt)

    async def _catch_up_to(self, revision: int) -> None:
        if not await self.cache.changed.within(
            CATCH_UP_SECONDS, lambda: self.cache.seen >= revision
        ):
            behind = f"{self.name} has fallen behind the store"
            raise Unavailable(transactions.STUCK if self.cache.gate.open else behind)
