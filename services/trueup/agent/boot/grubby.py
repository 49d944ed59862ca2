"""GRUB on Fedora and its relatives, where grubby edits one entry file for each kernel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import anyio
from anyio.to_thread import run_sync

from trueup.agent.boot import entries, grub_environment, new_kernels
from trueup.agent.boot.loader import Arguments, BootLoader, TrialEntry, flush, name_of
from trueup.agent.control import Unsupported
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.programs import run
from trueup.core.domain.failure import Failure
from trueup.core.ignition.changes import kernel_arguments

_ENTRY = "/boot/loader/entries/{}.conf"
_PLAIN = re.compile(r"[\w.-]+(=[\w.,:/=@+!%-]*)?", re.ASCII)
"""grubby splits arguments with the shell and pastes them into sed scripts."""


@dataclass(frozen=True)
class Grubby(BootLoader):
    tree: Tree

    def files(self, added: Arguments) -> Mapping[str, bytes]:
        for word in added:
            # It would replace the host's own root=, which `read` does not show, for good.
            if name_of(word) == "root" or not _PLAIN.fullmatch(word):
                raise Unsupported(
                    f"grubby could not add and remove the kernel argument {name_of(word)} safely; "
                    "leave it out, or write it with only letters, digits and _-.,:/=@+!%"
                )
        return {}

    async def read(self) -> Arguments:
        return kernel_arguments([(await _entry("DEFAULT")).get("args", "")])

    async def write(self, own: Arguments, added: Arguments) -> None:
        # grubby takes a name away wherever it is, and adds at the end. So each name is given with
        # all its values, and to keep their order, all of ours are given if any changes.
        now, arguments = await self.read(), (*own, *added)
        keys = {name_of(word) for word in (*now, *arguments)}
        changed = {key for key in keys if _named(now, key) != _named(own, key)}
        changed.update(map(name_of, added))
        if changed and now != arguments:
            given = [word for word in arguments if name_of(word) in changed]
            # Not every version of grubby does this too.
            if line := await run_sync(new_kernels.read, self.tree):
                others = (word for word in line if name_of(word) not in changed)
                await run_sync(new_kernels.write, self.tree, (*others, *given))
            await run(
                "grubby",
                "--update-kernel=ALL",
                f"--remove-args={' '.join(sorted(changed))}",
                f"--args={' '.join(given)}",
            )
        await flush(self.tree.root / "boot")

    async def obstacle(self) -> str:
        try:
            default = (await _entry("DEFAULT")).get("id")
            saved = (await _environment()).get("saved_entry")
        except Failure as error:
            return str(error)
        if not await run_sync(self.tree.get, _ENTRY.format(default)):
            return "GRUB does not take its entries from /boot/loader/entries"
        if saved != default:
            # A default that goes by position could become the trial's entry.
            return "GRUB's default entry is not saved by name; run `grubby --set-default`"
        return await grub_environment.obstacle(self.tree, "grub2-probe", "/boot/grub2")

    async def try_once(self, entry: TrialEntry) -> None:
        default = await _entry("0" if entry.newest_kernel else "DEFAULT")
        text = (await run_sync(self.tree.read, _ENTRY.format(default["id"]))).decode()
        root = (f"root={default['root']}",) if default.get("root") else ()
        await run_sync(new_kernels.set_default, self.tree, (*root, *entry.own, *entry.known_good))
        trial = entries.trial_of(text, (*root, *entry.own, *entry.added))
        await run_sync(self.tree.put, _ENTRY.format(entries.TRIAL_ID), trial.encode())
        await run("grub2-editenv", "-", "set", f"next_entry={entries.TRIAL_ID}")
        await flush(self.tree.root / "boot")

    async def hold_kernel(self, version: str) -> None:
        if await anyio.Path(self.tree.root, kernel := f"boot/vmlinuz-{version}").exists():
            await run("grubby", f"--set-default=/{kernel}")
            await flush(self.tree.root / "boot")

    async def release_kernel(self) -> None:
        await run("grubby", "--set-default-index=0")
        await flush(self.tree.root / "boot")

    async def was_tried(self) -> bool:
        return (await _environment()).get("next_entry") != entries.TRIAL_ID

    async def end_trial(self, *, keep: bool) -> None:
        if not await self.was_tried():
            await run("grub2-editenv", "-", "unset", "next_entry")
        await run_sync(self.tree.remove, _ENTRY.format(entries.TRIAL_ID))
        await flush(self.tree.root / "boot")


async def _entry(which: str) -> dict[str, str]:
    """The fields of an entry, given as DEFAULT or as an index. The newest kernel's is 0."""
    return dict(re.findall(r'(?m)^(\w+)="(.*)"$', await run("grubby", f"--info={which}")))


async def _environment() -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", await run("grub2-editenv", "-", "list")))


def _named(arguments: Arguments, key: str) -> list[str]:
    return [word for word in arguments if name_of(word) == key]
