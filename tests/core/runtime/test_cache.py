"""What the cache holds for a large fleet."""

import asyncio
import gc
import tracemalloc
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from builders import NOW, node, report
from rigs.waiting import cancel
from trueup.core.objects.stamping import stamp
from trueup.core.runtime import interning
from trueup.core.runtime.cache import Cache
from trueup.core.runtime.service import utc_now
from trueup.simulator.parts.store import MemoryStore
from trueup_schemas.assignments import Assignment, HealthCheck, PinnedSet, Presence, Report
from trueup_schemas.history import Provenance, Version
from trueup_schemas.nodes import Node
from trueup_schemas.policies import CanaryStep
from trueup_schemas.targets import Target

KINDS = (Node, Presence, Assignment, Report)
OLDEST, OLD, NEW = (Target(config=f"rendered-worker-{n * 32}", blob=n * 64) for n in "abc")
PINS = PinnedSet(name="base", uid="u", generation=1, images=tuple(n * 100 for n in "abcde"))
BY = Provenance(
    writer="gateway",
    time=NOW,
    traceparent=f"00-{'1' * 32}-{'2' * 16}-01",
    reads=tuple(Version(kind="Report", key=f"node-{n}", revision=n) for n in range(8)),
)


def records_of(number):
    name, now = f"node-{number}.example.com", NOW + timedelta(seconds=number)
    labels = {"kubernetes.io/hostname": name, "zone": f"zone-{number % 3}"}
    yield stamp(None, node(name, labels=labels), now, "trueup-gateway")
    yield Presence(name=name, online=True, since=now)
    checks = (HealthCheck(unit="kubelet.service"),)
    yield Assignment(name=name, serial=1, pool="worker", target=NEW, checks=checks, pins=(PINS,))
    plain = report(name, previous=OLDEST, current=OLD, pending=NEW)
    yield replace(plain, facts=replace(plain.facts, boot_id=str(uuid.uuid4())))


async def store_of(records):
    store = MemoryStore(utc_now)
    await store.prepare()
    for record in records:
        store.land(type(record).__name__, record.key, msgspec.json.encode(record), 0, BY)
    return store


@asynccontextmanager
async def filled(store):
    cache = Cache("test", KINDS)
    following = asyncio.create_task(cache.follow(store))
    await cache.changed.wait()
    yield cache
    await cancel(following)


async def test_a_node_takes_few_bytes_and_gives_the_garbage_collector_little(monkeypatch):
    monkeypatch.setattr(interning, "REMEMBERED_BYTES", 2**16)
    nodes = 2000
    store = await store_of(record for number in range(nodes) for record in records_of(number))
    gc.collect()
    objects = len(gc.get_objects())
    tracemalloc.start()
    try:
        async with filled(store):
            gc.collect()
            _, peak = tracemalloc.get_traced_memory()
            objects = len(gc.get_objects()) - objects
    finally:
        tracemalloc.stop()
    assert peak / nodes < 4500
    assert objects / nodes < 2


async def test_records_that_share_parts_are_each_what_was_stored(monkeypatch):
    monkeypatch.setattr(interning, "REMEMBERED_BYTES", 2**13)
    records = [record for number in range(400) for record in records_of(number)]
    async with filled(await store_of(records)) as cache:
        assert [cache.get(type(record), record.key) for record in records] == records
        first, second = (cache.get(Report, f"node-{n}.example.com") for n in (300, 399))
        assert first.pending is second.pending
        assert first.facts.capabilities is second.facts.capabilities
        assert cache.last_change(Report, first.name).provenance == replace(BY, reads=())


def test_sharing_keeps_a_default_that_a_user_wrote_out_and_adds_none():
    interner, written = interning.Interner(), [b'{"nodes":1}', b'{"nodes":1,"soak":"0s"}'] * 2
    steps = [interner.record(msgspec.json.decode(it, type=CanaryStep)) for it in written]
    assert [*map(msgspec.json.encode, steps)] == written
