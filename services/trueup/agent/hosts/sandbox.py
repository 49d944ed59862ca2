"""A directory as a host, for rehearsal and tests. Nothing from a manifest is run."""

import uuid
from collections.abc import Collection
from pathlib import Path

from anyio.to_thread import run_sync

from trueup.agent.accounts.programs import SandboxTools
from trueup.agent.boot.loader import Arguments, BootLoader
from trueup.agent.control import Goal, OsImages
from trueup.agent.files import units
from trueup.agent.files.entries import ABSENT
from trueup.agent.files.layout import Layout
from trueup.agent.files.placement import NEW_DIRECTORY
from trueup.agent.files.state import StateFiles
from trueup.agent.files.tree import Tree
from trueup.agent.hosts import probes
from trueup.agent.hosts.local import LocalHost
from trueup.agent.hosts.threads import blocking
from trueup.agent.packages.recorder import Recorder
from trueup.core.domain.digests import of_values
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import REBOOT_NEEDED_FILE
from trueup.core.ignition.changes import kernel_arguments
from trueup.core.ignition.disruption import in_words
from trueup.core.runtime.logs import Log
from trueup_schemas.assignments import HealthCheck, HostFacts
from trueup_schemas.disruption import Action
from trueup_schemas.node_logs import LogPage
from trueup_schemas.patching import PendingUpdates

_BASE_FILES = {
    "/etc/passwd": ("root:x:0:0::/root:/bin/sh", "core:x:1000:1000::/home/core:/bin/sh"),
    "/etc/group": ("root:x:0:", "core:x:1000:"),
    "/etc/shadow": ("root:*:::::::", "core:*:::::::"),
    "/etc/ssh/sshd_config": ("AuthorizedKeysFile .ssh/authorized_keys.d/ignition",),
}
"""The few parts of CoreOS that manifests written for it take for granted."""

log = Log("agent")


class _NextBoot(BootLoader):
    def __init__(self, node: Tree) -> None:
        self._node = node

    async def read(self) -> Arguments:
        return kernel_arguments([(await run_sync(self._node.get, "/next-cmdline") or b"").decode()])

    async def write(self, own: Arguments, added: Arguments) -> None:
        await run_sync(self._node.put, "/next-cmdline", f"{' '.join(own + added)}\n".encode())


class Sandbox(LocalHost):
    """`directory` holds `root`, and beside it `boot-id`, `cmdline` and `actions.log`."""

    kind = "sandbox"

    def __init__(self, directory: Path, images: OsImages) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        # A config may make setuid files, which other users of this machine must not reach.
        directory.chmod(0o700)
        self._node = Tree(directory)
        root, loader = directory / "root", _NextBoot(self._node)
        packages = Recorder(Tree(root), self._record)
        super().__init__(root, directory / "agent", images, loader, SandboxTools, packages)
        if self._node.get("/boot-id") is None or not self.tree.root.exists():
            self.tree.root.mkdir(exist_ok=True)
            self._add_base_files()
            self._start()

    def originals_folder(self, image: str) -> str:
        # Nothing is carried from one image to the next, so each root has originals of its own.
        return f"/originals/{of_values(image)}"

    def drop_originals(self, keep: Collection[str]) -> None:
        state = StateFiles(self.state)
        for name in state.names("/originals") - set(map(of_values, keep)):
            state.erase(f"/originals/{name}")

    def command_line(self) -> str:
        return (self._node.get("/cmdline") or b"").decode()

    async def facts(self) -> HostFacts:
        boot_id = await blocking(self._node.read, "/boot-id")
        return await blocking(self.describe, boot_id.decode().strip())

    async def try_out(self, goal: Goal, deadline_seconds: int | None) -> None:
        """A sandbox's boot cannot fail, so it needs no way back."""
        await self.write(goal)

    async def end_trial(self, *, keep: bool) -> None:
        """`try_out` left nothing to end."""

    async def stage_upgrade(self, goal: Goal) -> bool:
        """A sandbox cannot tell what a real host would upgrade, so it rehearses every run."""
        return True

    async def upgrade(self, *, on_trial: bool) -> bool:
        await blocking(self._record, "upgrade packages")
        return await self.pending_updates() is not None

    async def pending_updates(self) -> PendingUpdates | None:
        flag = await blocking(self.tree.get, REBOOT_NEEDED_FILE)
        return None if flag is None else PendingUpdates(reboot_needed=True)

    async def act(self, action: Action) -> None:
        await blocking(self._record, in_words(action))

    async def lacks(self, unit: str) -> bool:
        """A sandbox has none of an OS's units, so it cannot tell which name is a mistake."""
        return False

    async def reboot(self) -> None:
        await self.images.boot()
        await blocking(self._reboot, self.originals_folder(await self.images.booted()))

    async def settle(self, units: Collection[str]) -> None:
        """No unit runs, so none can fail."""

    async def check(self, check: HealthCheck) -> None:
        if check.http:
            await probes.get(check.http)
        elif check.command:
            log.once("a sandbox runs no commands, so health checks by command are skipped")
        elif not await blocking(units.exists, Layout(self.tree), check.unit):
            raise Failure(f"{check.unit} is missing or masked")

    async def read_log(self, unit: str, lines: int, after: str) -> LogPage:
        """A sandbox's journal is its actions.log, and a cursor is a line's number."""
        text = (await blocking(self._node.get, "/actions.log") or b"").decode(errors="replace")
        numbered = [(n, line) for n, line in enumerate(text.splitlines(), 1) if unit in line]
        page = [it for it in numbered if it[0] > int(after)][:lines] if after else numbered[-lines:]
        cursor = str(page[-1][0]) if page else after or "0"
        return LogPage(lines=tuple(line for _, line in page), cursor=cursor)

    def _reboot(self, originals: str) -> None:
        if not StateFiles(self.state).names(originals):
            self._add_base_files()
        self._record("reboot")
        self.tree.remove(REBOOT_NEEDED_FILE)
        self._start()

    def _start(self) -> None:
        self._node.put("/cmdline", self._node.get("/next-cmdline") or b"\n")
        self._node.put("/boot-id", f"{uuid.uuid4()}\n".encode())

    def _add_base_files(self) -> None:
        for path, lines in _BASE_FILES.items():
            own = (self.tree.get(path) or b"").splitlines()
            names = {line.partition(b":")[0] for line in own}
            if more := [e for e in map(str.encode, lines) if e.partition(b":")[0] not in names]:
                mode = 0o600 if path == "/etc/shadow" else 0o644
                self.tree.put(path, b"\n".join([*own, *more, b""]), mode)
        if self.tree.look("/run") == ABSENT:
            self.tree.write("/run", NEW_DIRECTORY)

    def _record(self, line: str) -> None:
        with (self._node.root / "actions.log").open("a") as actions:
            print(line, file=actions)
