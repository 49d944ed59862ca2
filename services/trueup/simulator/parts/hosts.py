"""Models a host as a few variables, which the checks compare with what trueup reports."""

import asyncio
from collections.abc import Collection
from itertools import islice
from typing import Protocol

import anyio

from trueup.agent.control import Goal, Inspection, RegistryAuth, Unsupported
from trueup.agent.rules.fallback import Fallback
from trueup.core.containers.facts import Auth, ImageError
from trueup.core.domain.failure import Failure
from trueup.core.ignition.changes import Changes
from trueup.core.ignition.registries.settings import Settings
from trueup.core.runtime.wakeup import Dirty
from trueup.simulator.checks.expected import BOOT_FILE, BadAgent, BadContent, Files, files_of
from trueup.simulator.parts.agents import FakeBuilds
from trueup.simulator.parts.boots import FakeTrial
from trueup.simulator.parts.registry import FakeRegistry
from trueup.simulator.world import Fault, World
from trueup_schemas.assignments import Delivery, Drift, HealthCheck, HostFacts, Report
from trueup_schemas.disruption import Action
from trueup_schemas.node_logs import LogPage
from trueup_schemas.patching import PendingUpdates
from trueup_schemas.targets import Target


class HostObserver(Protocol):
    """Each method is called just before the host does that thing."""

    def on_disruption(self, host: "FakeHost") -> None: ...

    def on_write(self, host: "FakeHost", goal: Goal) -> None: ...

    def on_upgrade(self, host: "FakeHost", target: Target) -> None: ...

    def on_reboot(self, host: "FakeHost") -> None: ...

    def on_report(self, host: "FakeHost", report: Report) -> None: ...

    def on_delivery(self, host: "FakeHost", delivery: Delivery) -> None: ...

    def on_change(self, host: "FakeHost") -> None:
        """Unlike the others, this is called after the change."""


