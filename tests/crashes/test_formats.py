"""Every release opens the stores of all before it. `make_store.py` records them."""

import json
from contextlib import aclosing
from pathlib import Path

import msgspec
import pytest

from builders import NOW
from rigs.services import World
from trueup.render.service import SERVICE as RENDER
from trueup.rollout.service import SERVICE as ROLLOUT
from trueup.runtime.bus import connect
from trueup.runtime.errors import Failure
from trueup.runtime.service import Service
from trueup_schemas import catalog
from trueup_schemas.assignments import Assignment
from trueup_schemas.history import Provenance, StoreInfo
from trueup_schemas.pools import PoolStatus

STORES = Path(__file__).with_name("stores")


@pytest.fixture(params=range(1, StoreInfo.FORMAT + 1))
async def old_store(request, store, nats_server):
    lines = (STORES / f"format-{request.param}.jsonl").read_text().splitlines()
    async with connect(nats_server.address, "test") as client:
        for message in map(json.loads, lines):
            data = message["data"].encode()
            await client.request(message["subject"], data, 30, headers=message["headers"])
    await store.prepare()
    return store


def lost(old, new, path=""):
    """The paths of the values in `old` that `new` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for pair in zip(old, new, strict=True) for each in lost(*pair, f"{path}[]")]
    return [] if old == new else [path]


async def test_every_record_and_blob_reads_back_whole(old_store):
    async with aclosing(old_store.watch()) as batches:
        entries = [each for each in await anext(batches) if each.data]
    assert len({each.kind for each in entries}) >= 30
    for entry in entries:
        record = msgspec.json.decode(entry.data, type=catalog.records()[entry.kind])
        assert record.key == entry.key
        assert not lost(json.loads(entry.data), json.loads(msgspec.json.encode(record)), entry.kind)
        for digest in record.blobs():
            assert await old_store.blobs.get(digest) is not None


async def test_an_upgrade_disturbs_no_node(old_store):
    world = World(old_store)
    world.hand = await world.start(Service("test", (), tuple(catalog.records().values()), ()))
    before = {name: each.target for name, each in world.all(Assignment).items()}
    try:
        for name in list(world.all(PoolStatus)):  # So that there is something to wait for.
            await world.delete(PoolStatus, name)
        await world.start(RENDER)
        await world.start(ROLLOUT)
        for name in ("worker", "master"):
            await world.wait(PoolStatus, name, lambda each: is_true(each.conditions, "Updated"))
    finally:
        await world.stop()
    assert len(before) == 3
    assert {name: each.target for name, each in world.all(Assignment).items()} == before
    assert not any(each.granted for each in world.all(Assignment).values())


def is_true(conditions, kind):
    return any((each.type, each.status) == (kind, "True") for each in conditions)


async def test_a_store_from_a_newer_release_is_refused_and_left_alone(store):
    info = await store.read("StoreInfo", StoreInfo.NAME)
    newer = StoreInfo(name=StoreInfo.NAME, format=StoreInfo.FORMAT + 1, epoch="e")
    by = Provenance(writer="test", time=NOW)
    revision = await store.write(
        info.kind, info.key, msgspec.json.encode(newer), replaces=info.revision, provenance=by
    )
    with pytest.raises(Failure, match="upgrade trueup"):
        await RENDER.run(store)
    assert await store.revision() == revision
