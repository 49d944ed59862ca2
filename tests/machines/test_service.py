"""The real services over a real store, with replicas, crashes and writes that are held up."""

import asyncio
from collections import Counter

import pytest

from builders import node
from rigs.machinesets import NAMESPACE, NEW, OLD, aws, machine_set, published, stream
from rigs.waiting import until
from trueup.bootimage.service import SERVICE as BOOTIMAGE
from trueup.core.runtime.errors import Conflict
from trueup.core.runtime.writes import Decision, Write
from trueup.machines.rules.instances import CannotLaunch
from trueup.machines.service import service
from trueup.races.rules import detection
from trueup_schemas.bootimages import BootImageResult, SeenStream
from trueup_schemas.core import Event
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.machines import (
    BOOT_IMAGE,
    SET_REVISION,
    Machine,
    MachineSet,
    MachineStatus,
    Retirement,
)
from trueup_schemas.nodes import Node

KEY = f"{NAMESPACE}/web"
OLD_AMI, NEW_AMI = f"ami-{OLD}-x86_64", f"ami-{NEW}-x86_64"


class Cloud:
    """A provider and its keys."""

    def __init__(self):
        self.made, self.gone = set(), set()

    async def launch(self, request, invitation):
        if request.uid in self.gone:
            raise CannotLaunch("gone")
        self.made.add(request.uid)

    async def terminate(self, uid, name):
        self.gone.add(uid)

    def public_key(self, uid):
        return uid

    def invitation(self, uid, token):
        return uid


@pytest.fixture
def cloud():
    return Cloud()


def intercept(monkeypatch, store, before):
    write = store.write

    async def intercepted(kind, key, data, *, replaces, provenance):
        await before(provenance.writer, kind)
        return await write(kind, key, data, replaces=replaces, provenance=provenance)

    monkeypatch.setattr(store, "write", intercepted)


def hold(monkeypatch, store, writer, kind):
    """Such writes wait, already decided, until the second event is set."""
    reached, released = asyncio.Event(), asyncio.Event()

    async def before(*write):
        if write == (writer, kind):
            reached.set()
            await released.wait()

    intercept(monkeypatch, store, before)
    return reached, released


def provisioned(world):
    return Counter(status.phase for status in world.all(MachineStatus).values())["Provisioned"]


def nothing_left(world):
    return not any(world.all(kind) for kind in (Machine, MachineStatus, JoinToken))


async def test_two_replicas_make_each_instance_once(world, cloud):
    for _ in range(2):
        await world.start(service(cloud, cloud))
    await world.put(machine_set("web", aws("ami-1"), 5))
    await until(lambda: provisioned(world) == 5)
    await world.put(machine_set("web", aws("ami-1"), 0))
    await until(lambda: nothing_left(world))
    assert len(cloud.made) == 5 and cloud.gone == cloud.made


async def test_a_launch_that_can_never_work_is_announced_and_not_retried(world, cloud, caplog):
    async def launch(request, invitation):
        raise CannotLaunch("no such image")

    cloud.launch = launch
    await world.start(service(cloud, cloud))
    await world.put(machine_set("web", aws("ami-1"), 1))
    await until(lambda: "no such image" in {event.message for event in world.all(Event).values()})
    await until(lambda: "cannot launch an instance" in caplog.text)
    assert "will retry" not in caplog.text


async def test_a_crash_after_every_write_neither_repeats_nor_leaks_an_instance(
    world, cloud, monkeypatch
):
    allowed, crashed, write = 1, asyncio.Event(), world.store.write

    async def once(*record, replaces, provenance):
        nonlocal allowed
        if provenance.writer != "machines":
            return await write(*record, replaces=replaces, provenance=provenance)
        if (allowed := allowed - 1) == 0:
            try:
                await write(*record, replaces=replaces, provenance=provenance)
            finally:
                crashed.set()
        return await asyncio.Future()

    monkeypatch.setattr(world.store, "write", once)
    crashes = 0
    for replicas, done in ((2, lambda: provisioned(world) == 2), (0, lambda: nothing_left(world))):
        await world.put(machine_set("web", aws("ami-1"), replicas))
        while not done():
            allowed, crashes = 1, crashes + 1
            crashed.clear()
            runtime = await world.start(service(cloud, cloud))
            await until(lambda done=done: crashed.is_set() or done())
            await world.stop(runtime)
    assert crashes > 10
    assert len(cloud.made) == 2 and cloud.gone == cloud.made


@pytest.mark.parametrize("kind", [JoinToken, Node, Retirement])
async def test_a_write_that_is_held_up_until_its_machine_has_gone_loses(world, cloud, kind):
    await world.start(service(cloud, cloud))
    await world.put(machine_set("web", aws("ami-1"), 1))
    await until(lambda: provisioned(world) == 1)
    [token] = world.all(JoinToken).values()
    name = token.spec.node_name
    late = {
        JoinToken: Write(JoinToken, token.key, token, replaces=0),
        Node: Write(Node, name, node(name, provider_id=token.spec.provider_id), replaces=0),
        Retirement: Write(Retirement, name, Retirement(name=name), replaces=0),
    }
    decided = Decision([late[kind]], reads=(), as_of=world.hand.cache.seen)
    await world.put(machine_set("web", aws("ami-1"), 0))
    await until(lambda: nothing_left(world))
    with pytest.raises(Conflict):
        await world.hand.commit(decided)


async def start_on_the_old_stream(world, cloud):
    await world.start(BOOTIMAGE)
    await world.start(service(cloud, cloud))
    await world.put(published(stream(OLD)))
    await until(lambda: world.all(SeenStream))


def image(world):
    return world.get(MachineSet, KEY).spec.template.spec.provider_spec.value["ami"]["id"]


@pytest.mark.parametrize("first", ["patch", "machine"])
async def test_the_race_of_a_patch_and_a_new_machine_is_found_in_both_orders(
    world, cloud, monkeypatch, first
):
    await start_on_the_old_stream(world, cloud)
    decided, released = hold(monkeypatch, world.store, "machines", "Machine")
    await world.put(machine_set("web", aws(OLD_AMI), 1))
    revision = world.hand.cache.revision(MachineSet, KEY)
    await decided.wait()
    if first == "machine":
        released.set()
        await until(lambda: world.all(Machine))
    await world.put(published(stream(NEW)))
    await until(lambda: image(world) == NEW_AMI)
    released.set()

    async def found():
        return [
            e for e in detection.find(await world.store.history.recent()) if e.type == "StaleRead"
        ]

    [race] = await until(found)
    assert ("had already replaced" if first == "patch" else "then replaced") in race.consequence
    [machine] = (await until(lambda: world.all(Machine))).values()
    annotations = machine.metadata.annotations
    assert (annotations[SET_REVISION], annotations[BOOT_IMAGE]) == (str(revision), OLD_AMI)


async def test_a_patch_never_overwrites_an_edit_made_meanwhile(world, cloud, monkeypatch):
    await start_on_the_old_stream(world, cloud)
    await world.put(published(stream(NEW)))
    decided, released = hold(monkeypatch, world.store, "bootimage", "MachineSet")
    await world.put(machine_set("web", aws(OLD_AMI)))
    await decided.wait()
    await world.put(machine_set("web", aws("ami-mine")))
    released.set()
    await world.wait(BootImageResult, KEY, lambda result: result.verdict.reason == "CustomImage")
    assert image(world) == "ami-mine"
