"""What a rule may see: the stored records at one instant."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypeVar, cast

from trueup_schemas.base import Record

R = TypeVar("R", bound=Record)


class Index(Protocol):
    """Something that is worked out from many records, and is too costly to work out on every run.

    A new one has read nothing yet. It is then told which records change, and reads only those.
    """

    def note(self, kind: type[Record], key: str) -> None: ...


X = TypeVar("X", bound=Index)


class ChangedKeys:
    """The keys that an index must read again."""

    def __init__(self) -> None:
        self._keys: set[str] | None = None
        self._most = 0

    def add(self, key: str) -> None:
        if self._keys is not None:
            self._keys.add(key)
            # If the index is never used again, the keys of deleted records must not pile up.
            if len(self._keys) > self._most:
                self._keys = None

    def take(self, records: int) -> set[str] | None:
        """The keys since the last call, or None if the index must read all of its `records`."""
        keys, self._keys, self._most = self._keys, set(), 2 * records + 1000
        return keys

    def take_from(self, records: Mapping[str, R]) -> list[R]:
        """The changed records that still exist, in the order of their keys."""
        keys = self.take(len(records))
        return [records[key] for key in sorted(records if keys is None else keys) if key in records]


class View(Protocol):
    """A view is valid until the next `await`. Reading a record also subscribes the rule to it."""

    def get(self, kind: type[R], key: str) -> R | None:
        return self.all(kind).get(key)

    def all(self, kind: type[R]) -> Mapping[str, R]: ...

    def revision(self, kind: type[Record], key: str) -> int:
        """The store revision of a record's last write, or 0 if it is absent."""

    def fingerprint(self, secret: str, value: bytes) -> bytes:
        """A Secret's value in the form that every service sees, even one that cannot decrypt."""
        return value

    def index(self, kind: type[X]) -> X:
        """The view's one index of this kind. A view that keeps none gives a new one each time."""
        return kind()


class Draft(View):
    """A view with unstored changes laid over it, to ask what would happen."""

    def __init__(self, base: View | None = None, records: Iterable[Record] = ()) -> None:
        self._base = base
        self._tables: dict[type[Record], dict[str, Record]] = {}
        for record in records:
            self.put(record)

    def put(self, record: Record) -> None:
        self._table(type(record))[record.key] = record

    def delete(self, kind: type[Record], key: str) -> None:
        self._table(kind).pop(key, None)

    def all(self, kind: type[R]) -> Mapping[str, R]:
        if kind not in self._tables and self._base:
            return self._base.all(kind)
        return cast(Mapping[str, R], self._table(kind))

    def revision(self, kind: type[Record], key: str) -> int:
        return self._base.revision(kind, key) if self._base else 0

    def fingerprint(self, secret: str, value: bytes) -> bytes:
        return self._base.fingerprint(secret, value) if self._base else value

    def _table(self, kind: type[Record]) -> dict[str, Record]:
        if kind not in self._tables:
            self._tables[kind] = dict(self._base.all(kind)) if self._base else {}
        return self._tables[kind]
