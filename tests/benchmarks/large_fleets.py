"""A large fleet on production's shape: a process for each service, and NATS."""

import asyncio
import contextlib
import gc
import sys
import time
from dataclasses import dataclass, field

from anyio.to_thread import run_sync
from msgspec.structs import replace

from benchmarks import control_planes, machine
from benchmarks.control_planes import config, files
from benchmarks.https import CONFIGS, POOLS
from benchmarks.load_generator import agent_process, clones, light_nodes
from rigs.fleet import TRUEUP
from trueup.core.protocol import joining

SERVICES = ("api", "render", "rollout", "gateway", "races")
BUDGET = "10%"


@dataclass
class Cost:
    """What one phase took."""

    seconds: float = 0
    cpu_seconds: dict = field(default_factory=dict)
    """For each process of the control plane."""
    writes: int = 0

    @property
    def cpu(self):
        return sum(self.cpu_seconds.values())


class LargeFleet:
    """A control plane, its real agents, and its light nodes."""

    def __init__(self, fleet, agents):
        self.fleet, self.agents, self.light = fleet, agents, []
        self.server = control_planes.api(fleet)
        self.size = self._rollouts = 0

    async def join(self, count):
        """Enrol real agents through the real join, until the pool has them all."""
        names, token = self._new_names(count), self.fleet.token("--uses", count)
        with self.phase(f"enrol {count:,} nodes") as cost:
            assert await self.agents.join(token, names) == []
            await self.updated()
        return cost

    async def add_light_nodes(self, count, start):
        """Each is a copy of the first real agent's node."""
        state, names = self.fleet.directory, self._new_names(count)
        with self.phase(f"add {count:,} light nodes"):
            original = joining.credential(self.agents.folder / _name(0))
            for first in range(0, count, clones.NODES_AT_ONCE):
                some = names[first : first + clones.NODES_AT_ONCE]
                report, keys = await clones.write(state, original, some)
                nodes = [
                    light_nodes.LightNode(replace(report, name=name), *keys[name], state.issuer)
                    for name in some
                ]
                await start(nodes)
                self.light += nodes
            await self.updated()

    async def roll_out(self):
        """Reboot every node into a new config."""
        self._rollouts += 1
        name, before = f"50-bench-{self._rollouts}", await self.hosts()
        with self.phase(f"roll out to {self.size:,}") as cost:
            await self.server.ask("POST", CONFIGS, config(name, files(name)))
            await self.updated()
        pool = await self.server.ask("GET", f"{POOLS}/worker")
        wanted = pool["status"]["configuration"]["name"]
        for now, (_, boots, _) in zip(await self.hosts(), before, strict=True):
            assert tuple(now[:2]) == (wanted, boots + 1), now
        return cost

    async def idle(self, seconds):
        with self.phase(f"idle with {self.size:,}") as cost:
            await asyncio.sleep(seconds)
        return cost

    async def reconnect(self):
        """Kill NATS and start it again. No host may be written to or rebooted."""
        before = await self.hosts()
        with self.phase(f"reconnect {self.size:,}") as cost:
            self.fleet.kill("nats")
            await run_sync(self.fleet.start, "nats")
            await self.agents.answered_since(time.monotonic())
            await self.updated()
        assert await self.hosts() == before
        return cost

    async def updated(self):
        await control_planes.pool_updated(self.server, self.size)

    async def hosts(self):
        light = [[node.config, node.boots, node.writes] for node in self.light]
        return await self.agents.hosts() + light

    def peak_memory(self):
        """In MiB, for each process."""
        return {name: machine.resident([pid], "VmHWM") for name, pid in self._processes().items()}

    @contextlib.contextmanager
    def phase(self, title):
        """Give a Cost that is filled in at the end, and print it."""
        before = {pid: machine.cpu_seconds(pid) for pid in self._processes().values()}
        cost, revision, began = Cost(), self._revision(), time.perf_counter()
        generated = self._generator_cpu()
        yield cost
        cost.seconds = time.perf_counter() - began
        for name, pid in self._processes().items():
            cost.cpu_seconds[name] = machine.cpu_seconds(pid) - before.get(pid, 0)
        cost.writes = self._revision() - revision
        shares = ", ".join(f"{name} {seconds:.1f}" for name, seconds in cost.cpu_seconds.items())
        peaks = ", ".join(f"{name} {size:.0f}" for name, size in self.peak_memory().items())
        print(
            f"  {title}: {cost.seconds:.1f} s, {cost.writes:,} writes; CPU seconds: {shares}, "
            f"load generator {self._generator_cpu() - generated:.1f}; peak MiB: {peaks}",
            file=sys.stderr,
        )

    def _new_names(self, count):
        self.size += count
        return [_name(index) for index in range(self.size - count, self.size)]

    def _revision(self):
        with self.fleet.http() as http:
            return int(http.get(POOLS).json()["metadata"]["resourceVersion"])

    def _generator_cpu(self):
        return time.process_time() + machine.cpu_seconds(self.agents.process.pid)

    def _processes(self):
        return {name: part.process.pid for name, part in self.fleet.parts.items()}


def _name(index):
    return f"node-{index:06}"


@contextlib.asynccontextmanager
async def empty(bench, program=TRUEUP):
    with bench.split(*SERVICES, program=program) as fleet:
        async with agent_process.start(fleet) as agents:
            large = LargeFleet(fleet, agents)
            await large.server.ask("PATCH", f"{POOLS}/worker", {"spec": {"maxUnavailable": BUDGET}})
            yield large


@contextlib.asynccontextmanager
async def of_light_nodes(bench, size):
    """One real agent, and light nodes for the rest."""
    # A collection over every node's objects would stall them all, as no real fleet stalls.
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 10**6, 10**6)
    try:
        async with (
            empty(bench) as large,
            light_nodes.shared_connections(large.fleet.directory.issuer) as start,
        ):
            await large.join(1)
            await large.add_light_nodes(size - 1, start)
            yield large
    finally:
        gc.set_threshold(*thresholds)
