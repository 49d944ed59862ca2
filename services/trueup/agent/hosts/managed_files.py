"""A goal's files on one host: laying them out, checking and writing them. Every call blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import msgspec
from msgspec import structs

from trueup.agent.boot.arguments import KernelArguments
from trueup.agent.control import UNMANAGED, Goal
from trueup.agent.files import units
from trueup.agent.files.disk import Disk
from trueup.agent.files.entries import ABSENT, File
from trueup.agent.files.layout import Layout
from trueup.agent.files.originals import Originals
from trueup.agent.files.placement import KERNEL_ARGUMENTS, Setting, lay_out
from trueup.agent.files.state import StateFiles
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.problems import refuse
from trueup.agent.images import read_only
from trueup.agent.rules import journal_file
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import FORCE_FILE
from trueup.core.ignition.changes import Changes, kernel_arguments
from trueup.core.versions.capabilities import ACCOUNTS
from trueup_schemas.ignition import EMPTY, Config, RenderedSpec
from trueup_schemas.names import FIRST_BOOT_FILE
from trueup_schemas.targets import Target


@dataclass
class ManagedFiles:
    tree: Tree
    state: StateFiles
    setting: Setting
    kernel: KernelArguments
    originals_folder: Callable[[str], str]
    opened: dict[str, Disk] = field(default_factory=dict)
    """The disk of the running image, by the folder of its originals."""

    def disk(self, booted: str) -> Disk:
        folder = self.originals_folder(booted)
        if folder not in self.opened:
            ostree = self.tree.look("/run/ostree-booted") != ABSENT
            factory = Tree(self.tree.root / "usr") if ostree else None
            originals = Originals(self.tree, factory, self.state.tree, folder)
            self._check_records(originals, folder)
            if not originals.stored:
                layout = lay_out(self._first_boot(), originals, self.setting)
                originals.adopt(layout.claims, layout.passwords)
            self.opened = {folder: Disk(self.tree, originals)}
        return self.opened[folder]

    def kept_spec(self, target: Target) -> RenderedSpec | None:
        copy = self.state.find(f"/kept/{target.blob}")
        return msgspec.json.decode(self.state.tree.read(copy), type=RenderedSpec) if copy else None

    def lay_out(self, goal: Goal, booted: str, setting: Setting | None = None) -> Layout:
        setting = setting or self.setting
        setting = replace(
            setting,
            boot_files=self.kernel.loader.files(kernel_arguments(goal.spec.kernel_arguments)),
            kept_image=bool(goal.target.built_from) and goal.target.image == booted,
            # A sandbox installs no package, so it never gets the users that one would add.
            any_owner=setting.any_owner or bool(goal.spec.packages and not setting.has_units),
        )
        config = self._first_boot() if goal.target == UNMANAGED.target else _config(goal)
        return lay_out(config, self.disk(booted).originals, setting)

    def preview(self, goal: Goal, booted: str, setting: Setting) -> tuple[Changes, list[str]]:
        """What `write` would change, and what it could not do."""
        layout = self.lay_out(goal, booted, setting)
        changes = self.disk(booted).preview(layout)
        if self.setting.has_units and not setting.has_units:
            enabled = (unit.name for unit in goal.spec.config.systemd.units if unit.enabled)
            awaited = frozenset(name for name in enabled if not units.exists(layout, name))
            changes |= Changes(units=awaited)
        if self.kernel.differ(kernel_arguments(goal.spec.kernel_arguments)):
            changes |= Changes(os=frozenset({KERNEL_ARGUMENTS.name}))
        # Another image has other users, units and files, so only its boot can show its problems.
        same_image = goal.target.image == booted
        return changes, layout.problems if same_image else list(self._read_only(goal, layout))

    def write(self, goal: Goal, booted: str, *, strict: bool, on_trial: bool) -> set[str]:
        """Return the paths to label. Unless `strict`, what cannot be written is left out."""
        # A reboot would remove this file too, but an attempt that fails sooner would repeat.
        self.tree.remove(FORCE_FILE)
        layout, disk = self.lay_out(goal, booted), self.disk(booted)
        refuse(layout.problems if strict else [])
        # Only a file that is put back from its copy brings its old label with it.
        originals = disk.originals.inventory.originals
        unlabelled = {path for path, entry in originals.items() if not isinstance(entry, File)}
        disk.write(layout, on_trial=on_trial)
        paths = sorted(layout.claims.keys() | layout.new_parents | unlabelled)
        present = (path for path in paths if self.tree.look(path) != ABSENT)
        return set(filter(self.tree.writable, present))

    def _check_records(self, originals: Originals, folder: str) -> None:
        """Fail if the journal shows an update, but its record of files or arguments is missing."""
        try:
            stored = self.state.get(f"/kept/{journal_file.NAME}")
            current = journal_file.decode(stored or b"").current
        except Failure:
            return
        if current is None:
            return
        if not originals.stored and folder == self.originals_folder(current.image):
            raise originals.lost()
        if not self.kernel.is_recorded():
            spec = self.kept_spec(current)
            if spec is None or kernel_arguments(spec.kernel_arguments):
                raise self.kernel.lost()

    def _first_boot(self) -> Config:
        written = self.tree.get(FIRST_BOOT_FILE)
        if written is None:
            return EMPTY
        try:
            return msgspec.json.decode(written, type=RenderedSpec).config
        except msgspec.DecodeError:
            raise Failure(f"{FIRST_BOOT_FILE} is damaged; remove it") from None

    def _read_only(self, goal: Goal, layout: Layout) -> Iterator[str]:
        def before_node_values() -> RenderedSpec:
            return self.kept_spec(goal.target) or goal.spec

        built_from = before_node_values if goal.target.layered else None
        return read_only.problems(self.tree, layout, built_from)


def _config(goal: Goal) -> Config:
    """The goal's config without the users who must not exist, so that they get no keys."""
    config = goal.spec.config
    if ACCOUNTS not in goal.target.needs:
        return config
    users = tuple(user for user in config.passwd.users if user.should_exist is not False)
    return structs.replace(config, passwd=structs.replace(config.passwd, users=users))
