"""What every store must do."""

import asyncio
import os
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import json
from msgspec.structs import replace

from builders import NOW
from rigs.nats import NatsServer
from rigs.waiting import until
from trueup.core.domain.shards import WHOLE, Shard
from trueup.core.runtime.bus import connect
from trueup.core.runtime.errors import Conflict, TooLarge, Unavailable
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.runtime.service import utc_now
from trueup.core.runtime.sharding import Sharding
from trueup.core.runtime.store import Line, snapshot
from trueup.simulator.parts.store import MemoryStore
from trueup_schemas.history import Attempt, Provenance, StoreInfo, Version

BY = Provenance(
    writer="test",
    time=NOW,
    traceparent=f"00-{'1' * 32}-{'2' * 16}-01",
    reads=(Version(kind="Thing", key="ns/é", revision=3),),
)


@pytest.fixture(params=["nats-server", "nats-server-newest", "memory"])
async def store(request, tmp_path_factory):
    if request.param == "memory":
        memory = MemoryStore(utc_now)
        await memory.prepare()
        yield memory
        return
    with NatsServer(tmp_path_factory.mktemp("nats"), request.param) as server:
        async with connect(server.address, "test") as client:
            jetstream = JetStreamStore(client)
            await jetstream.prepare()
            yield jetstream


async def write(store, key, data, replaces=0, as_of=0):
    by = replace(BY, as_of=as_of)
    return await store.write("Thing", key, data, replaces=replaces, provenance=by)


async def compact(store):
    """Forget every deletion, as `store_gc` does once they are old."""
    async with aclosing(store.watch()) as batches:
        deletions = [entry for entry in await anext(batches) if not entry.data]
    entry = await store.read("StoreInfo", StoreInfo.NAME)
    info = replace(json.decode(entry.data, type=StoreInfo), compacted=deletions[-1].revision)
    data = json.encode(info)
    await store.write(entry.kind, entry.key, data, replaces=entry.revision, provenance=BY)
    for deletion in deletions:
        await store.forget(deletion)


def fold(state, entries):
    state.update({entry.key: entry.data for entry in entries if entry.kind == "Thing"})


@pytest.mark.parametrize("key", ["a", "ns/a.b.c", "a..b", "system:node:a", "*", "a b>é%2E"])
async def test_a_write_reads_back_with_its_provenance(store, key):
    revision = await write(store, key, b"1")
    entry = await store.read("Thing", key)
    assert (entry.key, entry.data, entry.revision, entry.provenance) == (key, b"1", revision, BY)
    assert await store.revision() == revision
    async with aclosing(store.watch()) as batches:
        assert (await anext(batches))[-1] == entry


async def test_a_stale_write_loses_and_changes_nothing(store):
    first = await write(store, "a", b"1")
    await write(store, "a", b"2", first)
    for stale in (0, first):
        with pytest.raises(Conflict):
            await write(store, "a", b"3", stale)
    assert (await store.read("Thing", "a")).data == b"2"


