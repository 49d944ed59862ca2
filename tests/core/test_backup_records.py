"""A backup shows the store at one revision, and never holds all its records uncompressed."""

import io
import tracemalloc

import msgspec

from builders import NOW, report
from trueup.core.backup import records
from trueup.core.backup.records import Records, Snapshot
from trueup.core.runtime.service import utc_now
from trueup.simulator.parts.store import MemoryStore
from trueup_schemas.history import Provenance

BY = Provenance(writer="test", time=NOW)


class PiecewiseStore(MemoryStore):
    """It hands over its records a hundred at a time, and `meanwhile` runs before the end."""

    def set(self, kind, key, data):
        last = self._last.get((kind, key))
        self.land(kind, key, data, last.revision if last and last.data else 0, BY)

    def meanwhile(self):
        pass

    async def watch(self, load):
        count = len(self.log)
        for start in range(0, count, 100):
            load(self.log[start : start + 100])
        self.meanwhile()
        for entry in self.log[count:]:
            yield [entry]
        yield []


def restored(snapshot):
    read = Records(io.BytesIO(b"".join(snapshot.pieces())))
    lines = [(it.key, bytes(it.record)) for piece in read.pieces() for it in piece]
    assert len(lines) == len(read)
    return sorted(lines)


async def test_what_is_written_during_a_backup_replaces_what_was_read(monkeypatch):
    monkeypatch.setattr(records, "PIECE_BYTES", 10)
    store = PiecewiseStore(utc_now)
    for key in ("kept", "changed", "deleted"):
        store.set("Report", key, b"1")

    def meanwhile():
        store.set("Transaction", "open", b"{}")
        for key, data in {"changed": b"2", "deleted": b"", "new": b"3"}.items():
            store.set("Report", key, data)
        store.set("Transaction", "open", b"")

    store.meanwhile = meanwhile
    snapshot = await Snapshot.of(store)

    assert restored(snapshot) == [("changed", b"2"), ("kept", b"1"), ("new", b"3")]
    assert snapshot.revision == len(store.log)


async def test_a_backup_takes_a_fraction_of_the_memory_of_its_records():
    store = PiecewiseStore(utc_now)
    for number in range(10_000):
        store.set("Report", f"n{number}", msgspec.json.encode(report(f"n{number}")))
    tracemalloc.start()
    try:
        size = sum(map(len, (await Snapshot.of(store)).pieces()))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < size / 4
