"""A backup: the keys, and the store at one revision, as a .tar.gz that `tar` can read too.

backup.json      its format, which is the store's unless the client knows only an older one
state/...        site.json and trust/
records.jsonl    a line for each record
blobs/DIGEST
changes.jsonl    the history of changes, with contents/DIGEST for each
arrivals.jsonl
end              so that a backup that was cut short is never taken for a small one

`trueup backup` refuses a format that is newer than its own, and it may be older than the API. So
it gets a backup that is marked with its own format, which it can check but not restore.
"""

import gzip
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import anyio
import msgspec

from trueup.core.backup import encryption
from trueup.core.domain import digests
from trueup.core.domain.failure import Failure
from trueup.core.runtime import change_log
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.runtime.parallel import run_parallel
from trueup.core.runtime.store import Line, Store, snapshot
from trueup.core.runtime.transactions import whole_snapshot
from trueup.core.trust.state import Site, StateFolder
from trueup_schemas.base import Struct
from trueup_schemas.history import Provenance, StoreInfo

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
_GZIP = 16 + zlib.MAX_WBITS


class Format(Struct):
    format: int


class Header(Format):
    time: datetime
    revision: int
    store_format: int = 1


class BackupLine(Struct):
    kind: str
    key: str
    record: msgspec.Raw
    provenance: Provenance


@dataclass(frozen=True)
class Backup:
    header: Header
    site: Site
    files: Mapping[str, bytes]
    records: Sequence[BackupLine]
    blobs: Sequence[bytes]
    changes: Sequence[Line]
    change_contents: Sequence[bytes]
    arrivals: Sequence[Line]


async def pack(state: StateFolder, store: Store, *, known: int) -> AsyncGenerator[bytes, None]:
    """Yield the archive in pieces, for a client that knows the formats up to `known`.

    Services may go on writing meanwhile.
    """
    packer, now = zlib.compressobj(1, wbits=_GZIP), datetime.now(UTC)
    async with aclosing(_members(state, store, now, known)) as members:
        async for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mode, info.mtime = len(data), 0o600, int(now.timestamp())
            member = info.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
            if piece := await anyio.to_thread.run_sync(packer.compress, member):
                yield piece
    yield packer.compress(bytes(2 * tarfile.BLOCKSIZE)) + packer.flush()


async def _members(
    state: StateFolder, store: Store, now: datetime, known: int
) -> AsyncGenerator[tuple[str, bytes], None]:
    entries = await whole_snapshot(store)
    header = Header(
        format=min(known, StoreInfo.FORMAT),
        time=now,
        revision=entries[-1].revision,
        store_format=StoreInfo.FORMAT,
    )
    yield "backup.json", msgspec.json.encode(header)
    files = await anyio.to_thread.run_sync(lambda: dict(_state_files(state)))
    if header.format == 1:
        files |= {_MOVED_KEYS: files[_KEYS], _KEYS: _IN_PLACE_OF_KEYS}
    for member in files.items():
        yield member
    lines = [
        BackupLine(kind=kind, key=key, record=msgspec.Raw(entry.data), provenance=entry.provenance)
        for (kind, key), entry in {(entry.kind, entry.key): entry for entry in entries}.items()
        if entry.data and kind != StoreInfo.__name__
    ]
    yield "records.jsonl", msgspec.json.Encoder().encode_lines(lines)
    # A blob is stored before the record that needs it, and kept for a good while after.
    for digest in await store.blobs.stored():
        if (blob := await store.blobs.get(digest)) is not None:
            yield f"blobs/{digest}", blob
    # A change that was made after the snapshot is not in this backup.
    kept = {it.number for it in await change_log.changes(store) if it.revision <= header.revision}
    changes = [line for line in await store.changes.read() if line.number in kept]
    yield "changes.jsonl", msgspec.json.Encoder().encode_lines(changes)
    for line in changes:
        if (contents := await store.change_contents.get(line.key)) is not None:
            yield f"contents/{line.key}", contents
    yield "arrivals.jsonl", msgspec.json.Encoder().encode_lines(await store.arrivals.read())
    yield "end", b""


def _state_files(state: StateFolder) -> Iterator[tuple[str, bytes]]:
    for path in (state.site_file, state.dev_nodes, *sorted(state.trust.rglob("*"))):
        name = path.relative_to(state.path).as_posix()
        if path.is_file() and _STATE_FILE.fullmatch(name):
            yield f"state/{name}", path.read_bytes()


def holds_other_data(path: Path) -> bool:
    """Whether the file holds data that is no backup, not even a damaged one. Empty files do not."""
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
            members = {
                member.name: file.read()
                for member in archive
                if member.isfile() and (file := archive.extractfile(member))
            }
            stream.read()  # The checksum comes last.
        if _MOVED_KEYS in members:
            members[_KEYS] = members[_MOVED_KEYS]
        return _parse(path, members)
    except (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError, KeyError, ValueError):
        raise Failure(f"{path} is damaged, cut short, or not from `trueup backup`") from None


def check_format(path: Path, found: int) -> None:
    if found > StoreInfo.FORMAT:
        raise Failure(
            f"{path} has format {found} and this release reads up to {StoreInfo.FORMAT}; "
            "restore it with the release that its control plane ran, or a later one"
        )


def _parse(path: Path, members: Mapping[str, bytes]) -> Backup:
    def under(folder: str) -> dict[str, bytes]:
        inside = (name for name in members if name.startswith(folder))
        return {name.removeprefix(folder): members[name] for name in inside}

    check_format(path, msgspec.json.decode(members["backup.json"], type=Format).format)
    files, blobs, contents = under("state/"), under("blobs/"), under("contents/")
    if not (
        "end" in members
        and files.keys() >= _NEEDED
        and all(map(_STATE_FILE.fullmatch, files))
        and all(digests.of_bytes(data) == digest for digest, data in (blobs | contents).items())
    ):
        raise ValueError(path)
    return Backup(
        msgspec.json.decode(members["backup.json"], type=Header),
        msgspec.json.decode(files["site.json"], type=Site),
        files,
        msgspec.json.Decoder(BackupLine).decode_lines(members["records.jsonl"]),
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

    await run_parallel(write, backup.records, WRITES_AT_ONCE)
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
