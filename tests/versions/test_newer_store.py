"""Services of this release, on a real store in which a newer release has written."""

import json
from dataclasses import replace as with_fields

import msgspec
import pytest
from msgspec import inspect
from msgspec.structs import replace

from builders import NOW, machine_config, node, policy, pool, report
from rigs.waiting import until
from trueup.core.domain.conditions import find
from trueup.core.domain.steps import Put
from trueup.core.runtime import store_gc
from trueup.core.versions import capabilities, newer
from trueup.render.service import SERVICE as RENDER
from trueup.rollout.service import SERVICE as ROLLOUT
from trueup_schemas import catalog
from trueup_schemas.assignments import Assignment, Presence, Report
from trueup_schemas.configs import MachineConfig, RenderResult
from trueup_schemas.history import Attempt, Provenance
from trueup_schemas.ledger import Ledger
from trueup_schemas.names import UNKNOWN_FIELDS
from trueup_schemas.policies import CanaryStep, RolloutPolicy
from trueup_schemas.pools import PoolStatus
from trueup_schemas.resource import Resource
from trueup_schemas.targets import Target


async def stored(world, kind, key):
    return json.loads((await world.store.read(kind.__name__, key)).data)


async def newer_release_edits(world, kind, key, edit):
    entry = await world.store.read(kind.__name__, key)
    edit(data := json.loads(entry.data))
    by = Provenance(writer="newer", time=NOW)
    text = json.dumps(data).encode()
    await world.store.write(entry.kind, key, text, replaces=entry.revision, provenance=by)
    await world.hand.sync()


async def degraded(world, reason):
    def holds(status):
        return find(status.conditions, "Degraded").reason == reason

    return find((await world.wait(PoolStatus, "worker", holds)).conditions, "Degraded").message


@pytest.fixture
async def world(world):
    """A pool whose one node, `a`, is updated."""
    await world.put(pool(), machine_config("50-motd", {"/etc/motd": "one"}), node("a"))
    for service in (RENDER, ROLLOUT):
        await world.start(service)
    assignment = await world.wait(Assignment, "a", lambda given: given.target)
    await world.put(report("a", assignment.serial, current=assignment.target))
    await world.put(Presence(name="a", online=True, since=NOW))
    await world.wait(Ledger, Ledger.NAME, lambda ledger: ledger.pools["worker"].last_good)
    return world


async def test_an_unknown_stored_value_stops_no_service_and_is_read_with_caution(world):
    failure = {"reason": "OnFire", "message": "the rack is burning"}
    await newer_release_edits(
        world, Report, "a", lambda r: r.update(phase="Kexec", failure=failure)
    )
    assert "the rack is burning" in await degraded(world, "UpdateStalled")
    assert world.get(PoolStatus, "worker").unavailable_machine_count == 1
    await world.start(ROLLOUT)
    assert (await stored(world, Report, "a"))["phase"] == "Kexec"


async def test_an_older_writer_keeps_the_fields_of_a_newer_one(world):
    def add(ledger):
        ledger["zones"] = {"east": 1}
        ledger["pools"]["worker"]["failures"] = 3
        ledger["pools"]["worker"]["target"]["packages"] = ["nginx"]

    await newer_release_edits(world, Ledger, Ledger.NAME, add)
    await world.put(machine_config("50-motd", {"/etc/motd": "two"}))
    await world.wait(Ledger, Ledger.NAME, lambda ledger: ledger.slots)

    ledger = await stored(world, Ledger, Ledger.NAME)
    assert (ledger["zones"], ledger["pools"]["worker"]["failures"]) == ({"east": 1}, 3)
    assert "packages" not in ledger["pools"]["worker"]["target"], "it is another target now"


