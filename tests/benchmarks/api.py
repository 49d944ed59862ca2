"""trueup's API over NATS beside kube-apiserver over etcd, neither with its controllers."""

import asyncio
import contextlib
import socket
import sys
import time
from collections import defaultdict

from benchmarks import bare, control_planes
from benchmarks.control_planes import KUBE, config, files
from benchmarks.figures import at_least, at_most, compared, percentile
from benchmarks.https import CONFIGS
from rigs.waiting import eventually

WRITES = {1: 500, 64: 1000}
"""In each round, by how many are in flight."""
WARM_UP = 200
WATCHED = 500


async def writes(bench):
    """Create and patch MachineConfigs, 1 and 64 in flight."""
    rates = defaultdict(lambda: defaultdict(list))
    with bench.split("api") as fleet, bench.kube() as kube:
        ours = control_planes.api(fleet)
        for server in (ours, kube):
            await _create_and_patch(server, "warm", WARM_UP, 16)
        for round_number in range(bench.rounds):
            for flight, count in WRITES.items():
                for server in (ours, kube):
                    found = await _create_and_patch(
                        server, f"{round_number}-{flight}", count, flight
                    )
                    for verb, rate in found.items():
                        rates[f"{verb} MachineConfigs, {flight} in flight"][server].append(rate)
    return [
        compared(work, "/s", by_server[ours], KUBE, by_server[kube], at_least(1.5))
        for work, by_server in rates.items()
    ]


async def ceiling(bench):
    """Create on a bare server, to see what the libraries and the disk allow."""
    rates = defaultdict(lambda: defaultdict(list))
    with bench.split() as fleet, bench.kube() as kube:
        [port] = fleet.api_ports
        fleet.add("bare", sys.executable, "-P", bare.__file__, fleet.state, port)
        ours = control_planes.api(fleet)
        eventually(lambda: _listening(port))
        for round_number in range(-1, bench.rounds):
            for flight, count in WRITES.items():
                for server in (ours, kube):
                    names = [f"config-{round_number}-{flight}-{index}" for index in range(count)]
                    [rate] = await _rates(server, flight, _creates(server, names))
                    rates[f"Create on a bare server, {flight} in flight"][server].append(rate)
    # The first round is the warm-up.
    return [
        compared(work, "/s", by_server[ours][1:], KUBE, by_server[kube][1:], at_least(1.5))
        for work, by_server in rates.items()
    ]


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def watch(bench):
    """From a write to its event on a watch."""
    with bench.split("api") as fleet, bench.kube() as kube:
        tails = {control_planes.api(fleet): [], kube: []}
        for server in tails:
            await write_to_watch(server, "warm", WARM_UP)
        for round_number in range(bench.rounds):
            for server, found in tails.items():
                found.append(percentile(await write_to_watch(server, round_number, WATCHED), 99))
    ours, theirs = tails.values()
    return [compared("Write to watch, p99", " ms", ours, KUBE, theirs, at_most(0.5))]


async def write_to_watch(server, label, count):
    """Milliseconds from sending each patch until a watcher has read it."""
    name, samples = f"watched-{label}", []
    made = await server.ask("POST", CONFIGS, config(name, files("first")))
    since = f"resourceVersion={made['metadata']['resourceVersion']}"
    async with server.connect() as connection, server.watch(CONFIGS, since) as events:
        for step in range(count):
            request = _patch(server, name, step)
            began = time.perf_counter()
            answer = asyncio.create_task(connection.send(request))
            async with asyncio.timeout(30):
                seen = await anext(events)
            samples.append(1000 * (time.perf_counter() - began))
            await answer
            assert seen["metadata"]["generation"] == step + 2, seen["metadata"]
    return samples


def _patch(server, name, label):
    return server.request(
        "PATCH", f"{CONFIGS}/{name}", {"spec": config(name, files(label))["spec"]}
    )


def _creates(server, names):
    return [server.request("POST", CONFIGS, config(name, files(name))) for name in names]


async def _create_and_patch(server, label, count, flight):
    names = [f"config-{label}-{index}" for index in range(count)]
    patches = [_patch(server, name, "patched") for name in names]
    created, patched = await _rates(server, flight, _creates(server, names), patches)
    return {"Create": created, "Patch": patched}


async def _rates(server, flight, *batches):
    async with contextlib.AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(server.connect()) for _ in range(flight)]
        return [await _rate(connections, requests) for requests in batches]


async def _rate(connections, requests):
    async def work(connection):
        for request in waiting:
            await connection.send(request)

    waiting, began = iter(requests), time.perf_counter()
    await asyncio.gather(*map(work, connections))
    return len(requests) / (time.perf_counter() - began)
