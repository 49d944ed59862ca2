"""The reconcile loop and workers, on a real store."""

import asyncio
import shutil
import urllib.error
import urllib.request
from datetime import timedelta

import anyio
import pytest

from builders import NOW, node
from rigs.waiting import until
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Delete, Put, Wake
from trueup.core.runtime import health
from trueup.core.runtime.controller import Controller
from trueup.core.runtime.errors import Undeclared
from trueup.core.runtime.service import Service
from trueup.core.runtime.worker import Worker
from trueup_schemas.assignments import Presence
from trueup_schemas.drains import ClusterNode
from trueup_schemas.nodes import Node


def mirror(view, key, now):
    """A ClusterNode for each Node, ready while it is present."""
    if view.get(Node, key) is None:
        yield Delete(ClusterNode, key)
    else:
        yield Put(ClusterNode(name=key, ready=view.get(Presence, key) is not None))


def service(*tasks):
    return Service("mirror", (Node, Presence), (ClusterNode,), tasks)


MIRROR = service(Controller("mirror", mirror, keyed_by=(Node, ClusterNode)))


async def test_a_rule_runs_again_when_something_that_it_looked_for_appears(world):
    await world.start(MIRROR)
    await world.put(node("a"))
    await world.wait(ClusterNode, "a", lambda mirrored: not mirrored.ready)
    await world.put(Presence(name="a", online=True, since=NOW))
    await world.wait(ClusterNode, "a", lambda mirrored: mirrored.ready)
    provenance = world.hand.cache.last_change(ClusterNode, "a").provenance
    cause = world.hand.cache.last_change(Presence, "a")
    assert provenance.cause == cause.version

    async def has_read_it():
        writes = await world.store.history.recent("ClusterNode", "a")
        return cause.version in writes[-1].provenance.reads

    await until(has_read_it)
    assert provenance.traceparent[:35] == cause.provenance.traceparent[:35]


async def test_what_was_orphaned_while_a_service_was_down_is_cleared(world):
    await world.put(ClusterNode(name="gone", ready=True))
    await world.start(MIRROR)
    await until(lambda: not world.all(ClusterNode))


async def test_a_service_may_touch_only_what_it_declared(world):
    runtime = await world.start(Service("reader", (Node,), (), ()))
    with pytest.raises(Undeclared, match="writes Node"):
        await runtime.update(lambda view: [Put(node("a"))])
    with pytest.raises(Undeclared, match="reads Presence"):
        runtime.cache.all(Presence)


async def test_a_failing_rule_is_retried_and_a_timer_is_kept(world):
    calls = []

    def rule(view, key, now):
        calls.append(now)
        if len(calls) == 1:
            raise Failure("not yet")
        yield Wake(now + timedelta(milliseconds=50)) if len(calls) == 2 else Delete(ClusterNode, "")

    await world.start(service(Controller("flaky", rule, keys=("only",))))
    await until(lambda: len(calls) == 3)
    assert calls[2] - calls[1] >= timedelta(milliseconds=45)


@pytest.mark.slow
async def test_a_service_carries_on_through_a_restart_of_nats(world, nats_server):
    await world.start(MIRROR)
    nats_server.kill()
    nats_server.start()
    await until(lambda: world.store._client.stats["reconnects"])
    await world.put(node("a"))
    await world.wait(ClusterNode, "a")


@pytest.mark.slow
async def test_a_service_starts_from_nothing_on_a_store_that_was_replaced(world, nats_server):
    seen = []

    async def look(runtime):
        seen.append((runtime.epoch, set(runtime.cache.all(Node))))

    await world.put(node("a"))
    await world.start(service(look))
    nats_server.kill()
    shutil.rmtree(nats_server.folder / "jetstream")
    nats_server.start()
    await until(lambda: len(seen) == 2)
    (first, before), (second, after) = seen
    assert first != second and (before, after) == ({"a"}, set())


async def test_a_job_is_stopped_before_its_successor_starts(world):
    story = []

    async def run(runtime, key, zone):
        story.append(f"start {zone}")
        try:
            await anyio.sleep_forever()
        finally:
            story.append(f"stop {zone}")

    def wanted(view):
        return {name: node.metadata.labels["zone"] for name, node in view.all(Node).items()}

    await world.put(node("a", labels={"zone": "1"}))
    await world.start(service(Worker("job", wanted, run)))
    await until(lambda: story)
    await world.put(node("a", labels={"zone": "2"}))
    await until(lambda: story == ["start 1", "stop 1", "start 2"])


@pytest.fixture
async def half_written(world, monkeypatch):
    """A job that is held between its two writes, the first of which has made it unwanted."""
    answered, ended, write = asyncio.Event(), asyncio.Event(), world.store.write

    async def answer_late(kind, *args, **options):
        revision = await write(kind, *args, **options)
        if kind == "ClusterNode":
            await answered.wait()
        return revision

    async def run(runtime, key, _):
        present = Presence(name=key, online=True, since=NOW)
        steps = [Put(ClusterNode(name=key, ready=True)), Put(present)]
        try:
            await runtime.update(lambda view: steps)
            await anyio.sleep_forever()
        finally:
            ended.set()

    def wanted(view):
        return dict.fromkeys(view.all(Node).keys() - view.all(ClusterNode).keys())

    monkeypatch.setattr(world.store, "write", answer_late)
    await world.put(node("a"))
    tasks = (Worker("job", wanted, run),)
    runtime = await world.start(Service("worker", (Node,), (ClusterNode, Presence), tasks))
    await until(lambda: runtime.cache.get(ClusterNode, "a"))
    await anyio.wait_all_tasks_blocked()
    return answered, ended


async def test_an_unwanted_job_stops_only_after_the_writes_that_it_has_begun(world, half_written):
    answered, ended = half_written
    answered.set()
    await ended.wait()
    await world.hand.sync()
    assert world.get(Presence, "a")


async def test_a_service_that_stops_does_not_wait_for_a_jobs_writes(world, half_written):
    _, ended = half_written
    await world.stop()
    assert ended.is_set()


async def test_a_job_that_wakes_as_it_is_cancelled_begins_no_write(world):
    story, unwanted = [], asyncio.Event()

    async def run(runtime, key, _):
        story.append("start")
        try:
            await unwanted.wait()
            await runtime.update(lambda view: story.append("decide") or [])
        finally:
            story.append("stop")

    def wanted(view):
        if not view.all(Node):
            unwanted.set()
        return dict.fromkeys(view.all(Node))

    await world.put(node("a"))
    await world.start(service(Worker("job", wanted, run)))
    await until(lambda: story)
    await world.delete(Node, "a")
    await until(lambda: "stop" in story)
    assert story == ["start", "stop"]


async def test_health_tells_alive_from_ready():
    ready = False

    def status(path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as answer:
                return answer.status
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code

    with health.serving("127.0.0.1", 0, lambda: ready) as port:
        assert await asyncio.to_thread(status, "/healthz") == 200
        assert await asyncio.to_thread(status, "/readyz") == 503
        ready = True
        assert await asyncio.to_thread(status, "/readyz") == 200
