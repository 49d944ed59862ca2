"""Kernel arguments and trial boots on a host that boots from ostree.

Each deployment has its own arguments. Without a trial, a change is staged, and becomes the default
at shutdown. For a trial, a staged deployment is finished at once and put second in the menu, so
the running one stays the default, whatever happens, until the new one has been verified.
"""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from anyio.to_thread import run_sync

from trueup.agent.boot import grub_environment
from trueup.agent.boot.loader import (
    Arguments,
    BootLoader,
    NoBootLoader,
    TrialEntry,
    name_of,
    without,
)
from trueup.agent.boot.ostree_grub import OneTimeEntry
from trueup.agent.control import Unsupported
from trueup.agent.files.state import StateFiles
from trueup.agent.files.tree import Tree
from trueup.agent.images.sysroot import OSTREE, Deployments, Sysroot
from trueup.core.ignition.changes import kernel_arguments

_RECORD = "/deployment-arguments.json"
_Added = dict[str, Arguments]
"""What trueup has added to each command line. A power cut may leave the host on either one."""
_FAILURE = "/boot/ostree/finalize-failure.stamp"
_FAILED = "ostree-finalize-staged.service failed"


@dataclass(frozen=True)
class Ostree(BootLoader):
    sysroot: Sysroot
    state: Path

    def files(self, added: Arguments) -> Mapping[str, bytes]:
        for word in added:
            if name_of(word) == "ostree":
                raise Unsupported("ostree sets the kernel argument ostree itself; leave it out")
            unquoted = re.sub(r'"[^"$\\]*"', "", word)
            if re.search(r"^#|[$\\;&|<>{}']", unquoted) and OneTimeEntry.find(self.sysroot):
                raise Unsupported(
                    f"GRUB would run part of the kernel argument {name_of(word)} as a script, "
                    "since ostree does not escape it; leave out $ and \\, and put ;&|<>{}' in "
                    "double quotes"
                )
        return {}

    async def own(self, added: Arguments) -> Arguments:
        status, known = await self.sysroot.deployments(), await run_sync(self._load)
        running, coming = await self._lines(status)
        known = {line: known[line] for line in (running, coming) if line in known}
        await run_sync(self._save, {running: added} | known)
        return await self._own(status, ())

    async def write(self, own: Arguments, added: Arguments) -> None:
        status = await self.sysroot.deployments()
        coming = await run_sync(self.sysroot.next_boot, status)
        entry, arguments = await self.sysroot.entry(coming), (*await self._own(status, own), *added)
        await self._note(arguments, added)
        if arguments == entry.arguments:
            return
        if coming == status.booted == status.default and await run_sync(self.sysroot.is_trial_boot):
            # The kernel runs with these already, so no reboot follows that would finish a staging.
            if status.all[0].locked:
                await self.sysroot.admin("undeploy", "0")
            words = (f"--append={word}" for word in arguments)
            # Unlike its other commands, this one of ostree 2025.2 does not remount /boot itself.
            await self.sysroot.run_writable(*OSTREE, "admin", "instutil", "set-kargs", *words)
        else:
            await self.sysroot.deploy(coming, replace(entry, arguments=arguments))

    async def obstacle(self) -> str:
        if (grub := await run_sync(OneTimeEntry.find, self.sysroot)) is None:
            return "on an ostree host, a trial needs GRUB, with its menu in /boot"
        if not await run_sync(grub.is_read):
            return f"{grub.folder}/grub.cfg does not read custom.cfg"
        if "set-default" not in await self.sysroot.admin("--help"):
            return "a trial needs ostree 2023.6 or later"
        probe = "grub2-probe" if await run_sync(shutil.which, "grub2-probe") else "grub-probe"
        return await grub_environment.obstacle(Tree(self.sysroot.root), probe, grub.folder)

    async def try_once(self, entry: TrialEntry) -> None:
        grub = await run_sync(OneTimeEntry.find, self.sysroot)
        assert grub
        # An earlier entry names its deployment by a link that ostree is about to renumber.
        await grub.remove()
        status = await self.sysroot.deployments()
        own, tried = await self._own(status, entry.own), status.default
        if staged := status.staged:
            await self._note(arguments := (*own, *entry.known_good), entry.known_good)
            finished = replace(await self.sysroot.entry(staged), arguments=arguments)
            await self.sysroot.deploy(staged, finished, "--not-as-default")
            status = await self.sysroot.deployments()
            tried = status.all[status.booted.index + 1]
        made = tried.folder if staged else ""
        await grub.add(made, await self.sysroot.entry(tried), (*own, *entry.added))

    async def was_tried(self) -> bool:
        return (await run_sync(self._trial)).get("trial") == "started"

    async def trial_root(self) -> Path | None:
        folder = (await run_sync(self._trial)).get("deployment")
        return self.sysroot.root / folder[1:] if folder else None

    async def failure(self) -> str:
        # ostree-boot-complete.service moves the cause from this file to the journal.
        if cause := await run_sync(self.sysroot.text, _FAILURE):
            return f"{_FAILED}: {' '.join(cause.split())}"
        unit = ("--boot", "--unit=ostree-boot-complete.service", "--output=cat", "--quiet")
        journal = (await self.sysroot.run("journalctl", *unit)).decode(errors="replace")
        if found := re.search(f"{_FAILED} on previous boot: (.*)", journal):
            return f"{_FAILED}: {found[1]}"
        status = await self.sysroot.deployments()
        if status.booted != status.default and not await run_sync(self._trial):
            return "the boot loader did not start the default deployment"
        return ""

    async def end_trial(self, *, keep: bool) -> None:
        folder = (await run_sync(self._trial)).get("deployment")
        status = await self.sysroot.deployments()
        tried = next((each for each in status.all if each.folder == folder), status.default)
        is_new = tried != status.default
        if is_new and tried.booted and keep:
            await self.sysroot.admin("set-default", str(tried.index))
        elif is_new and tried.booted and not status.staged:
            # The rollback is written to this /etc, which the default deployment would never see.
            await self.sysroot.deploy(status.default, await self.sysroot.entry(status.default))
        if grub := await run_sync(OneTimeEntry.find, self.sysroot):
            await grub.remove()
        if is_new and not tried.booted:
            await self.sysroot.admin("undeploy", str(tried.index))

    def _trial(self) -> dict[str, str]:
        grub = OneTimeEntry.find(self.sysroot)
        return grub.state() if grub else {}

    async def _lines(self, status: Deployments) -> tuple[str, str]:
        """The command lines of the running deployment and of the next one."""
        coming = await run_sync(self.sysroot.next_boot, status)
        running, following = [await self.sysroot.entry(each) for each in (status.booted, coming)]
        return " ".join(running.arguments), " ".join(following.arguments)

    async def _own(self, status: Deployments, otherwise: Arguments) -> Arguments:
        """Read the host's own arguments afresh, as another image may have brought some with it."""
        known, (running, coming) = await run_sync(self._load), await self._lines(status)
        # A deployment that trueup did not give its arguments has copied the running one's.
        added = known.get(coming, known.get(running))
        return otherwise if added is None else without(kernel_arguments([coming]), added)

    async def _note(self, arguments: Arguments, added: Arguments) -> None:
        await run_sync(self._save, await run_sync(self._load) | {" ".join(arguments): added})

    def _load(self) -> _Added:
        try:
            stored = StateFiles(Tree(self.state)).get(_RECORD) or b"{}"
            return msgspec.json.decode(stored, type=_Added)
        except msgspec.DecodeError:
            # Outside a change, the agent's main record of its arguments says all that this does.
            return {}

    def _save(self, known: _Added) -> None:
        StateFiles(Tree(self.state)).put(_RECORD, msgspec.json.encode(known))


class Composefs(NoBootLoader):
    """bootc writes every boot entry anew on such a host, so no other program's edit would last."""

    def files(self, added: Arguments) -> Mapping[str, bytes]:
        if added:
            raise Unsupported(
                "kernel arguments cannot be set on a host that boots with bootc's composefs "
                "backend; put them in the image's /usr/lib/bootc/kargs.d"
            )
        return {}
