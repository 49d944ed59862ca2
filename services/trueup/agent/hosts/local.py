"""What the two hosts share: the agent's own files, managed files, kernel arguments and images."""

import contextlib
import os
import shlex
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import ClassVar, Literal, TypeVar, TypeVarTuple, get_args

import msgspec
from anyio import CapacityLimiter
from anyio.from_thread import check_cancelled
from anyio.lowlevel import RunVar
from anyio.to_thread import run_sync

from trueup.agent import builds
from trueup.agent.boot.arguments import KernelArguments
from trueup.agent.boot.loader import BootLoader
from trueup.agent.control import (
    UNMANAGED,
    Goal,
    Host,
    Inspection,
    OsImages,
    RegistryAuth,
    Unsupported,
)
from trueup.agent.files.disk import Disk
from trueup.agent.files.downloads import Downloads
from trueup.agent.files.entries import ABSENT, File, resolve
from trueup.agent.files.layout import Layout
from trueup.agent.files.originals import Originals
from trueup.agent.files.placement import KERNEL_ARGUMENTS, Setting, lay_out
from trueup.agent.files.state import StateFiles, is_json
from trueup.agent.files.tree import Tree
from trueup.agent.files.watch import Watch
from trueup.agent.hosts import addresses
from trueup.agent.images import read_only
from trueup.agent.images.source import ARCHITECTURE
from trueup.agent.rules import journal_file
from trueup.agent.rules.fallback import Fallback
from trueup.core.domain.digests import of_bytes
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import AGENT_UNIT, FORCE_FILE
from trueup.core.ignition import fetched
from trueup.core.ignition.changes import Changes, kernel_arguments
from trueup.core.ignition.registries.settings import Settings, on_node, with_tag_mirrors_for_digests
from trueup.core.versions import capabilities
from trueup_schemas.assignments import Drift, HostFacts
from trueup_schemas.ignition import EMPTY, Config, RenderedSpec
from trueup_schemas.names import FIRST_BOOT_FILE
from trueup_schemas.targets import Target

MAX_LISTED = 20
"""The most drifted paths or problems that are listed. A report is stored, so it must stay small."""
THREADS = 8
"""All the sandboxes of a process share these. More threads would only contend for the GIL."""

_Kind = Literal["systemd", "sandbox"]
_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")
_limiter = RunVar[CapacityLimiter]("disk threads")


