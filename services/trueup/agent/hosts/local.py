"""What the two hosts share: the agent's own files, staging, kernel arguments and images."""

import contextlib
import os
import shlex
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import ClassVar, Literal, TypeVar, TypeVarTuple, get_args

from anyio.from_thread import check_cancelled
from anyio.to_thread import run_sync

from trueup.agent import builds
from trueup.agent.accounts.managed import ManagedAccounts
from trueup.agent.accounts.tables import Tools
from trueup.agent.boot.arguments import KernelArguments
from trueup.agent.boot.loader import BootLoader
from trueup.agent.control import Goal, Host, Inspection, OsImages, RegistryAuth
from trueup.agent.files.disk import Disk
from trueup.agent.files.downloads import Downloads
from trueup.agent.files.entries import ABSENT, resolve
from trueup.agent.files.placement import Setting
from trueup.agent.files.state import StateFiles, is_json
from trueup.agent.files.tree import Tree
from trueup.agent.files.watch import Watch
from trueup.agent.hosts import addresses, problems
from trueup.agent.hosts.managed_files import ManagedFiles
from trueup.agent.hosts.problems import MAX_LISTED, refuse
from trueup.agent.hosts.provisioning import Provisioning
from trueup.agent.hosts.threads import blocking, os_errors_as_failures
from trueup.agent.images.source import ARCHITECTURE
from trueup.agent.packages.managed import ManagedPackages
from trueup.agent.packages.manager import PackageManager
from trueup.agent.rules.fallback import Fallback
from trueup.core.domain.digests import of_bytes
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import FORCE_FILE
from trueup.core.ignition import fetched
from trueup.core.ignition.changes import Changes, kernel_arguments
from trueup.core.ignition.registries.settings import Settings, on_node, with_tag_mirrors_for_digests
from trueup.core.versions import capabilities
from trueup_schemas.assignments import Drift, HostFacts
from trueup_schemas.targets import Target

_Kind = Literal["systemd", "sandbox"]
_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")


