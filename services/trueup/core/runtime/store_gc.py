"""Keeps the store bounded: it drops old Events, changes and deletions, and unused blobs.

It runs beside the API, because the right to purge a stream is the right to remove any record.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta

import anyio
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Delete, Put, Step, Wake
from trueup.core.domain.view import View
from trueup.core.runtime import backoff, change_log, keyring
from trueup.core.runtime.controller import Controller
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service
from trueup.core.runtime.store import Entry
from trueup.core.runtime.transactions import read_whole
from trueup.core.versions import newer
from trueup_schemas import catalog
from trueup_schemas.core import Event, Secret
from trueup_schemas.history import StoreInfo

EVENTS_KEPT = 5000
EVENT_LIFE = timedelta(hours=24)
GRACE = timedelta(hours=1)
"""How long deletions are kept for watchers that may resume, and unused blobs for their records."""
SWEEP_SECONDS = 15 * 60
CONFIRMED_WITHIN = timedelta(minutes=1)
"""A change that has no number after this long has lost its writer."""

_DIGEST = re.compile("[0-9a-f]{64}")


def expire_events(view: View, _key: str, now: datetime) -> Iterator[Step]:
    events = sorted(view.all(Event).values(), key=lambda event: event.last_timestamp, reverse=True)
    kept = [event for event in events[:EVENTS_KEPT] if event.last_timestamp + EVENT_LIFE > now]
    yield from (Delete(Event, event.key) for event in events[len(kept) :])
    if kept:
        yield Wake(kept[-1].last_timestamp + EVENT_LIFE)


class _Findings:
    """All that a sweep needs to know of the store's records."""

    def __init__(self, before: datetime) -> None:
        self._before = before
        self.old_deletions: list[Entry] = []
        self.by_users: dict[tuple[str, str], Entry] = {}
        """The writes that are part of a user's change, without their data."""
        self.blobs: set[str] = set()
        self.unknown_kind = False
        """A newer release wrote a record, and only that release knows which blobs it needs."""

    def add(self, entries: Sequence[Entry]) -> None:
        kinds = catalog.records()
        for entry in entries:
            by = entry.provenance
            self.by_users.pop((entry.kind, entry.key), None)
            if by.change:
                self.by_users[entry.kind, entry.key] = replace(entry, data=b"")
            if not entry.data and by.time < self._before:
                self.old_deletions.append(entry)
            if entry.kind not in kinds:
                self.unknown_kind = True
            elif entry.data:
                record, unknown = newer.decode(entry.data, kinds[entry.kind])
                self.blobs.update(record.blobs())
                # A field from a newer release may name a blob too.
                self.blobs.update(_DIGEST.findall(entry.data.decode()) if unknown else ())


async def sweep(runtime: Runtime) -> None:
    """Reclaim what has been unused for `GRACE`. It reads the whole store, a piece at a time."""
    before = runtime.now() - GRACE
    found = _Findings(before)
    await read_whole(runtime.store, found.add)
    await change_log.recover(
        runtime.store, found.by_users.values(), runtime.now() - CONFIRMED_WITHIN
    )
    await runtime.store.trim_changes()
    await _forget_deletions(runtime, found.old_deletions)
    if not found.unknown_kind:
        await _drop_blobs(runtime, found.blobs, before)


async def _forget_deletions(runtime: Runtime, old: Sequence[Entry]) -> None:
    if not old:
        return

    def mark(view: View) -> Iterator[Step]:
        if info := view.get(StoreInfo, StoreInfo.NAME):
            yield Put(replace(info, compacted=max(info.compacted, old[-1].revision)))

    # The mark comes first, so that a watcher that would miss a deletion knows to start again.
    await runtime.update(mark)
    for entry in old:
        await runtime.store.forget(entry)


async def _drop_blobs(runtime: Runtime, used: Collection[str], before: datetime) -> None:
    for digest, put in (await runtime.store.blobs.stored()).items():
        if digest not in used and put < before:
            await runtime.store.blobs.drop(digest, put_before=before)


async def encrypt_secrets(runtime: Runtime) -> None:
    """Encrypt the Secrets that an earlier release stored, or that have a retiring key."""
    if not (keys := runtime.cache.keyring):
        return
    for key in list(runtime.cache.all(Secret)):
        entry = await runtime.store.read(Secret.__name__, key)
        if entry and keyring.generation_of(entry.data) != keys.generation:
            data = keyring.encrypted(keys, key, keyring.decrypted(keys, key, entry.data))
            await runtime.store.write(
                entry.kind, key, data, replaces=entry.revision, provenance=entry.provenance
            )


async def _keep_encrypting(runtime: Runtime) -> None:
    while True:
        async for _ in backoff.Attempts():
            try:
                await encrypt_secrets(runtime)
                break
            except Failure as error:
                runtime.log.failure("cannot encrypt every Secret yet", error)
        await anyio.sleep(SWEEP_SECONDS)


async def _keep_sweeping(runtime: Runtime) -> None:
    while True:
        await anyio.sleep(SWEEP_SECONDS)
        try:
            await sweep(runtime)
        except Failure as error:
            runtime.log.failure("will sweep again later", error)


SERVICE = Service(
    "upkeep",
    reads=(),
    writes=(Event, StoreInfo, Secret),
    tasks=(
        Controller("expire", expire_events, keys=("events",), background=True),
        _keep_sweeping,
        _keep_encrypting,
    ),
)
