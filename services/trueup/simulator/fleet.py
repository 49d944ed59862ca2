"""Assembles the production services and agents on the simulated parts."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import anyio
from anyio.abc import TaskGroup

from trueup.agent.images.pinning import Pinner
from trueup.agent.loop import Agent
from trueup.bootimage.service import SERVICE as BOOTIMAGE
from trueup.builder.service import service as builder
from trueup.core.runtime.errors import leaves
from trueup.core.runtime.service import Service
from trueup.drain.service import with_cluster
from trueup.machines.service import service as machines
from trueup.render.service import SERVICE as RENDER
from trueup.rollout.service import service as rollout
from trueup.simulator.checks.deletions import Deletions
from trueup.simulator.checks.policies import Policies
from trueup.simulator.checks.safety import Safety
from trueup.simulator.checks.whole_changes import WholeChanges
from trueup.simulator.parts.api import FakeApi
from trueup.simulator.parts.cloud import FakeCloud
from trueup.simulator.parts.cluster import FakeCluster
from trueup.simulator.parts.gates import FakeGate
from trueup.simulator.parts.hosts import FakeHost
from trueup.simulator.parts.network import FakeLink, Network, enrol
from trueup.simulator.parts.processes import Process
from trueup.simulator.parts.registry import FakeBuildTool
from trueup.simulator.world import Feature, World

PATIENCE_SECONDS = 20
"""How long an agent waits for the control plane before it rolls back. It keeps runs short."""


class SimulatedFleet:
    def __init__(self, world: World, tasks: TaskGroup) -> None:
        self.world = world
        self.hosts: dict[str, FakeHost] = {}
        self.cluster = FakeCluster(world, self.hosts)
        self.safety = Safety(world, self.hosts, self.cluster)
        self.gate = FakeGate(world)
        world.write_observers += [Deletions(world), WholeChanges(world), Policies(world, self.gate)]
        self.api = FakeApi()
        self.registry = self.safety.registry
        self.cloud = FakeCloud(world, self.power_on, self.safety.on_terminate)
        self.network = Network(world)
        self.processes: list[Process] = []
        self._tasks = tasks

    def start(self) -> None:
        world = self.world
        services = list(self._services("builder"))
        if Feature.DOUBLED in world.features:
            copies = self._services("twin")
            services += [
                copy for copy in copies if copy.name == "rollout" or world.rng.random() < 0.5
            ]
        for service in services:
            is_copy = any(other.name == service.name for other in self.processes)
            process = Process(world, service.name + "-2" * is_copy, service)
            world.tally["doubled services"] += is_copy
            self.processes.append(process)
            self.spawn(process.name, process.run)

    def power_on(self, name: str, token: str) -> FakeHost:
        host = self.hosts[name] = FakeHost(self.world, self.registry, self.safety, name, token)
        self.cluster.changed.notify()
        self.spawn(name, lambda: self._run_host(host))
        return host

    def spawn(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        async def guarded() -> None:
            try:
                await work()
            except Exception as error:
                self.world.broke("no-fault", f"{name} died of {next(leaves(error))!r}")

        self._tasks.start_soon(guarded)

    def _services(self, identity: str) -> Iterator[Service]:
        features = self.world.features
        yield from (RENDER, rollout(self.gate.ask), self.network.gateway())
        if Feature.IMAGES in features:
            yield builder(FakeBuildTool(identity, self.registry))
        if Feature.CHANGES in features:
            yield self.api.service()
        if Feature.CLUSTER in features:
            yield with_cluster(self.cluster)
        if Feature.MACHINES in features:
            yield from (BOOTIMAGE, machines(self.cloud, self.cloud))

    async def _run_agent(self, host: FakeHost) -> None:
        pins, tracer, now = Pinner(host.storage), self.world.tracer, self.world.now
        with FakeLink(self.network, host) as link:
            await Agent(
                host.name, host, link, pins, tracer, now, PATIENCE_SECONDS, host.builds
            ).run()

    async def _run_host(self, host: FakeHost) -> None:
        world, enrolled = self.world, None
        while not host.gone:
            if not host.up:
                host.boot()
            if not host.up:
                await anyio.sleep(world.rng.uniform(1, 5))
                continue
            with anyio.CancelScope() as host.cancel_scope:
                if enrolled != host.rejoins:
                    await enrol(self.network, host)
                    enrolled = host.rejoins
                await host.builds.supervise(partial(self._run_agent, host))
            await anyio.sleep(world.delay() if host.up else world.rng.uniform(1, 5))
