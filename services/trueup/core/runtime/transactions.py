"""Writes several records as one, on a store that can only compare and set one at a time.

A writer saves what it is about to replace, creates the one `Transaction` record, makes its writes
and deletes that record. The deletion is the commit. While the record exists, every reader holds
back all that it receives, so none sees a part of the writes.

If one of the writes loses its compare-and-set, the writer puts the saved records back. If the
writer dies, a copy of the API does so after `PATIENCE_SECONDS`. Other services can only wait for
that, as their credentials cannot write the records.
"""

import contextlib
from collections.abc import Sequence
from datetime import timedelta

import anyio
import msgspec
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.runtime.errors import Conflict, Unavailable, leaves
from trueup.core.runtime.logs import Log
from trueup.core.runtime.parallel import run_parallel
from trueup.core.runtime.store import Entry, Load, Store
from trueup.core.runtime.wakeup import Wakeup
from trueup_schemas.history import Provenance, Transaction

PATIENCE_SECONDS = 5
"""A transaction that makes no write for this long counts as abandoned."""
WRITES_IN_FLIGHT = 256

SNAPSHOT_SECONDS = 120
STUCK = (
    "a change is half-written, and is not rolled back yet; "
    "check that the api service runs, and that NATS's disk is not full"
)

_KIND = Transaction.__name__

log = Log("store")


class _Saved(msgspec.Struct, frozen=True):
    """What a transaction replaces."""

    change: str
    """It makes the blob this transaction's own, so that the blob can be dropped at the end."""
    as_of: int
    entries: list[Entry]


class Gate:
    """Holds back the entries of a watch while a transaction is open."""

    def __init__(self) -> None:
        self.open: Entry | None = None
        self.progress = 0
        """The revision of the last write that was made by or to a transaction."""
        self.moved = Wakeup()
        self._held: list[Entry] = []
        self._change = b""

    def note(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if entry.kind == _KIND:
                self.open = entry if entry.data else None
                self._change = entry.provenance.change.encode()
            if entry.kind == _KIND or (self.open and self._change in entry.origin):
                self.progress = entry.revision
                self.moved.notify()

    def let_through(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        self.note(entries)
        self._held += entries
        if self.open:
            return ()
        whole, self._held = self._held, []
        return whole


async def read_whole(store: Store, take: Load) -> None:
    """Pass on all that the store holds, in pieces, up to a revision with no transaction open.

    A record that is written meanwhile comes again, and only its last entry counts.
    """
    gate = Gate()

    def load(entries: Sequence[Entry]) -> None:
        gate.note(entries)
        take(entries)
        waiting.deadline = anyio.current_time() + SNAPSHOT_SECONDS

    with anyio.move_on_after(SNAPSHOT_SECONDS) as waiting:
        async with contextlib.aclosing(store.watch(load)) as batches:
            async for batch in batches:
                gate.note(batch)
                take(batch)
                if not gate.open:
                    return
    raise Unavailable(STUCK if gate.open else "the store did not answer")


async def commit(
    store: Store,
    writes: Sequence[tuple[Entry, bytes]],
    provenance: Provenance,
    *,
    exclusive: bool = False,
) -> list[int]:
    """Replace each entry with new data, and return the revisions.

    An absent record is given as an entry with no data and revision 0. `provenance.change` must be
    unique. After `Conflict` no write takes effect, and after `Unavailable` either all do or none.
    An `exclusive` one also conflicts with any transaction that came after `provenance.as_of`.
    """
    saved = msgspec.msgpack.encode(
        _Saved(provenance.change, provenance.as_of, [old for old, _ in writes])
    )
    record = Transaction(name=Transaction.NAME, saved=await store.blobs.put(saved))
    # With no `as_of`, it does not matter that other transactions have come and gone.
    as_of = provenance.as_of if exclusive else 0
    opened = await _write_record(store, record, 0, replace(provenance, as_of=as_of))
    revisions = [0] * len(writes)

    async def write(index: int) -> None:
        old, data = writes[index]
        revisions[index] = await store.write(
            old.kind, old.key, data, replaces=old.revision, provenance=provenance
        )

    try:
        await run_parallel(write, range(len(writes)), WRITES_IN_FLIGHT)
        await _close(store, record, opened, provenance)
    except* Failure as errors:
        failure = next(leaves(errors))
    else:
        return revisions
    with contextlib.suppress(Failure):  # `roll_back_abandoned` will do it, then.
        await _roll_back(store, record, opened, provenance)
    raise failure


async def roll_back_abandoned(store: Store, gate: Gate) -> None:
    """Run for as long as a service does. If the writer was only slow, its commit fails safely."""
    while True:
        await gate.moved.until(lambda: gate.open)
        if await _moves(gate) or not (entry := gate.open):
            continue
        record = msgspec.json.decode(entry.data, type=Transaction)
        try:
            await _roll_back(store, record, entry.revision, entry.provenance)
        except Conflict:
            continue  # Its writer was only slow, or another copy has come first.
        except Failure as error:
            log.failure("cannot roll back an unfinished change; will retry", error)
        else:
            log.warning("rolled back a change that was not finished", user=entry.provenance.writer)


async def _moves(gate: Gate) -> bool:
    progress = gate.progress
    return await gate.moved.within(PATIENCE_SECONDS, lambda: gate.progress != progress)


async def _roll_back(store: Store, record: Transaction, opened: int, by: Provenance) -> None:
    """Write the record again, which takes it from its writer. Go on doing so, to keep it."""
    taken = await _write_record(store, record, opened, by)
    done, ended = False, Wakeup()

    async def put_all_back() -> None:
        nonlocal done
        if not (data := await store.blobs.get(record.saved)):
            log.warning("the records to roll back to are gone", user=by.writer)
        while data and not await _put_back(store, msgspec.msgpack.decode(data, type=_Saved), by):
            await anyio.lowlevel.checkpoint()
        done = True
        ended.notify()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(put_all_back)
            while not await ended.within(PATIENCE_SECONDS / 4, lambda: done):
                taken = await _write_record(store, record, taken, by)
    except ExceptionGroup as errors:
        raise next(leaves(errors)) from None
    await _close(store, record, taken, by)


async def _put_back(store: Store, saved: _Saved, by: Provenance) -> bool:
    """Return whether it is done. A record that someone else has written is left as it is.

    A record that the transaction has not reached is written too, as it is. That makes the
    transaction's write lose, if it is still on its way.
    """
    as_of, done = await store.revision(), True

    async def put_back(old: Entry) -> None:
        nonlocal done
        now = await store.last_write(old.kind, old.key)
        revision = now.revision if now and now.data else 0
        written = now and now.provenance.change == by.change
        not_reached = revision == old.revision and not (now and now.revision > saved.as_of)
        if not (written or not_reached):
            return
        origin = old.provenance if old.data else replace(by, change="")
        try:
            await store.write(
                old.kind,
                old.key,
                old.data,
                replaces=revision,
                provenance=replace(origin, as_of=as_of),
            )
        except Conflict:
            done = False

    await run_parallel(put_back, saved.entries, WRITES_IN_FLIGHT)
    return done


async def _close(store: Store, record: Transaction, revision: int, by: Provenance) -> None:
    await store.write(_KIND, record.key, b"", replaces=revision, provenance=replace(by, change=""))
    with contextlib.suppress(Failure):  # The sweep would take an hour.
        await store.blobs.drop(record.saved, put_before=by.time + timedelta(days=1))


async def _write_record(store: Store, record: Transaction, replaces: int, by: Provenance) -> int:
    data = msgspec.json.encode(record)
    return await store.write(_KIND, record.key, data, replaces=replaces, provenance=by)
