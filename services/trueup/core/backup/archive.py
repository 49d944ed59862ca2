"""A backup: the keys, and the store at one revision, as a .tar.gz that `tar` can read too.

backup.json      its format, which is the store's unless the client knows only an older one
state/...        site.json and trust/
records.jsonl    a line for each record
blobs/DIGEST
changes.jsonl    the history of changes, with contents/DIGEST for each
arrivals.jsonl
end              so that a backup that was cut short is never taken for a small one

`trueup backup` refuses a format that is newer than its own, but the command may be older than the
API. The API then marks the backup with the command's format, so the command can check the backup,
though it cannot restore it.
"""

import gzip
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path

import anyio
import msgspec

from trueup.core.backup import encryption
from trueup.core.backup.records import BackupLine, Records, Snapshot
from trueup.core.domain import digests
from trueup.core.domain.failure import Failure
from trueup.core.runtime import change_log
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.runtime.parallel import run_parallel
from trueup.core.runtime.store import Line, Store, snapshot
from trueup.core.trust.state import Site, StateFolder
from trueup_schemas.base import Struct
from trueup_schemas.history import StoreInfo

ROUTE = "/trueup/v1/backup"
REVISIONS_SKIPPED = 10**9
"""A restore skips more revisions than can have followed the backup, so none is used twice."""
WRITES_AT_ONCE = 64

_STATE_FILE = re.compile(r"site\.json|dev-nodes|trust/(users/)?\w[\w@.-]*")
_NEEDED = {"site.json", "trust/ca.crt", "trust/ca.key", "trust/accounts.json"}
_KEYS, _MOVED_KEYS = "state/trust/accounts.json", "keys.json"
_IN_PLACE_OF_KEYS = (
    b"This backup is from a later release of trueup. Restore it with that release, "
    b"which takes the keys from keys.json in the backup.\n"
)
"""The first release's `restore` ignores `store_format`, and would take encrypted Secrets for
plain ones. It stops at keys that it cannot read, before it loads any record."""
_RECORDS = "records.jsonl"
_LINES_AT_ONCE = 2000
_GZIP = 16 + zlib.MAX_WBITS

_Contents = bytes | Callable[[], Iterable[bytes]]
"""A large file is a function that yields pieces. It runs twice, as tar needs the size first."""


class Format(Struct):
    format: int


class Header(Format):
    time: datetime
    revision: int
    store_format: int = 1


@dataclass(frozen=True)
class Backup:
    header: Header
    site: Site
    files: Mapping[str, bytes]
    records: Records
    blobs: Sequence[bytes]
    changes: Sequence[Line]
    change_contents: Sequence[bytes]
    arrivals: Sequence[Line]


async def pack(state: StateFolder, store: Store, *, known: int) -> AsyncGenerator[bytes, None]:
    """Yield the archive in pieces, for a client that knows the formats up to `known`.

    Services may go on writing meanwhile.
    """
    packer, now = zlib.compressobj(1, wbits=_GZIP), datetime.now(UTC)

    def packed(name: str, data: _Contents) -> Iterator[bytes]:
        pieces = (lambda: [data]) if isinstance(data, bytes) else data
        info = tarfile.TarInfo(name)
        info.size, info.mode, info.mtime = sum(map(len, pieces())), 0o600, int(now.timestamp())
        padding = bytes(-info.size % tarfile.BLOCKSIZE)
        yield from filter(None, map(packer.compress, chain([info.tobuf()], pieces(), [padding])))

    async with aclosing(_members(state, store, now, known)) as members:
        async for member in members:
            pieces = packed(*member)
            while piece := await anyio.to_thread.run_sync(next, pieces, b""):
                yield piece
    yield packer.compress(bytes(2 * tarfile.BLOCKSIZE)) + packer.flush()


async def _members(
    state: StateFolder, store: Store, now: datetime, known: int
) -> AsyncGenerator[tuple[str, _Contents], None]:
    records = await Snapshot.of(store)
    header = Header(
        format=min(known, StoreInfo.FORMAT),
        time=now,
        revision=records.revision,
        store_format=StoreInfo.FORMAT,
    )
    yield "backup.json", msgspec.json.encode(header)
    files = await anyio.to_thread.run_sync(lambda: dict(_state_files(state)))
    if header.format == 1:
        files |= {_MOVED_KEYS: files[_KEYS], _KEYS: _IN_PLACE_OF_KEYS}
    for member in files.items():
        yield member
    yield _RECORDS, records.pieces
    # A blob is stored before the record that needs it, and kept for a good while after.
    for digest in await store.blobs.stored():
        if (blob := await store.blobs.get(digest)) is not None:
            yield f"blobs/{digest}", blob
    # A change that was made after the snapshot is not in this backup.
    kept = {it.number for it in await change_log.changes(store) if it.revision <= header.revision}
    changes = [line for line in await store.changes.read() if line.number in kept]
    yield "changes.jsonl", partial(_encode, changes)
    for line in changes:
        if (contents := await store.change_contents.get(line.key)) is not None:
            yield f"contents/{line.key}", contents
    yield "arrivals.jsonl", partial(_encode, await store.arrivals.read())
    yield "end", b""


