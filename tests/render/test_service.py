import pytest
from msgspec.structs import replace

from builders import machine_config, node, pool, report
from rigs.waiting import until
from trueup.core.domain.steps import Delete, Wake
from trueup.core.runtime.cache import Reading
from trueup.render.rules import usage
from trueup.render.rules.reconcile import RESULT_TIMEOUT, prune
from trueup.render.service import SERVICE
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.configs import MachineConfig, RenderedConfig, RenderResult
from trueup_schemas.core import Event
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool


@pytest.fixture(autouse=True)
async def _rendering(world):
    await world.put(pool())
    await world.start(SERVICE)


async def rendered(world, *sources):
    def holds(result):
        return not result.error and result.rendering.sources == sources

    return (await world.wait(RenderResult, "worker", holds)).rendering.target


async def test_a_pools_configs_become_a_blob_whose_name_returns_with_its_contents(world):
    empty = await rendered(world)
    await world.put(machine_config("motd", {"/etc/motd": "hello"}))
    assert b"/etc/motd" in await world.store.blobs.get((await rendered(world, "motd")).blob)
    await world.delete(MachineConfig, "motd")
    assert await rendered(world) == empty


async def test_a_conflict_names_both_configs_and_keeps_the_last_rendering(world):
    await world.put(machine_config("plain", {"/etc/app": ""}))
    good = await rendered(world, "plain")
    await world.put(machine_config("nested", {"/etc/app/conf": ""}))
    result = await world.wait(RenderResult, "worker", lambda result: result.error)
    assert "plain" in result.error and "nested" in result.error
    assert result.rendering.target == good
    await until(lambda: [event for event in world.all(Event).values() if event.type == "Warning"])


async def test_what_only_first_boot_can_set_changes_only_in_a_pool_without_nodes(world):
    await rendered(world)
    await world.put(node("worker-0"), machine_config("fips", fips=True))
    await world.wait(RenderResult, "worker", lambda result: "spec.fips" in result.error)
    await world.delete(Node, "worker-0")
    await rendered(world, "fips")


async def test_a_rendered_config_lasts_exactly_as_long_as_something_uses_it(world):
    old = await rendered(world)
    await world.put(report("worker-0", current=old), machine_config("a", {"/a": ""}))
    await rendered(world, "a")
    await world.put(machine_config("b", {"/b": ""}))
    new = await rendered(world, "a", "b")
    await until(lambda: set(world.all(RenderedConfig)) == {old.config, new.config})
    await world.delete(Report, "worker-0")
    await world.delete(MachineConfigPool, "worker")
    await until(lambda: not world.all(RenderedConfig))


async def test_a_new_config_is_not_pruned_while_its_result_is_on_the_way(world):
    await rendered(world)
    await world.put(machine_config("a", {"/a": ""}))
    target = await rendered(world, "a")
    await until(lambda: set(world.all(RenderedConfig)) == {target.config})

    history = await world.store.history.recent(RenderedConfig.__name__, target.config)
    assert [write.outcome for write in history] == ["Created"]


async def test_a_config_whose_result_never_came_is_pruned_in_the_end(world):
    target = await rendered(world)
    made = await world.wait(RenderedConfig, target.config)
    created, view = made.metadata.creation_timestamp, world.hand.cache
    await world.put(replace(made, name="orphan"))

    assert list(prune(view, "", created)) == [Wake(created + RESULT_TIMEOUT)]
    assert list(prune(view, "", created + RESULT_TIMEOUT)) == [Delete(RenderedConfig, "orphan")]


async def test_a_rendered_config_that_is_lost_comes_back(world):
    target = await rendered(world)
    await world.delete(RenderedConfig, target.config)
    assert (await world.wait(RenderedConfig, target.config)).blob == target.blob


async def test_pruning_reads_no_node_while_the_pools_need_every_config(world):
    await rendered(world)
    reading = Reading(world.hand.cache)

    assert not [*prune(reading, "", world.hand.now())]
    assert RenderedConfig in reading.kinds and Report not in reading.kinds


async def test_a_config_is_in_use_until_the_last_node_has_left_it(world):
    def unused():
        return usage.unused(world.hand.cache, ["old", "next"])

    target = await rendered(world)
    old, following = replace(target, config="old"), replace(target, config="next")
    await world.put(report("a", current=old), report("b", current=old))
    assert unused() == {"next"}
    await world.put(Assignment(name="a", serial=1, target=following))
    assert unused() == set()
    await world.put(report("a", current=following))
    assert unused() == set()
    await world.delete(Report, "b")
    assert unused() == {"old"}
