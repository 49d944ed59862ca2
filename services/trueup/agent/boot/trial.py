"""One trial boot on a systemd host, from the saving of the old files to the end of the guard.

The guard is in force from before the first file is written until after the last is verified or
written back. A crash at any point between therefore leads to the old files and the default entry.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from trueup.agent.boot.arguments import KernelArguments
from trueup.agent.boot.guard import Guard
from trueup.agent.boot.loader import PANIC_SECONDS, TRIAL_ARGUMENTS, TRIAL_MARK, without
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.programs import run
from trueup.agent.rules.fallback import Entry, Fallback, default_deadline, judge

_WATCHDOG = Path("/sys/class/watchdog/watchdog0")
_PANIC = anyio.Path("/proc/sys/kernel/panic")


@dataclass(frozen=True)
class Trial:
    guard: Guard
    kernel: KernelArguments

    async def obstacle(self) -> str:
        """Why only files can be tried on this host, or "" if the whole boot can."""
        if await run_sync(self.kernel.running) is None:
            return "the host is a container, so it has no boot loader"
        return await self.kernel.loader.obstacle()

    async def begin(self, paths: Collection[str], boot: str, deadline_seconds: int | None) -> None:
        """Put the guard in force for the paths that are about to be written."""
        seconds = deadline_seconds or default_deadline(await _last_boot_seconds())
        watchdog = await run_sync(self._has_spare_watchdog)
        await run_sync(partial(self.guard.install, paths, boot, seconds, watchdog=watchdog))

    async def fallback(self, boot: str, *, as_written: bool) -> Fallback | None:
        """`as_written` is whether this boot has the change's image and kernel arguments."""
        if (notes := await run_sync(self.guard.notes)) is None:
            return None
        await run_sync(self.guard.note_agent, boot)
        has_entry = await run_sync(self.kernel.on_trial) is not None
        entry = await self._entry() if has_entry else Entry.RUNNING
        if entry is Entry.SKIPPED and as_written:
            # The default entry differs only in TRIAL_ARGUMENTS, so it has served as the trial's.
            entry, has_entry = Entry.RUNNING, False
        if entry is Entry.LEFT and (root := await self.kernel.loader.trial_root()):
            there = await run_sync(replace(self.guard, tree=Tree(root)).notes)
            notes = replace(notes, gave_up=there.gave_up) if there and there.gave_up else notes
        return judge(notes, entry, boot, has_entry=has_entry)

    async def end(self, *, keep: bool) -> None:
        await self.kernel.end_trial(keep=keep)
        if not await run_sync(self.guard.is_installed):
            return
        await run_sync(self.guard.remove)
        # The reload also makes systemd let go of the watchdog.
        await run("systemctl", "daemon-reload")
        await run("systemctl", "stop", "trueup-trial*")
        await self._restore_panic_timeout()

    async def _entry(self) -> Entry:
        if TRIAL_MARK in await run_sync(self._command_line):
            return Entry.RUNNING
        return Entry.LEFT if await self.kernel.loader.was_tried() else Entry.SKIPPED

    async def _restore_panic_timeout(self) -> None:
        """Undo the trial's `panic=`, which would otherwise be in force until the next boot."""
        words = await run_sync(self._command_line)
        if TRIAL_MARK in words and int(await _PANIC.read_text()) == PANIC_SECONDS:
            own = (re.fullmatch(r"panic=(-?\d+)", word) for word in without(words, TRIAL_ARGUMENTS))
            await _PANIC.write_text(["0", *(match[1] for match in own if match)][-1])

    def _command_line(self) -> tuple[str, ...]:
        return tuple((self.kernel.running() or "").split())

    def _has_spare_watchdog(self) -> bool:
        """Whether the host has a watchdog that is not in use, and that can be stopped again."""
        if self.kernel.running() is None or not (_WATCHDOG / "state").exists():
            return False
        found = [(_WATCHDOG / name).read_text().strip() for name in ("state", "nowayout")]
        return found == ["inactive", "0"]


def mounted_early(path: str) -> bool:
    """Whether a path is on the root file system or in /etc, which are there when systemd starts."""
    lines = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    points = (_unescape(line.split()[4]) for line in lines)
    return not any(f"{path}/".startswith(f"{at}/") for at in points if at not in ("/", "/etc"))


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


async def _last_boot_seconds() -> float:
    names = "UserspaceTimestampMonotonic,FinishTimestampMonotonic"
    shown = await run("systemctl", "show", f"--property={names}")
    times = dict(line.partition("=")[::2] for line in shown.splitlines())
    began, finished = (int(times[name]) for name in names.split(","))
    # A boot that has not finished yet has no finishing time.
    return max(finished - began, 0) / 1e6