async def test_a_config_with_a_newer_field_is_not_rendered_without_it(world):
    before = world.get(RenderResult, "worker")
    await newer_release_edits(
        world, MachineConfig, "50-motd", lambda config: config["spec"].update(packages=["nginx"])
    )
    await world.put(machine_config("60-more", {"/etc/more": "more"}))
    assert await degraded(world, "NewerRelease") == (
        "MachineConfig 50-motd has spec.packages, which only a newer release of trueup understands"
    )
    assert world.get(RenderResult, "worker") == before
    assert not world.get(Assignment, "a").granted

    config = world.get(MachineConfig, "50-motd")
    await world.put(replace(config, spec=replace(config.spec, kernel_arguments=("quiet",))))
    kept = await stored(world, MachineConfig, "50-motd")
    assert (kept["spec"]["packages"], kept["spec"]["kernelArguments"]) == (["nginx"], ["quiet"])
    assert "annotations" not in kept["metadata"]

    config = world.get(MachineConfig, "50-motd")
    await world.put(replace(config, metadata=replace(config.metadata, annotations={})))
    dropped = await stored(world, MachineConfig, "50-motd")
    assert "packages" not in dropped["spec"]
    assert dropped["metadata"]["generation"] == kept["metadata"]["generation"] + 1
    await world.wait(Assignment, "a", lambda given: given.granted)


async def test_a_policy_with_newer_settings_holds_the_rollout_and_survives_an_edit(world):
    def add(policy):
        policy["spec"]["onFailure"] = "Page"
        policy["spec"]["steps"][1]["approvers"] = {}

    await world.put(policy(steps=(CanaryStep(nodes=1), CanaryStep(nodes=2))))
    await newer_release_edits(world, RolloutPolicy, "careful", add)
    named = "spec.steps[1].approvers, spec.onFailure=Page"
    assert named in await degraded(world, "NewerRelease")

    shown = world.get(RolloutPolicy, "careful")
    assert shown.metadata.annotations == {UNKNOWN_FIELDS: named}
    await world.put(replace(shown, spec=replace(shown.spec, steps=shown.spec.steps[1:])))
    spec = (await stored(world, RolloutPolicy, "careful"))["spec"]
    assert (spec["onFailure"], spec["steps"]) == ("Page", [{"nodes": 2, "approvers": {}}])


async def test_a_blob_that_only_a_newer_field_names_is_kept(world):
    named, unused = [await world.store.blobs.put(data) for data in (b"named", b"unused")]
    await newer_release_edits(world, Presence, "a", lambda presence: presence.update(log=named))
    runtime = await world.start(store_gc.SERVICE)
    await store_gc.sweep(with_fields(runtime, now=lambda: runtime.now() + 2 * store_gc.GRACE))
    assert {named, unused} & set(await world.store.blobs.stored()) == {named}


async def test_history_with_a_newer_outcome_can_be_read(world):
    by = Provenance(writer="newer", time=NOW)
    await world.store.history.add(
        Attempt(kind="Node", key="z", outcome="Merged", replaced=0, revision=1, provenance=by)
    )
    await world.hand.update(lambda view: [Put(node("z"))])

    async def outcomes():
        assert [a.outcome for a in await world.store.history.recent("Node", "z")] == [
            "Updated",
            "Created",
        ]
        return True

    await until(outcomes)


def test_damaged_data_is_not_taken_for_a_newer_release():
    with pytest.raises(msgspec.DecodeError):
        newer.decode(b'{"config": 7, "blob": ""}', Target)


def enumerated_fields(kinds):
    return {
        f"{struct.cls.__name__}.{field.name}": values
        for kind in kinds
        for struct in capabilities.within(inspect.type_info(kind))
        if isinstance(struct, inspect.StructType)
        for field in struct.fields
        for part in capabilities.within(field.type, into_structs=False)
        if (values := newer.values_of(part))
    }


def test_every_enumeration_that_services_write_has_a_stand_in():
    everything = enumerated_fields([*catalog.records().values(), Attempt])
    of_users = enumerated_fields(k for k in catalog.records().values() if issubclass(k, Resource))
    missing = everything.keys() - of_users.keys() - newer.STAND_INS.keys()
    assert not missing, "add each of these to STAND_INS in core/versions/newer.py"
    assert all(value in everything[field] for field, value in newer.STAND_INS.items())
