import asyncio
import os

import anyio
import msgspec
import pytest
from msgspec.structs import replace

from builders import NOW, machine_config, report, with_metadata
from rigs.waiting import until
from trueup.core.domain.view import Draft
from trueup.core.protocol.gateway_client import GatewayRefused, Unanswered
from trueup.core.runtime import metrics
from trueup.core.runtime.runtime import Runtime
from trueup.core.trust.subjects import Verb
from trueup.gateway.handlers import Handlers
from trueup.gateway.rules import deliveries
from trueup_schemas.assignments import Assignment, Failure, FailureReason, Phase, Presence, Report
from trueup_schemas.clusters import Origin
from trueup_schemas.core import Secret
from trueup_schemas.drains import DrainResult, DrainSetup
from trueup_schemas.messages import Exchange, Overtaken
from trueup_schemas.names import MIRRORED_FROM
from trueup_schemas.nodes import Node
from trueup_schemas.resource import ObjectMeta
from trueup_schemas.targets import Target

SETUP = DrainSetup(name=DrainSetup.NAME, method="commands")


def result(request, state):
    return DrainResult(name="a", request=request, state=state, since=NOW)


def login(name, text):
    return Secret(
        metadata=ObjectMeta(name=name, namespace="n"),
        type="kubernetes.io/dockerconfigjson",
        data={".dockerconfigjson": text, "other": b"not for nodes"},
    )


@pytest.mark.parametrize(
    ("records", "drained"),
    [
        ([], "r2"),
        ([SETUP], ""),
        ([SETUP, result("r2", "Draining")], ""),
        ([SETUP, result("r1", "Drained")], ""),
        ([SETUP, result("r2", "Drained")], "r2"),
    ],
)
def test_a_node_goes_on_only_when_its_own_request_is_drained(records, drained):
    delivery = deliveries.delivery(Draft(records=records), report("a", drain="r2"), "epoch")
    assert delivery.drained == drained


@pytest.mark.parametrize("since", [NOW.replace(tzinfo=None), NOW.replace(year=9999)])
def test_an_extreme_report_is_sanitised_and_a_sound_one_is_left_alone(since):
    failure = Failure(reason=FailureReason.ROLLED_BACK, message="x" * 100_000)
    stored = deliveries.sanitised(report("a", 2**64, since=since, failure=failure))
    assert (stored.since, stored.serial) == (deliveries.EARLIEST, 2**53)
    assert len(stored.failure.message) == 4096
    assert deliveries.sanitised(report("a", 7)) == report("a", 7)


def test_a_node_gets_only_the_logins_that_its_assignment_names():
    assignment = Assignment(name="a", serial=1, pull_secrets=("n/mine", "n/missing"))
    view = Draft(records=[assignment, login("mine", b'{"auths":{}}'), login("theirs", b"{}")])
    assert deliveries.delivery(view, report("a"), "epoch").registry_auth == (b'{"auths":{}}',)


@pytest.mark.slow
async def test_a_node_is_notified_of_each_kind_of_change_and_repeats_write_nothing(gate):
    await gate.open(beat_seconds=300)
    link, draining = await gate.node("ip-10.example.com"), report("ip-10.example.com", drain="r")
    await gate.put(SETUP)

    async def after(record):
        await link.exchange(draining)
        await gate.put(record)
        with anyio.fail_after(30):
            await link.changed()
        return await link.exchange(draining)

    assignment = Assignment(name=link.name, serial=1, pull_secrets=("n/mine",))
    assert (await after(assignment)).assignment == assignment
    assert (await after(login("mine", b'{"auths":{}}'))).registry_auth
    done = DrainResult(name=link.name, request="r", state="Drained", since=NOW)
    assert (await after(done)).drained == "r"
    assert len(await gate.store.history.recent("Report")) == 1


@pytest.mark.slow
async def test_a_real_host_is_sent_nothing_while_an_observed_clusters_manifests_are_stored(gate):
    def copy(*, observed):
        origin = msgspec.json.encode(Origin(server="https://a", observed=observed)).decode()
        return with_metadata(machine_config("theirs"), annotations={MIRRORED_FROM: origin})

    await gate.open()
    host, sandbox = await gate.node("host"), await gate.node("sandbox")
    real = report("host", facts=replace(report("host").facts, host="systemd"))
    await gate.put(copy(observed=True), Assignment(name="host", serial=1))
    await sandbox.exchange(report("sandbox"))
    with pytest.raises(GatewayRefused, match="a cluster that it only observes"):
        await host.exchange(real)
    await gate.put(copy(observed=False))
    assert (await host.exchange(real)).assignment.serial == 1