class LocalHost(Host):
    kind: ClassVar[_Kind]
    setting: ClassVar[Setting] = Setting()

    def __init__(
        self,
        root: Path,
        state: Path,
        images: OsImages,
        loader: BootLoader,
        tools: Callable[[Tree], Tools],
        manager: PackageManager | None,
    ):
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.tree, self.state, self.images = Tree(root), Tree(state), images
        self._claim_state()
        self._kept, self._downloads = StateFiles(self.state), Downloads(self.state)
        setting = replace(self.setting, downloads=self._downloads)
        if (real := state.resolve()).is_relative_to(root):
            setting = replace(setting, state_directory=f"/{real.relative_to(root)}")
        kernel = self._kernel = KernelArguments(loader, self.state, self.command_line)
        self._files = ManagedFiles(self.tree, self._kept, setting, kernel, self.originals_folder)
        self._packages = ManagedPackages(manager, self.tree, self.state)
        self._provisioning = Provisioning(self._files, self._packages, tools(self.tree))
        self._watch = Watch()

    def close(self) -> None:
        self._watch.close()

    def originals_folder(self, image: str) -> str:
        """Where the originals are kept while this image runs."""
        return "/originals"

    def drop_originals(self, keep: Collection[str]) -> None:
        """Free the originals of all images but these."""

    @abstractmethod
    def command_line(self) -> str | None: ...

    def in_fips_mode(self) -> bool:
        return False

    def is_on_trial(self) -> bool:
        return False

    async def relabel(self, paths: Collection[str]) -> None:
        """Give paths their SELinux labels."""

    async def load(self, name: str) -> bytes | None:
        intact = is_json if "." in name else lambda data: of_bytes(data) == name
        return await blocking(self._kept.get, f"/kept/{name}", intact)

    async def save(self, name: str, data: bytes) -> None:
        await blocking(self._kept.put, f"/kept/{name}", data)

    async def prune(self, keep: Collection[Target]) -> None:
        await self.images.prune({target.image for target in keep})
        await self._packages.prune(keep)
        await blocking(self._drop_others, keep, await self.images.booted())

    async def registry_settings(self, goal: Goal) -> Settings:
        return await self._in_one_pass(self._registry_settings, goal, await self.images.booted())

    async def stage(self, goal: Goal, auth: RegistryAuth) -> Changes:
        with os_errors_as_failures():
            for download in fetched.downloads(goal.spec):
                await run_sync(self._downloads.fetch, download, check_cancelled)
        booted, provisioning = await self.images.booted(), self._provisioning
        plan = await self._packages.stage(goal, lambda: provisioning.lay_out(goal, booted))
        accounts = await provisioning.accounts(booted)

        def preview() -> Changes:
            changes, found = provisioning.preview(goal, booted, accounts, plan)
            refuse([*problems.of_settings(goal, in_fips_mode=self.in_fips_mode()), *found])
            return changes

        changes = await self._in_one_pass(preview)
        if goal.target.image == booted:
            return changes
        settings = with_tag_mirrors_for_digests(await self.registry_settings(goal))
        await self.images.pull(goal.target, auth, settings)
        return changes | Changes(os=frozenset({"OS image"}))

    async def write(self, goal: Goal) -> None:
        await self._write_contents(goal)
        await self._set_next_boot(goal)

    async def fallback(self, goal: Goal) -> Fallback | None:
        if (booted := await self.images.booted()) != goal.target.image:
            return Fallback(_wrong_image(booted))
        wrong = await blocking(self._wrong_arguments)
        return Fallback(wrong) if wrong else None

    async def verify(self, goal: Goal) -> None:
        if (booted := await self.images.booted()) != goal.target.image:
            raise Failure(_wrong_image(booted))
        accounts = await self._provisioning.accounts(booted)
        of_packages = await self._packages.drift()
        await self._in_one_pass(self._verify, goal, booted, accounts, of_packages)

    async def inspect(self) -> Inspection:
        booted = await self.images.booted()
        opened = self._files.opened.get(self.originals_folder(booted))
        disk = opened or await blocking(self._files.disk, booted)
        accounts = await self._provisioning.accounts(booted)
        watched = {
            FORCE_FILE,
            *disk.watched(),
            *accounts.watched(),
            *await self._packages.watched(),
        }
        self._watch.cover(self.tree.root, watched)
        return await self._in_one_pass(self._inspect, disk, accounts, await self._packages.drift())

    async def addresses(self) -> tuple[str, ...]:
        return await blocking(addresses.of_this_machine)

    async def disturbed(self) -> None:
        await self._watch.wait()

    def describe(self, boot_id: str) -> HostFacts:
        release = self.tree.get("/etc/os-release") or self.tree.get("/usr/lib/os-release") or b""
        lines = (line.partition("=") for line in release.decode(errors="replace").splitlines())
        name = next((value for key, _, value in lines if key == "PRETTY_NAME"), "")
        with contextlib.suppress(ValueError):
            name = " ".join(shlex.split(name))
        return HostFacts(
            host=self.kind,
            boot_id=boot_id,
            architecture=ARCHITECTURE,
            os_image=name,
            kernel_version=os.uname().release,
            capabilities=capabilities.stated(self_contained=builds.running() is not None),
            agent_version=builds.version(),
        )

    async def _in_one_pass(self, work: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
        """Do work that visits many paths in a thread, and open each directory only once."""

        def held() -> _T:
            with self.tree.folders:
                return work(*arguments)

        return await blocking(held)

    async def _write_contents(
        self, goal: Goal, before_files: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        booted = await self.images.booted()

        async def write_files(strict: bool) -> None:
            if before_files:
                await before_files()
            paths = await self._in_one_pass(
                lambda: self._files.write(goal, booted, strict=strict, on_trial=self.is_on_trial())
            )
            await self.relabel(paths)

        await self._provisioning.write(goal, booted, write_files)

    async def _set_next_boot(self, goal: Goal) -> None:
        arguments = kernel_arguments(goal.spec.kernel_arguments)
        arguments_differ = await blocking(self._kernel.differ, arguments)
        with os_errors_as_failures():
            if goal.is_rollback:
                await self._kernel.end_trial(keep=False)
            # The image comes first, as a switch may start again from the running arguments.
            await self.images.switch(goal.target.image)
            if arguments_differ or goal.is_rollback:
                await self._kernel.set(arguments)

    def _wrong_arguments(self) -> str:
        if missing := self._kernel.missing():
            return f"the kernel was started without {', '.join(missing)}"
        lingering = self._kernel.lingering()
        return f"the kernel was still started with {', '.join(lingering)}" if lingering else ""

    def _claim_state(self) -> None:
        """Refuse the state of the other kind of host, which records files that this one lacks."""
        kind = (self.state.get("/host") or b"").decode(errors="replace")
        if kind not in get_args(_Kind):
            self.state.put("/host", self.kind.encode(), 0o600)
        elif kind != self.kind:
            raise Failure(f"{self.state.root} belongs to a {kind} host; give another --state")

    def _registry_settings(self, goal: Goal, booted: str) -> Settings:
        # This may come before any download, and a mirror's settings are needed at once.
        layout = self._files.lay_out(replace(goal, spec=fetched.without_fetched(goal.spec)), booted)
        return on_node(layout.read, layout.names)

    def _verify(
        self, goal: Goal, booted: str, accounts: ManagedAccounts, of_packages: list[Drift]
    ) -> None:
        refuse(self._files.lay_out(goal, booted).problems if goal.is_rollback else [])
        for drift in (*of_packages, *islice(self._drift(self._files.disk(booted), accounts), 1)):
            raise Failure(f"{drift.path} is not as it was written: {drift.difference}")
        if wrong := self._wrong_arguments():
            raise Failure(wrong)
        self._kernel.forget_removed()

    def _drift(self, disk: Disk, accounts: ManagedAccounts) -> Iterator[Drift]:
        if missing := self._kernel.missing():
            yield Drift(path="/proc/cmdline", difference=f"lacks {', '.join(missing)}")
        yield from accounts.drift()
        yield from disk.drift()

    def _inspect(
        self, disk: Disk, accounts: ManagedAccounts, of_packages: list[Drift]
    ) -> Inspection:
        forced = self.tree.look(resolve(FORCE_FILE, self.tree.look)) != ABSENT
        drift = (*of_packages, *islice(self._drift(disk, accounts), MAX_LISTED))
        return Inspection(drift[:MAX_LISTED], forced)

    def _drop_others(self, keep: Collection[Target], booted: str) -> None:
        blobs = {target.blob for target in keep}
        for name in self._kept.names("/kept"):
            blob = name.removesuffix(".secrets")
            if "." not in blob and blob not in blobs:
                self._kept.remove(f"/kept/{name}")
        with_downloads = (it for it in keep if capabilities.FETCHED_FILES in it.needs)
        specs = filter(None, map(self._files.kept_spec, with_downloads))
        self._downloads.drop_others([it for spec in specs for it in fetched.downloads(spec)])
        self.drop_originals({"", booted, *(target.image for target in keep)})


def _wrong_image(booted: str) -> str:
    return f"the host booted {booted or 'the image that it came with'} instead"