class LocalHost(Host):
    kind: ClassVar[_Kind]
    setting: ClassVar[Setting] = Setting()

    def __init__(self, root: Path, state: Path, images: OsImages, loader: BootLoader):
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.tree, self.state, self.images = Tree(root), Tree(state), images
        self._claim_state()
        self._files = StateFiles(self.state)
        self._downloads = Downloads(self.state)
        self._setting = replace(self.setting, downloads=self._downloads)
        if (real := state.resolve()).is_relative_to(root):
            self._setting = replace(self._setting, state_directory=f"/{real.relative_to(root)}")
        self._kernel = KernelArguments(loader, self.state, self.command_line)
        self._disks: dict[str, Disk] = {}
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
        return await blocking(self._files.get, f"/kept/{name}", intact)

    async def save(self, name: str, data: bytes) -> None:
        await blocking(self._files.put, f"/kept/{name}", data)

    async def prune(self, keep: Collection[Target]) -> None:
        await self.images.prune({target.image for target in keep})
        await blocking(self._drop_others, keep, await self.images.booted())

    async def registry_settings(self, goal: Goal) -> Settings:
        return await self._in_one_pass(self._registry_settings, goal, await self.images.booted())

    async def stage(self, goal: Goal, auth: RegistryAuth) -> Changes:
        with os_errors_as_failures():
            for download in fetched.downloads(goal.spec):
                await run_sync(self._downloads.fetch, download, check_cancelled)
        booted = await self.images.booted()
        changes = await self._in_one_pass(self._preview, goal, booted)
        if goal.target.image == booted:
            return changes
        settings = with_tag_mirrors_for_digests(await self.registry_settings(goal))
        await self.images.pull(goal.target, auth, settings)
        return changes | Changes(os=frozenset({"OS image"}))

    async def write(self, goal: Goal) -> None:
        arguments_differ = await self._write_files(goal)
        with os_errors_as_failures():
            if goal.is_rollback:
                await self._kernel.end_trial(keep=False)
            # The image comes first, as a switch may start again from the running arguments.
            await self.images.switch(goal.target.image)
            if arguments_differ or goal.is_rollback:
                await self._kernel.set(kernel_arguments(goal.spec.kernel_arguments))

    async def fallback(self, goal: Goal) -> Fallback | None:
        if (booted := await self.images.booted()) != goal.target.image:
            return Fallback(_wrong_image(booted))
        wrong = await blocking(self._wrong_arguments)
        return Fallback(wrong) if wrong else None

    async def verify(self, goal: Goal) -> None:
        if (booted := await self.images.booted()) != goal.target.image:
            raise Failure(_wrong_image(booted))
        await self._in_one_pass(self._verify, goal, booted)

    async def inspect(self) -> Inspection:
        booted = await self.images.booted()
        disk = self._disks.get(self.originals_folder(booted)) or await blocking(self._disk, booted)
        self._watch.cover(self.tree.root, {FORCE_FILE, *disk.watched()})
        return await self._in_one_pass(self._inspect, disk)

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

    async def _write_files(self, goal: Goal) -> bool:
        """Return whether the kernel arguments are yet to be set."""
        paths, differ = await self._in_one_pass(self._write, goal, await self.images.booted())
        await self.relabel(paths)
        return differ

    def _wrong_arguments(self) -> str:
        if missing := self._kernel.missing():
            return f"the kernel was started without {', '.join(missing)}"
        lingering = self._kernel.lingering()
        return f"the kernel was still started with {', '.join(lingering)}" if lingering else ""

    def _claim_state(self) -> None:
        """A journal from the other kind of host would vouch for files that were never written."""
        kind = (self.state.get("/host") or b"").decode(errors="replace")
        if kind not in get_args(_Kind):
            self.state.put("/host", self.kind.encode(), 0o600)
        elif kind != self.kind:
            raise Failure(f"{self.state.root} belongs to a {kind} host; give another --state")

    def _disk(self, booted: str) -> Disk:
        folder = self.originals_folder(booted)
        if folder not in self._disks:
            ostree = self.tree.look("/run/ostree-booted") != ABSENT
            factory = Tree(self.tree.root / "usr") if ostree else None
            originals = Originals(self.tree, factory, self.state, folder)
            self._check_records(originals, folder)
            if not originals.stored:
                self._adopt_first_boot(originals)
            self._disks = {folder: Disk(self.tree, originals)}
        return self._disks[folder]

    def _check_records(self, originals: Originals, folder: str) -> None:
        """A missing record means that nothing was done, unless the journal says that it was."""
        try:
            stored = self._files.get(f"/kept/{journal_file.NAME}")
            current = journal_file.decode(stored or b"").current
        except Failure:
            return
        if current is None:
            return
        if not originals.stored and folder == self.originals_folder(current.image):
            raise originals.lost()
        if not self._kernel.is_recorded():
            spec = self._kept_spec(current)
            if spec is None or kernel_arguments(spec.kernel_arguments):
                raise self._kernel.lost()

    def _kept_spec(self, target: Target) -> RenderedSpec | None:
        copy = self._files.find(f"/kept/{target.blob}")
        return msgspec.json.decode(self.state.read(copy), type=RenderedSpec) if copy else None

    def _first_boot(self) -> Config:
        written = self.tree.get(FIRST_BOOT_FILE)
        if written is None:
            return EMPTY
        try:
            return msgspec.json.decode(written, type=RenderedSpec).config
        except msgspec.DecodeError:
            raise Failure(f"{FIRST_BOOT_FILE} is damaged; remove it") from None

    def _adopt_first_boot(self, originals: Originals) -> None:
        layout = lay_out(self._first_boot(), originals, self._setting)
        originals.adopt(layout.claims, layout.passwords)

    def _lay_out(self, goal: Goal, booted: str) -> Layout:
        files = self._kernel.loader.files(kernel_arguments(goal.spec.kernel_arguments))
        config = self._first_boot() if goal.target == UNMANAGED.target else goal.spec.config
        kept_image = bool(goal.target.built_from) and goal.target.image == booted
        setting = replace(self._setting, boot_files=files, kept_image=kept_image)
        return lay_out(config, self._disk(booted).originals, setting)

    def _registry_settings(self, goal: Goal, booted: str) -> Settings:
        # This may come before any download, and a mirror's settings are needed at once.
        layout = self._lay_out(replace(goal, spec=fetched.without_fetched(goal.spec)), booted)
        return on_node(layout.read, layout.names)

    def _preview(self, goal: Goal, booted: str) -> Changes:
        layout = self._lay_out(goal, booted)
        changes = self._disk(booted).preview(layout)
        # Another image has other users, units and files, so only its boot can show its problems.
        problems = layout.problems if goal.target.image == booted else self._read_only(goal, layout)
        _refuse([*self._unsupported_settings(goal), *problems])
        if self._kernel.differ(kernel_arguments(goal.spec.kernel_arguments)):
            changes |= Changes(os=frozenset({KERNEL_ARGUMENTS.name}))
        return changes

    def _read_only(self, goal: Goal, layout: Layout) -> list[str]:
        def before_node_values() -> RenderedSpec:
            return self._kept_spec(goal.target) or goal.spec

        built_from = before_node_values if goal.target.layered else None
        return list(read_only.problems(self.tree, layout, built_from))

    def _unsupported_settings(self, goal: Goal) -> Iterator[str]:
        spec, remedy = goal.spec, "needs an OS image that has it; give the pool a MachineOSConfig"
        if not goal.target.layered:
            yield from (f"the extension {name} {remedy}" for name in spec.extensions)
            if spec.kernel_type != "default":
                yield f"the kernel type {spec.kernel_type} {remedy}"
        if spec.packages and not goal.target.layered:
            yield "this agent cannot install packages; give the pool a MachineOSConfig"
        for unit in spec.config.systemd.units:
            if unit.name == AGENT_UNIT and (unit.mask or unit.enabled is False):
                yield f"unit {unit.name} must stay enabled, or no later config could reach the node"
        if spec.fips and not self.in_fips_mode():
            yield "FIPS mode is off on this host, and can be set only when it is installed"

    def _write(self, goal: Goal, booted: str) -> tuple[set[str], bool]:
        """Return the paths to label and, to save a thread call, whether kernel arguments differ."""
        # A reboot would remove it too, but an attempt that fails sooner would repeat for ever.
        self.tree.remove(FORCE_FILE)
        layout = self._lay_out(goal, booted)
        _refuse(layout.problems if goal.target.image == booted and not goal.is_rollback else [])
        disk = self._disk(booted)
        # Only a file that is put back from its copy brings its old label with it.
        originals = disk.originals.inventory.originals
        unlabelled = {path for path, entry in originals.items() if not isinstance(entry, File)}
        disk.write(layout, on_trial=self.is_on_trial())
        differ = self._kernel.differ(kernel_arguments(goal.spec.kernel_arguments))
        paths = sorted(layout.claims.keys() | layout.new_parents | unlabelled)
        present = (path for path in paths if self.tree.look(path) != ABSENT)
        return set(filter(self.tree.writable, present)), differ

    def _verify(self, goal: Goal, booted: str) -> None:
        _refuse(self._lay_out(goal, booted).problems if goal.is_rollback else [])
        for drift in self._drift(self._disk(booted)):
            raise Failure(f"{drift.path} is not as it was written: {drift.difference}")
        if wrong := self._wrong_arguments():
            raise Failure(wrong)
        self._kernel.forget_removed()

    def _drift(self, disk: Disk) -> Iterator[Drift]:
        if missing := self._kernel.missing():
            yield Drift(path="/proc/cmdline", difference=f"lacks {', '.join(missing)}")
        yield from disk.drift()

    def _inspect(self, disk: Disk) -> Inspection:
        forced = self.tree.look(resolve(FORCE_FILE, self.tree.look)) != ABSENT
        return Inspection(tuple(islice(self._drift(disk), MAX_LISTED)), forced)

    def _drop_others(self, keep: Collection[Target], booted: str) -> None:
        blobs = {target.blob for target in keep}
        for name in self._files.names("/kept"):
            blob = name.removesuffix(".secrets")
            if "." not in blob and blob not in blobs:
                self._files.remove(f"/kept/{name}")
        with_downloads = (it for it in keep if capabilities.FETCHED_FILES in it.needs)
        specs = filter(None, map(self._kept_spec, with_downloads))
        self._downloads.drop_others([it for spec in specs for it in fetched.downloads(spec)])
        self.drop_originals({"", booted, *(target.image for target in keep)})


async def blocking(work: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
    if (limiter := _limiter.get(None)) is None:
        _limiter.set(limiter := CapacityLimiter(THREADS))
    with os_errors_as_failures():
        return await run_sync(work, *arguments, limiter=limiter)


@contextlib.contextmanager
def os_errors_as_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"{error.filename or 'the disk'}: {error.strerror}") from None


def _wrong_image(booted: str) -> str:
    return f"the host booted {booted or 'the image that it came with'} instead"


def _refuse(problems: list[str]) -> None:
    if problems:
        raise Unsupported("; ".join(problems[:MAX_LISTED]))