@pytest.mark.slow
async def test_a_20_mb_config_arrives_whole_at_several_nodes(gate):
    await gate.open()
    data = os.urandom(20 * 2**20)
    target = Target(config="big", blob=await gate.store.blobs.put(data))
    links = [await gate.node(name) for name in "ab"]
    await gate.put(*(Assignment(name=name, serial=1, target=target) for name in "ab"))
    assert await asyncio.gather(*(link.fetch(target.blob) for link in links)) == [data, data]


@pytest.mark.slow
async def test_a_late_request_cannot_undo_a_newer_report(gate):
    gateway = await gate.open()
    link = await gate.node("a")
    await link.exchange(report("a", 1, Phase.STAGED))
    await gate.hand.sync()
    late = Exchange(report=report("a", 1), replaces=gate.hand.cache.revision(Report, "a"))
    await link.exchange(report("a", 1, Phase.APPLYING))
    answer = await Handlers(gateway, 10).exchange(gate.get(Node, "a").metadata.uid, late)
    assert isinstance(answer, Overtaken)
    assert gateway.cache.get(Report, "a").phase is Phase.APPLYING


@pytest.mark.slow
async def test_a_new_report_costs_one_write_and_runs_no_controller(gate, monkeypatch):
    def runs():
        samples = (it for family in metrics.RECONCILES.collect() for it in family.samples)
        return sum(
            it.value
            for it in samples
            if it.name.endswith("_count") and it.labels["controller"] in ("clear", "revoke")
        )

    gateway = await gate.open(beat_seconds=300)
    link = await gate.node("a")
    await gate.put(Assignment(name="a", serial=1))
    await link.exchange(report("a", 1, Phase.STAGED))
    await gate.wait(Presence, "a")
    before, ran, syncs, sync = await gate.store.revision(), runs(), [], Runtime.sync
    monkeypatch.setattr(Runtime, "sync", lambda runtime: syncs.append(runtime) or sync(runtime))

    await link.exchange(report("a", 1, Phase.APPLYING))
    assert (await gate.store.revision(), runs(), syncs) == (before + 1, ran, [])
    await link.exchange(report("a", 1, Phase.APPLYING))
    assert (await gate.store.revision(), syncs) == (before + 1, [gateway])


@pytest.mark.slow
async def test_a_heartbeat_replaces_a_notification_that_was_lost(gate):
    await gate.open(beat_seconds=0.1)
    link = await gate.node("a")
    await link.exchange(report("a", 1))
    await gate.put(report("a", 7))
    with anyio.fail_after(30):
        await link.changed()
    await link.exchange(report("a", 1))
    await gate.wait(Report, "a", lambda stored: stored.serial == 1)


@pytest.mark.slow
async def test_a_node_that_was_sending_as_nats_died_reconnects(gate):
    await gate.open(beat_seconds=0.1)
    link = await gate.node("n1")
    await link.exchange(report("n1"))
    line = link._client
    listeners = [sub._wait_for_msgs_task for sub in line._client._subs.values()]

    async def babble():
        while not line.closed.is_set():
            await line.tell(Verb.BEAT, b"")
            await anyio.lowlevel.checkpoint()

    async with asyncio.timeout(20), anyio.create_task_group() as tasks:
        tasks.start_soon(babble)
        gate.server._process.kill()
        gate.server._process.wait()
    await gate.server.start()
    await until(lambda: link._client not in (None, line))
    assert {task.done() for task in listeners} == {True}


@pytest.mark.slow
async def test_news_that_came_while_no_gateway_ran_is_delivered(gate):
    gateway = await gate.open(beat_seconds=300)
    link = await gate.node("a")
    await link.exchange(report("a"))
    await gate.stop(gateway)
    with pytest.raises(Unanswered):
        await link.exchange(report("a"))
    await gate.put(Assignment(name="a", serial=1))
    await gate.open(beat_seconds=300)
    with anyio.fail_after(30):
        await link.changed()
    assert (await link.exchange(report("a"))).assignment.serial == 1
