"""A service's copy of the records that it reads.

It only shows states that the store had, and none in which a transaction was open.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Address
from trueup.core.domain.view import Index, R, View, X
from trueup.core.runtime.errors import Undeclared
from trueup.core.runtime.interning import Interner
from trueup.core.runtime.keyring import Keyring, decrypted
from trueup.core.runtime.store import Entry, Store, read_provenance
from trueup.core.runtime.transactions import Gate
from trueup.core.runtime.wakeup import Wakeup
from trueup.core.versions import newer
from trueup_schemas.base import Record
from trueup_schemas.core import Secret
from trueup_schemas.history import Provenance, Version

DELETIONS_KEPT = 1024
MANY = 256
"""The records of a kind share their equal parts once there are this many."""


class Change(msgspec.Struct, frozen=True, gc=False):
    kind: type[Record]
    key: str
    revision: int
    record: Record | None
    """None if the record was deleted."""
    origin: bytes
    """The provenance without its reads. Decoded, it would take more memory than most records."""
    stored: bytes = b""
    """The record as it is stored. It is kept only if a newer release wrote more than `record`."""

    @property
    def provenance(self) -> Provenance:
        return read_provenance(self.origin)

    @property
    def version(self) -> Version:
        return Version(kind=self.kind.__name__, key=self.key, revision=self.revision)


Listener = Callable[[Sequence[Change]], None]


class Cache(View):
    """The records of the declared kinds, which `follow` keeps up to date."""

    def __init__(
        self, service: str, kinds: Iterable[type[Record]], keyring: Keyring | None = None
    ) -> None:
        self._service = service
        self.keyring = keyring
        """Without one, an encrypted Secret shows fingerprints in place of its values."""
        self._tables: dict[type[Record], dict[str, Record]] = {kind: {} for kind in kinds}
        self._kinds = {kind.__name__: kind for kind in self._tables}
        self._last: dict[type[Record], dict[str, Change]] = {kind: {} for kind in self._tables}
        self._interner = Interner()
        self._listeners: list[Listener] = []
        self._indexes: dict[type[Index], Index] = {}
        self.deleted: dict[Address, int] = {}
        """The revisions of the latest deletions, oldest first."""
        self.replaced: dict[Address, Change | None] = {}
        """For a listener, each record of the batch as it was before the batch."""
        self.seen = 0
        """The store revision that the cache shows."""
        self.unbroken = 0
        """The last batch held every write up to this revision. Later ones may have been skipped."""
        self.changed = Wakeup()
        self.gate = Gate()

    def all(self, kind: type[R]) -> Mapping[str, R]:
        try:
            return self._tables[kind]  # type: ignore[return-value]
        except KeyError:
            message = f"{self._service} did not declare that it reads {kind.__name__}"
            raise Undeclared(message) from None

    def revision(self, kind: type[Record], key: str) -> int:
        return self._last[kind][key].revision if key in self.all(kind) else 0

    def fingerprint(self, secret: str, value: bytes) -> bytes:
        return self.keyring.fingerprint(secret, value) if self.keyring else value

    def index(self, kind: type[X]) -> X:
        if kind not in self._indexes:
            self._indexes[kind] = kind()
        return self._indexes[kind]  # type: ignore[return-value]

    def last_change(self, kind: type[Record], key: str) -> Change | None:
        return self._last[kind].get(key) if kind in self._last else None

    def copy(self) -> "Cache":
        """The cache as it is now, for a thread to read while this one goes on changing."""
        copy = Cache(self._service, self._tables, self.keyring)
        copy._tables = {kind: dict(table) for kind, table in self._tables.items()}
        copy._last = {kind: dict(table) for kind, table in self._last.items()}
        return copy

    @contextlib.contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Call the listener with each batch of changes, once the cache shows them all."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def follow(self, store: Store) -> None:
        async with contextlib.aclosing(store.watch(self._load)) as batches:
            async for received in batches:
                if not (entries := self.gate.let_through(received)):
                    continue
                changes = [self._apply(entry) for entry in entries if entry.kind in self._kinds]
                counted = enumerate(entries, self.seen + 1)
                self.unbroken = self.seen + sum(entry.revision == n for n, entry in counted)
                self.seen = entries[-1].revision
                for listener in list(self._listeners) if changes else ():
                    listener(changes)
                self.replaced.clear()
                self.changed.notify()

    def _load(self, entries: Sequence[Entry]) -> None:
        """Apply part of the first batch at once, which is safe as nothing reads the cache yet."""
        self.gate.note(entries)
        for entry in entries:
            if entry.kind in self._kinds:
                self._apply(entry)

    def _apply(self, entry: Entry) -> Change:
        kind, key = self._kinds[entry.kind], entry.key
        try:
            data = decrypted(self.keyring, key, entry.data) if kind is Secret else entry.data
            record, has_more = newer.decode_record(data, kind) if data else (None, False)
        except msgspec.DecodeError as error:
            # Skipping the record would look like its deletion, which every node would act on.
            raise Failure(
                f"the store's {entry.kind} {entry.key} cannot be read ({error}); "
                "run the release that wrote it, or restore a backup"
            ) from None
        if record is not None and len(last := self._last[kind]) >= MANY:
            key = self._interner.text(last[key].key if key in last else key)
            record = self._interner.record(record)
        origin = entry.origin
        if b'"reads":' in origin:  # An earlier release stored them with the record.
            origin = msgspec.json.encode(replace(entry.provenance, reads=()))
        change = Change(kind, key, entry.revision, record, origin, data * has_more)
        if self._listeners:
            self.replaced.setdefault((kind, key), self._last[kind].get(key))
        self.deleted.pop((kind, key), None)
        if record is None:
            self.deleted[kind, key] = entry.revision
            if len(self.deleted) > DELETIONS_KEPT:
                del self.deleted[next(iter(self.deleted))]
            self._tables[kind].pop(key, None)
            self._last[kind].pop(key, None)
        else:
            self._tables[kind][key] = record
            self._last[kind][key] = change
        for index in self._indexes.values():
            index.note(kind, key)
        return change


class Reading:
    """A view that records what a rule reads, for its subscriptions and its writes' provenance."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.kinds: set[type[Record]] = set()
        self.records: dict[Address, int] = {}

    def get(self, kind: type[R], key: str) -> R | None:
        self.records[kind, key] = self._cache.revision(kind, key)
        return self._cache.get(kind, key)

    def all(self, kind: type[R]) -> Mapping[str, R]:
        self.kinds.add(kind)
        return self._cache.all(kind)

    def revision(self, kind: type[Record], key: str) -> int:
        revision = self.records[kind, key] = self._cache.revision(kind, key)
        return revision

    def fingerprint(self, secret: str, value: bytes) -> bytes:
        return self._cache.fingerprint(secret, value)

    def index(self, kind: type[X]) -> X:
        return self._cache.index(kind)

    def concerns(self, change: Change) -> bool:
        return change.kind in self.kinds or (change.kind, change.key) in self.records
