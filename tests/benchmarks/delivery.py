"""From a manifest to files on disk."""

import asyncio
import contextlib
import io
import json
import time

import yaml

from benchmarks import control_planes, peers, salt_fleet
from benchmarks.api import WARM_UP, WATCHED, write_to_watch
from benchmarks.control_planes import FOLDER, NO_REBOOT, config, files
from benchmarks.figures import at_most, compared, faster, percentile
from benchmarks.https import CONFIGS, POOLS
from trueup.cli.commands import render as render_command

APPLIES = 30
POLL_SECONDS = 0.001
NODES, FILES = 50, 10
FEW, MANY = 200, 2000


async def disk(bench):
    """From a write to the file on a node's disk."""
    ours, theirs = [], []
    with bench.dev("worker=1") as fleet, bench.kube() as kube:
        fleet.apply(NO_REBOOT, config("50-bench", files("first")))
        await _write_to_disk(fleet, "warm", 5)
        await write_to_watch(kube, "warm", WARM_UP)
        for round_number in range(bench.rounds):
            ours.append(percentile(await _write_to_disk(fleet, round_number, APPLIES), 50))
            theirs.append(percentile(await write_to_watch(kube, round_number, WATCHED // 2), 50))
    work, peer = "Write to the file on a node's disk, p50", "kube-apiserver's write to watch"
    return [compared(work, " ms", ours, peer, theirs, at_most(5))]


async def _write_to_disk(fleet, label, count):
    server, samples = control_planes.api(fleet), []
    async with server.connect() as connection:
        for step in range(count):
            await control_planes.pool_updated(server, 1)
            wanted = files(f"{label}-{step}")
            [(name, contents)] = wanted.items()
            request = server.request("PATCH", f"{CONFIGS}/50-bench", config("50-bench", wanted))
            began = time.perf_counter()
            await connection.send(request)
            while fleet.read("worker-0", f"{FOLDER}/{name}") != contents:  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            samples.append(1000 * (time.perf_counter() - began))
    return samples


async def ansible(bench):
    """10 files to 50 nodes, beside ansible-core. That takes minutes, so it runs once."""
    ours, folder = await _our_rounds(bench), bench.folder()
    _peer_seconds(peers.ansible, folder / "warm", "warm", nodes=1, count=1)
    theirs = [_peer_seconds(peers.ansible, folder / "measured", 0)]
    work = f"{FILES} files to {NODES} nodes, beside Ansible"
    return [compared(work, " s", ours, peers.named("ansible-core"), theirs, faster(100))]


async def mitogen(bench):
    """10 files to 50 nodes, beside ansible-core with Mitogen."""
    return await _beside(bench, peers.mitogen, "Ansible with Mitogen", faster(50))


async def salt(bench):
    """10 files to 50 nodes, beside Salt with running minions. It needs root."""
    ours, folder = await _our_rounds(bench), bench.folder()
    with salt_fleet.running(folder, NODES) as apply:
        _, *theirs = [_peer_seconds(apply, folder, n) for n in range(-1, bench.rounds)]
    work = f"{FILES} files to {NODES} nodes, beside Salt"
    return [compared(work, " s", ours, peers.named("salt"), theirs, faster(25))]


async def pyinfra(bench):
    """10 files to 50 nodes, beside pyinfra."""
    return await _beside(bench, peers.pyinfra, "pyinfra", faster(10))


async def _beside(bench, peer, name, target):
    ours, folder = await _our_rounds(bench), bench.folder()
    _peer_seconds(peer, folder / "warm", "warm", nodes=1, count=1)
    theirs = [_peer_seconds(peer, folder / "measured", n) for n in range(bench.rounds)]
    work = f"{FILES} files to {NODES} nodes, beside {name}"
    return [compared(work, " s", ours, peers.named(peer.__name__), theirs, target)]


async def _our_rounds(bench):
    rounds = []
    with bench.dev(f"worker={NODES}") as fleet:
        server = control_planes.api(fleet)
        fleet.apply(NO_REBOOT)
        await server.ask("PATCH", f"{POOLS}/worker", {"spec": {"maxUnavailable": "100%"}})
        await control_planes.pool_updated(server, NODES)
        for round_number in range(bench.rounds):
            wanted = files(round_number, FILES)
            manifest = json.dumps(config("50-bench", wanted))
            began = time.perf_counter()
            fleet.apply(manifest)
            fleet.wait()
            rounds.append(time.perf_counter() - began)
            _check([fleet.root(name) / FOLDER[1:] for name in fleet.workers], wanted)
    return rounds


def _peer_seconds(peer, folder, label, nodes=NODES, count=FILES):
    wanted, roots = files(label, count), [folder / f"node-{n}" for n in range(nodes)]
    for path in (folder / "files", *roots):
        path.mkdir(parents=True, exist_ok=True)
    for name, contents in wanted.items():
        (folder / "files" / name).write_text(contents)
    run = peer(folder, roots)
    began = time.perf_counter()
    run()
    seconds = time.perf_counter() - began
    _check(roots, wanted)
    return seconds


def _check(folders, wanted):
    for folder in folders:
        assert {path.name: path.read_text() for path in folder.iterdir()} == wanted, folder


async def render(bench):
    """`trueup render` of 200 and 2,000 configs."""
    rounds, paths = {FEW: [], MANY: []}, {}
    for count in rounds:
        configs = (config(f"50-{n}", files(n, FILES), f"{FOLDER}/{n}") for n in range(count))
        paths[count] = bench.folder() / "configs.yaml"
        paths[count].write_text(yaml.dump_all(configs, Dumper=yaml.CSafeDumper))
    _render_seconds(paths[FEW], FEW)
    for _ in range(bench.rounds):
        for count, found in rounds.items():
            found.append(_render_seconds(paths[count], count))
    work = f"Render {MANY:,} configs of {FILES} files"
    return [compared(work, " s", rounds[MANY], f"itself at {FEW}", rounds[FEW], at_most(12))]


def _render_seconds(path, count):
    """In this process, as the time to start Python would flatter the ratio."""
    words, began = ["-f", str(path), "--pool", "worker", "-o", "json"], time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        render_command.command.main(words, standalone_mode=False)
    seconds = time.perf_counter() - began
    assert len(json.loads(output.getvalue())["spec"]["config"]["storage"]["files"]) == count * FILES
    return seconds