class FakeHost:
    """Implements the agent's `Host`."""

    def __init__(
        self, world: World, registry: FakeRegistry, observer: HostObserver, name: str, token: str
    ) -> None:
        self.name, self.token, self.observer = name, token, observer
        self.disk: Files = {}
        self.running: Files = {}
        """The disk as it was when the host last booted, or restarted a unit."""
        self.written: Target | None = None
        """The target that was last written, in whole or in part."""
        self.image = self.next_image = ""
        self.images = {""}
        self.drifted: set[str] = set()
        self.forced = False
        self.updates: set[str] = set()
        """The packages that have a newer version. An upgrade of the kernel needs a reboot."""
        self.has_new_kernel = False
        self._patch_target: Target | None = None
        self.boots = 0
        self.reboots_allowed = 0
        """How many requests for a reboot may have been for this host, and are not yet used."""
        self.must_leave_boot: int | None = None
        self.rejoins = 0
        """How often the host has joined again under the same name, each time with a new key."""
        self.storage = FakeStorage(world, registry, self)
        self.builds = FakeBuilds(world, name, lambda: observer.on_disruption(self))
        self.up = True
        self.gone = False
        self.unplugged = False
        self.busy = False
        """True from trueup's first change to the host until its units are up again."""
        self.needs_boot = False
        self.trial: FakeTrial | None = None
        self.met_fault = False
        """Whether the host has met a fault that could explain a failure that it reports."""
        self.cancel_scope = anyio.CancelScope()
        self.tampered = Dirty()
        self._world, self._registry = world, registry
        self._memory: dict[str, bytes] = {}

    @property
    def cut_off(self) -> bool:
        offline = self.builds.running == BadAgent.OFFLINE
        return self.unplugged or offline or self.runs(BadContent.NO_NETWORK)

    def runs(self, content: BadContent) -> bool:
        return content in self.running.values()

    def go_down(self, *, for_good: bool = False) -> None:
        self.up, self.gone = False, self.gone or for_good
        self.cancel_scope.cancel()
        self.observer.on_change(self)

    def boot(self) -> None:
        trial, self.boots = self.trial, self.boots + 1
        if trial and trial.count_boot():
            self._world.note(self.name, "falls back", count="boots that fell back")
            self.disk, self.next_image, self.met_fault = trial.old_disk, trial.old_image, True
        if self.disk.get(BOOT_FILE) == BadContent.NO_BOOT:
            self._fail_to_boot()
            return
        self.up, self.forced, self.has_new_kernel = True, False, False
        self.running, self.image = self.disk, self.next_image
        self._world.note(self.name, "is up")
        self.observer.on_change(self)

    async def facts(self) -> HostFacts:
        return HostFacts(
            host="systemd",
            boot_id=f"boot-{self.boots}",
            architecture="amd64",
            agent_version=self.builds.running,
            capabilities=self.builds.capabilities,
        )

    async def load(self, name: str) -> bytes | None:
        return self._memory.get(name)

    async def save(self, name: str, data: bytes) -> None:
        await self._work()
        self._memory[name] = data
        if self._world.injects(Fault.AGENT_CRASH, self.name):
            await self._crash()

    async def prune(self, keep: Collection[Target]) -> None:
        self.images &= {"", self.image, *(target.image for target in keep)}
        blobs = {target.blob for target in keep}
        self._memory = {n: data for n, data in self._memory.items() if "." in n or n in blobs}

    async def registry_settings(self, goal: Goal) -> Settings:
        return {}

    async def stage(self, goal: Goal, auth: RegistryAuth) -> Changes:
        files, image = files_of(goal.spec), goal.target.image
        if BadContent.UNSUPPORTED in files.values():
            raise self._fault(Unsupported("the host has no such user"))
        if image not in self.images:
            try:
                await self._registry.pull(image)
            except ImageError as error:
                raise self._fault(error) from None
            self.images.add(image)
        paths = {path for path, _ in files.items() ^ self.disk.items()} | self.drifted
        return Changes(frozenset(paths), os=frozenset({"OS image"} if image != self.image else ()))

    async def write(self, goal: Goal) -> None:
        files, image = files_of(goal.spec), goal.target.image
        await self._work()
        self.written = goal.target
        if (files, image) == (self.disk, self.next_image) and not self.drifted:
            return
        self.observer.on_write(self, goal)
        self._disrupt(f"writes {goal.target.config or 'what it came with'}")
        self.disk, self.needs_boot = {**self.disk, **dict(islice(files.items(), 1))}, True
        self.observer.on_change(self)
        await self._work()
        if self._world.injects(Fault.DISK_ERROR, self.name):
            raise self._fault(Failure("the disk: Input/output error"))
        self.disk, self.next_image, self.drifted = files, image, set()
        self.observer.on_change(self)

    async def stage_upgrade(self, goal: Goal) -> bool:
        self._patch_target = goal.target
        return bool(self.updates or self.has_new_kernel)

    async def upgrade(self, *, on_trial: bool) -> bool:
        assert self._patch_target
        await self._work()
        self.observer.on_upgrade(self, self._patch_target)
        self._disrupt("upgrades its packages", count="package upgrades")
        self.has_new_kernel |= "kernel" in self.updates
        self.needs_boot |= self.has_new_kernel
        self.updates = set()
        await self._work()
        if self._world.injects(Fault.DISK_ERROR, self.name):
            raise self._fault(Failure("a package's script failed"))
        return self.has_new_kernel

    async def pending_updates(self) -> PendingUpdates | None:
        return None

    async def try_out(self, goal: Goal, deadline_seconds: int | None) -> None:
        await self._work()
        old = self.trial
        self.trial = FakeTrial(
            *(old.old_disk, old.old_image) if old else (self.disk, self.next_image)
        )
        await self.write(goal)

    async def fallback(self, goal: Goal) -> Fallback | None:
        return self.trial.fallback(f"boot-{self.boots}") if self.trial else None

    async def end_trial(self, *, keep: bool) -> None:
        if self.trial:
            await self._work()
            self.trial = None

    async def act(self, action: Action) -> None:
        await self._work()
        self._disrupt("restarts a unit", count="unit restarts")
        self.running = self.disk
        self.observer.on_change(self)

    async def lacks(self, unit: str) -> bool:
        return False

    async def reboot(self) -> None:
        await self._work()
        self.observer.on_reboot(self)
        self._disrupt("reboots", count="reboots")
        self.needs_boot = False
        self.go_down(for_good=self._world.injects(Fault.NO_RETURN, self.name))
        await anyio.sleep_forever()

    async def verify(self, goal: Goal) -> None:
        if self.drifted:
            raise self._fault(Failure("a file was edited after it was written"))
        if (self.disk, self.image) != (files_of(goal.spec), goal.target.image):
            raise Failure("the host is not as it was written")

    async def settle(self, units: Collection[str]) -> None:
        await asyncio.sleep(self._world.rng.random())
        if self.runs(BadContent.CRASH):
            raise self._fault(Failure("app.service failed to start"))
        self.busy = False

    async def check(self, check: HealthCheck) -> None:
        if self.runs(BadContent.UNHEALTHY):
            raise self._fault(Failure(f"{check.unit} is not active"))

    async def read_log(self, unit: str, lines: int, after: str) -> LogPage:
        return LogPage(lines=tuple(self.running.values()))

    async def addresses(self) -> tuple[str, ...]:
        return ()

    async def inspect(self) -> Inspection:
        drift = (Drift(path=path, difference="content mismatch") for path in sorted(self.drifted))
        return Inspection(tuple(drift), self.forced)

    async def disturbed(self) -> None:
        await self.tampered.take()

    def _fail_to_boot(self) -> None:
        self._world.note(self.name, "does not boot", count="failed boots")
        if not (self.trial and self.trial.in_force):
            self._world.broke("way-back", f"{self.name} cannot boot, and nothing will undo that")
        elif self._world.rng.random() < 0.5:
            # Otherwise the kernel panics, which leaves no note.
            self.trial.give_up()

    async def _work(self) -> None:
        await asyncio.sleep(self._world.latency())
        if self.cancel_scope.cancel_called or self._world.injects(Fault.AGENT_CRASH, self.name):
            await self._crash()

    async def _crash(self) -> None:
        self.cancel_scope.cancel()
        await anyio.sleep_forever()

    def _disrupt(self, what: str, count: str = "") -> None:
        self._world.note(self.name, what, count=count)
        self.busy = True
        self.observer.on_disruption(self)

    def _fault(self, failure: Failure) -> Failure:
        self.met_fault = True
        return failure


class FakeStorage:
    """Stands in for a host's container storage, where images are pinned."""

    def __init__(self, world: World, registry: FakeRegistry, host: FakeHost) -> None:
        self.held: set[str] = set()
        self.kept: Collection[str] = ()
        self.refused = False
        """Whether a registry has ever refused it an image."""
        self._world, self._registry, self._host = world, registry, host

    async def holds(self, image: str) -> bool:
        return image in self.held

    async def size(self, image: str, auth: Auth, settings: Settings | None) -> int:
        return 1

    async def room(self) -> int:
        return 2**30

    async def pull(self, image: str, auth: Auth, settings: Settings | None) -> None:
        try:
            await self._registry.pull(image)
        except ImageError:
            self.refused = True
            raise
        if image in self.held:
            self._world.broke("quiet", f"{self._host.name} pulled {image} twice")
        self.held.add(image)
        self._world.note(self._host.name, f"holds {image}", count="images pinned")

    async def protected(self) -> Collection[str]:
        return self.kept

    async def protect(self, images: Collection[str]) -> None:
        self.kept = images