@pytest.mark.parametrize("deleted_before", [False, True])
async def test_one_of_many_racing_creators_wins(store, deleted_before):
    if deleted_before:
        await write(store, "a", b"", await write(store, "a", b"old"))
    racers = [write(store, "a", str(n).encode()) for n in range(8)]
    outcomes = await asyncio.gather(*racers, return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["Conflict"] * 7 + ["int"]


async def test_a_deleted_record_is_absent_and_cannot_be_updated(store):
    first = await write(store, "a", b"1")
    await write(store, "a", b"", first)
    assert await store.read("Thing", "a") is None
    with pytest.raises(Conflict):
        await write(store, "a", b"2", first)


@pytest.mark.parametrize("forgotten", [False, True])
async def test_a_record_is_not_created_from_a_revision_older_than_its_deletion(store, forgotten):
    before = await store.revision()
    deleted = await write(store, "a", b"", await write(store, "a", b"1", as_of=before))
    if forgotten:
        await compact(store)
    for stale in (before, deleted - 1):
        with pytest.raises(Conflict):
            await write(store, "a", b"2", as_of=stale)
    assert await store.read("Thing", "a") is None
    await write(store, "a", b"3", as_of=deleted)
    assert (await store.read("Thing", "a")).data == b"3"


async def test_the_deletion_of_one_record_does_not_hinder_the_creation_of_another(store):
    before = await store.revision()
    await write(store, "a", b"", await write(store, "a", b"1"))
    assert await write(store, "b", b"1", as_of=before)


async def test_forgetting_a_deletion_spares_a_record_made_since(store):
    for key in "ab":
        await write(store, key, b"", await write(store, key, b"1"))
    async with aclosing(store.watch()) as batches:
        deletions = [entry for entry in await anext(batches) if not entry.data]
    await write(store, "b", b"again")
    for deletion in deletions:
        await store.forget(deletion)
    state = {}
    async with aclosing(store.watch()) as batches:
        fold(state, await anext(batches))
    assert state == {"b": b"again"}


async def test_an_oversized_record_is_refused_and_the_store_lives(store):
    with pytest.raises(TooLarge):
        await write(store, "a", bytes(8 * 2**20 - 10))
    assert await write(store, "a", bytes(3 * 2**20))


async def test_the_first_batch_is_the_whole_store(store):
    await asyncio.gather(*(write(store, f"k{n}", bytes(20_000)) for n in range(1500)))
    state = {}
    async with aclosing(store.watch()) as batches:
        fold(state, await anext(batches))
    assert len(state) == 1500


async def test_the_start_of_the_first_batch_can_be_taken_in_pieces(store):
    await asyncio.gather(*(write(store, f"k{n}", b"1") for n in range(1500)))
    loaded = []
    async with aclosing(store.watch(loaded.extend)) as batches:
        end = await anext(batches)
        assert len(end) <= 512
        assert [*loaded, *end] == await snapshot(store)
        await asyncio.gather(*(write(store, f"later{n}", b"1") for n in range(600)))
        later = []
        while len(later) < 600:
            later += await anext(batches)
    assert len(loaded) + len(end) == 1501


@pytest.mark.parametrize("store", ["nats-server", "nats-server-newest"], indirect=True)
async def test_a_first_batch_that_is_interrupted_goes_on_in_a_compacted_store(store):
    await asyncio.gather(*(write(store, f"k{n}", b"1") for n in range(1500)))
    await write(store, "gone", b"", await write(store, "gone", b"1"))
    await compact(store)
    loaded = []

    def load(entries):
        is_first = not loaded
        loaded.extend(entries)
        if is_first:
            raise Unavailable("a leader changed")

    async with aclosing(store.watch(load)) as batches:
        end = await anext(batches)
    assert loaded and [*loaded, *end] == await snapshot(store)


async def test_a_slow_watcher_sees_only_states_that_existed(store):
    rounds, keys = 12, [f"k{n}" for n in range(300)]

    async def count_up():
        revisions = dict.fromkeys(keys, 0)
        for count in range(1, rounds + 1):
            for key in keys:
                revisions[key] = await write(store, key, b"%d" % count, revisions[key])

    writer, state = asyncio.create_task(count_up()), {}
    async with aclosing(store.watch()) as batches:
        async for entries in batches:
            fold(state, entries)
            counts = [int(state.get(key, 0)) for key in keys]
            assert counts == sorted(counts, reverse=True) and counts[0] - counts[-1] <= 1
            if counts[-1] == rounds:
                break
            # Fall more than a round behind, so that writes are replaced before they are read.
            behind = entries[-1].revision + 700

            async def lagging(behind=behind):
                return writer.done() or await store.revision() > behind

            await until(lagging)
    await writer


async def test_prepare_keeps_the_epoch(store):
    assert await store.prepare() == await store.prepare() != ""


@pytest.mark.parametrize("size", [0, 5, 512 * 1024, 3 * 2**20 + 1])
async def test_a_blob_reads_back_even_when_put_twice_at_once(store, size):
    data = os.urandom(size)
    first, second = await asyncio.gather(store.blobs.put(data), store.blobs.put(data))
    assert first == second
    assert await store.blobs.get(first) == data


async def test_a_blob_is_dropped_only_if_old(store):
    digest = await store.blobs.put(b"x")
    put_at = (await store.blobs.stored())[digest]
    await store.blobs.drop(digest, put_before=put_at - timedelta(seconds=1))
    assert await store.blobs.get(digest) == b"x"
    await store.blobs.drop(digest, put_before=datetime.now(UTC) + timedelta(seconds=1))
    assert await store.blobs.get(digest) is None
    assert await store.blobs.stored() == {}


async def test_history_is_kept_in_order_by_record(store):
    assert await store.history.recent() == []
    attempts = [
        Attempt(kind="Thing", key=key, outcome="Created", replaced=0, revision=n, provenance=BY)
        for n, key in enumerate(["a.b", "c", "a.b"], 1)
    ]
    for attempt in attempts:
        await store.history.add(attempt)
    followed = []
    async with aclosing(store.history.follow()) as batches:
        while len(followed) < 3:
            followed += await anext(batches)
    assert followed == attempts == await store.history.recent()
    assert await store.history.recent("Thing", "a.b") == attempts[::2]


async def test_lines_are_numbered_in_order_and_a_key_may_be_held_to_one(store):
    lines = store.changes
    assert await lines.read() == await lines.read(newest=5) == []
    assert [await lines.add(key, b"x", once=True) for key in ("a", "b.c", "a")] == [1, 2, 1]
    assert await lines.add("a", b"y") == 3
    assert await lines.read("a") == [Line(1, "a", b"x"), Line(3, "a", b"y")]
    assert [line.key for line in await lines.read(newest=2)] == ["b.c", "a"]


async def test_the_copies_of_a_service_divide_the_keys_and_take_over_from_one_that_leaves(store):
    first, second, other = Sharding(), Sharding(), Sharding()
    async with asyncio.TaskGroup() as tasks:
        running = [
            tasks.create_task(copy.follow(store, service))
            for copy, service in ((first, "rollout"), (second, "rollout"), (other, "gateway"))
        ]
        await until(lambda: {first.shard, second.shard} == {Shard(0, 2), Shard(1, 2)})
        keys = [f"node-{n}" for n in range(1000)]
        assert all(first.shard.has(key) != second.shard.has(key) for key in keys)
        assert 450 < sum(map(first.shard.has, keys)) < 550
        assert other.shard == WHOLE

        running[0].cancel()
        await until(lambda: second.shard == WHOLE)
        for task in running:
            task.cancel()
