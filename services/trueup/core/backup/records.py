"""A backup's records. Those of a large fleet would fill the memory, so they are held compressed."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import msgspec

from trueup.core.runtime.store import Entry, Store
from trueup.core.runtime.transactions import read_whole
from trueup_schemas.base import Struct
from trueup_schemas.history import Provenance, StoreInfo

PIECE_BYTES = 2**20


class BackupLine(Struct):
    kind: str
    key: str
    record: msgspec.Raw
    provenance: Provenance


class _Head(Struct):
    kind: str
    key: str


_lines, _heads = msgspec.json.Decoder(BackupLine), msgspec.json.Decoder(_Head)


class Records:
    """The lines of records.jsonl, as they were read from a backup and checked."""

    def __init__(self, file: IO[bytes]) -> None:
        self._pieces: list[bytes] = []
        self._count = 0
        while piece := file.read(PIECE_BYTES) + file.readline():
            self._count += len(_lines.decode_lines(piece))
            self._pieces.append(zlib.compress(piece, 1))

    def __len__(self) -> int:
        return self._count

    def pieces(self) -> Iterator[list[BackupLine]]:
        return (_lines.decode_lines(zlib.decompress(piece)) for piece in self._pieces)


class Snapshot:
    """The lines of records.jsonl, for the store as it was at one revision."""

    def __init__(self, began_at: int) -> None:
        self.revision = 0
        self._began_at = began_at
        self._early: list[bytes] = []
        self._late: dict[tuple[str, str], Entry] = {}
        """The writes made since the snapshot began. Each replaces any early line for its record."""

    @classmethod
    async def of(cls, store: Store) -> "Snapshot":
        snapshot = cls(await store.revision())
        await read_whole(store, snapshot._add)
        return snapshot

    def pieces(self) -> Iterator[bytes]:
        for packed in self._early:
            piece = zlib.decompress(packed)
            heads = zip(_heads.decode_lines(piece), piece.splitlines(keepends=True), strict=True)
            yield b"".join(line for it, line in heads if (it.kind, it.key) not in self._late)
        yield _encode(self._late.values())

    def _add(self, entries: Sequence[Entry]) -> None:
        early = [entry for entry in entries if entry.revision <= self._began_at]
        self._early.append(zlib.compress(_encode(early), 1))
        self._late |= {(entry.kind, entry.key): entry for entry in entries[len(early) :]}
        self.revision = entries[-1].revision if entries else self.revision


def _encode(entries: Iterable[Entry]) -> bytes:
    lines = [
        BackupLine(kind=it.kind, key=it.key, record=msgspec.Raw(it.data), provenance=it.provenance)
        for it in entries
        if it.data and it.kind != StoreInfo.__name__
    ]
    return msgspec.json.Encoder().encode_lines(lines)
