"""The rows for large fleets."""

import asyncio
import json
import time
from functools import partial

from anyio.to_thread import run_sync

from benchmarks import control_planes, large_fleets
from benchmarks.control_planes import config, files
from benchmarks.figures import at_most, bounded, compared, stated
from benchmarks.https import CONFIGS, NODES, POOLS
from builders import machine_config, pool
from released.fleets import RELEASE, old_program
from trueup_schemas import names

IDLE_SECONDS = 100
"""Two heartbeats of a large fleet."""
MOVES = 20
USABLE_SECONDS = 60
POLL_SECONDS = 0.001
SIDE = "side"


async def release(bench):
    """10,000 real agents enrol, roll out and reconnect, beside the released commit."""
    count, sides = bench.nodes // 10, []
    for options in ({}, {"program": old_program(bench.folder())}):
        async with large_fleets.empty(bench, **options) as large:
            joined, rolled_out = await large.join(count), await large.roll_out()
            if not options:
                await large.idle(IDLE_SECONDS / 2)
            sides.append((joined.seconds, rolled_out, (await large.reconnect()).seconds))
    (joined, rolled_out, back), (old_joined, old_rolled_out, old_back) = sides
    beside = partial(_beside, peer=f"release {RELEASE}")
    cpu, old_cpu = (1000 * it.cpu / count for it in (rolled_out, old_rolled_out))
    return [
        beside(f"Roll out to {count:,} nodes, CPU for each", " ms", cpu, old_cpu, 0.333),
        bounded("Its writes for each node", "", [rolled_out.writes / count], 6, inclusive=True),
        beside(f"{count:,} nodes enrol", " s", joined, old_joined, 0.5),
        beside(f"All {count:,} reconnect at once", " s", back, old_back, 0.5),
    ]


def _beside(work, unit, ours, theirs, most, peer):
    return compared(work, unit, [ours], peer, [theirs], at_most(most))


async def fleet(bench):
    """100,000 light nodes beside 1,000: a rollout, one node's change, idling and memory."""
    few, many = bench.nodes // 100, bench.nodes
    async with large_fleets.of_light_nodes(bench, few) as small:
        small_cpu = [1000 * (await small.roll_out()).cpu / few for _ in range(bench.rounds)]
        small_change, small_status = await _moves(small)
    async with large_fleets.of_light_nodes(bench, many) as large:
        cpu = 1000 * (await large.roll_out()).cpu / many
        change, status = await _moves(large)
        idle, noticed = await _idle_and_lose_a_node(large)
        memory = large.peak_memory()
        commands = await _commands(large)
    nats, itself = memory.pop("nats"), f"itself at {few:,}"
    return [
        compared(
            f"Roll out to {many:,} nodes, CPU for each",
            " ms",
            [cpu],
            itself,
            small_cpu,
            at_most(1.2),
        ),
        bounded("Peak memory of its services", " MiB", [sum(memory.values())], 2048),
        stated("Peak memory of its NATS, with shared connections", " MiB", [nats]),
        bounded("Idling there, with shared connections", " cores", [idle.cpu / idle.seconds], 0.5),
        bounded("A dead node is seen there", " s", [noticed], 120),
        compared("One node's change there", " ms", change, itself, small_change, at_most(2)),
        compared("Its pool's status there", " ms", status, itself, small_status, at_most(2)),
        *(bounded(f"{name} there", " s", [took], USABLE_SECONDS) for name, took in commands),
    ]


async def _moves(large):
    """Move one node between the large pool and another, whose config differs.

    Give the milliseconds until the node has rebooted, and until the large pool's count shows it.
    """
    server, node, changes, statuses = large.server, large.light[0], [], []
    await server.ask("POST", CONFIGS, machine_config(SIDE, {"/etc/side": ""}, role=SIDE).manifest())
    await server.ask("POST", POOLS, pool(SIDE).manifest())
    await control_planes.pool_updated(server, 0, SIDE)

    async def rebooted(boots):
        while node.boots == boots:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        return time.perf_counter()

    async def counted(pools, count):
        async for changed in pools:
            if changed["status"]["machineCount"] == count:
                break
        return time.perf_counter()

    for away in (1, 0) * (MOVES // 2):
        label = {"metadata": {"labels": {names.NODE_ROLE_PREFIX + SIDE: "" if away else None}}}
        request = server.request("PATCH", f"{NODES}/{node.report.name}", label)
        async with (
            server.connect() as connection,
            server.watch(POOLS, "fieldSelector=metadata.name=worker") as pools,
        ):
            began = time.perf_counter()
            *ends, _ = await asyncio.gather(
                rebooted(node.boots), counted(pools, large.size - away), connection.send(request)
            )
        for samples, end in zip((changes, statuses), ends, strict=True):
            samples.append(1000 * (end - began))
        await control_planes.pool_updated(server, away, SIDE)
        await control_planes.pool_updated(server, large.size - away)
    return changes, statuses


async def _idle_and_lose_a_node(large):
    """Give the cost of idling, and the seconds until a node that died meanwhile is not ready."""

    async def noticed():
        large.light[-1].stop_after_a_beat()
        began = time.perf_counter()
        await control_planes.pool_has(large.server, readyMachineCount=large.size - 1)
        return time.perf_counter() - began

    return await asyncio.gather(large.idle(IDLE_SECONDS), noticed())


async def _commands(large):
    """The seconds that each of these takes."""
    fleet, manifest, found = large.fleet, json.dumps(config("60-planned", files("planned"))), []

    def dashboard():
        with fleet.http() as http, http.stream("GET", "/dashboard/feed") as feed:
            feed.raise_for_status()
            assert any(b"\n" in piece for piece in feed.iter_bytes())

    for name, run in {
        "`kubectl get nodes`": partial(fleet.kubectl, "get", "nodes"),
        "`trueup plan`": partial(fleet.trueup, "plan", "-f", "-", stdin=manifest),
        "`trueup backup`": partial(fleet.trueup, "backup", fleet.folder / "backup"),
        "The dashboard's first data": dashboard,
    }.items():
        with large.phase(name) as cost:
            await run_sync(run)
        found.append((name, cost.seconds))
    return found