def _encode(lines: Sequence[Line]) -> Iterator[bytes]:
    for start in range(0, len(lines), _LINES_AT_ONCE):
        yield msgspec.json.Encoder().encode_lines(lines[start : start + _LINES_AT_ONCE])


def _state_files(state: StateFolder) -> Iterator[tuple[str, bytes]]:
    for path in (state.site_file, state.dev_nodes, *sorted(state.trust.rglob("*"))):
        name = path.relative_to(state.path).as_posix()
        if path.is_file() and _STATE_FILE.fullmatch(name):
            yield f"state/{name}", path.read_bytes()


def holds_other_data(path: Path) -> bool:
    """Whether the file exists, is not empty, and does not even start as a backup does."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        start = file.read(len(encryption.MAGIC))
    return bool(start) and not start.startswith((b"\x1f\x8b", encryption.MAGIC))


def unpack(path: Path, passphrase: bytes = b"") -> Backup:
    """Read and check a whole backup. No name in it is used as a path without a check."""
    try:
        with (
            encryption.opened(path, passphrase) as plain,
            gzip.open(plain) as stream,
            tarfile.open(fileobj=stream, mode="r|") as archive,
        ):
            members, records = dict[str, bytes](), None
            for member in archive:
                if not (member.isfile() and (file := archive.extractfile(member))):
                    continue
                if member.name == _RECORDS:
                    records = Records(file)
                else:
                    members[member.name] = file.read()
                if member.name == "backup.json":  # It is first. A newer format may not parse.
                    check_format(
                        path, msgspec.json.decode(members[member.name], type=Format).format
                    )
            stream.read()  # The checksum comes last.
        if _MOVED_KEYS in members:
            members[_KEYS] = members[_MOVED_KEYS]
        return _parse(path, members, records)
    except (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError, KeyError, ValueError):
        raise Failure(f"{path} is damaged, cut short, or not from `trueup backup`") from None


def check_format(path: Path, found: int) -> None:
    if found > StoreInfo.FORMAT:
        raise Failure(
            f"{path} has format {found} and this release reads up to {StoreInfo.FORMAT}; "
            "restore it with the release that its control plane ran, or a later one"
        )


def _parse(path: Path, members: Mapping[str, bytes], records: Records | None) -> Backup:
    def under(folder: str) -> dict[str, bytes]:
        inside = (name for name in members if name.startswith(folder))
        return {name.removeprefix(folder): members[name] for name in inside}

    files, blobs, contents = under("state/"), under("blobs/"), under("contents/")
    if not (
        "end" in members
        and records is not None
        and files.keys() >= _NEEDED
        and all(map(_STATE_FILE.fullmatch, files))
        and all(digests.of_bytes(data) == digest for digest, data in (blobs | contents).items())
    ):
        raise ValueError(path)
    return Backup(
        msgspec.json.decode(members["backup.json"], type=Header),
        msgspec.json.decode(files["site.json"], type=Site),
        files,
        records,
        list(blobs.values()),
        msgspec.json.Decoder(Line).decode_lines(members.get("changes.jsonl", b"")),
        list(contents.values()),
        msgspec.json.Decoder(Line).decode_lines(members.get("arrivals.jsonl", b"")),
    )


async def load(backup: Backup, store: JetStreamStore) -> None:
    """Fill an empty, prepared store. A new epoch tells each node that time may have gone back."""
    if any(entry.kind != StoreInfo.__name__ for entry in await snapshot(store)):
        raise Failure(
            "NATS already holds records; stop every service, start NATS with its data "
            "directories empty, and restore again"
        )
    await store.reset(after=backup.header.revision + REVISIONS_SKIPPED)
    for blob in backup.blobs:
        await store.blobs.put(blob)

    async def write(line: BackupLine) -> None:
        data = bytes(line.record)
        await store.write(line.kind, line.key, data, replaces=0, provenance=line.provenance)

    for piece in backup.records.pieces():
        await run_parallel(write, piece, WRITES_AT_ONCE)
    await store.changes.restore(backup.changes)
    for contents in backup.change_contents:
        await store.change_contents.put(contents)
    by_node: defaultdict[str, list[Line]] = defaultdict(list)
    for arrival in backup.arrivals:
        by_node[arrival.key].append(arrival)

    async def add(arrivals: Sequence[Line]) -> None:
        for arrival in arrivals:
            await store.arrivals.add(arrival.key, arrival.data)

    await run_parallel(add, by_node.values(), WRITES_AT_ONCE)
