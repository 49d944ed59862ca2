"""systemd-boot, with an entry file for each kernel.

A trial is a copy of the default entry, named in the firmware's one-shot variable. Boot counting is
not used: it has the new entry take the default's place, and systemd then blesses it by itself.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from anyio.to_thread import run_sync

from trueup.agent.boot import entries, new_kernels
from trueup.agent.boot.loader import Arguments, BootLoader, TrialEntry, flush, name_of, without
from trueup.agent.control import Unsupported
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.programs import run
from trueup.core.domain.failure import Failure

_VARIABLE = "/sys/firmware/efi/efivars/{}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
_TRIAL = f"{entries.TRIAL_ID}.conf"


class _Entry(msgspec.Struct, rename="camel"):
    id: str
    path: str = ""
    version: str = ""
    is_default: bool = False

    @property
    def is_file(self) -> bool:
        """An entry that was removed during this boot is still listed, with a variable's path."""
        return self.path.endswith(".conf")


def has_booted(tree: Tree) -> bool:
    return _variable(tree, "LoaderInfo").startswith("systemd-boot")


@dataclass(frozen=True)
class SystemdBoot(BootLoader):
    tree: Tree

    def files(self, added: Arguments) -> Mapping[str, bytes]:
        booted = _variable(self.tree, "LoaderEntrySelected")
        if added and not booted.endswith(".conf"):
            raise Unsupported(
                f"systemd-boot started {booted}, which is not an entry file; "
                "put the kernel arguments in the unified kernel image instead"
            )
        return {}

    async def read(self) -> Arguments:
        return entries.options(await self._text(await self._default()))

    async def own(self, added: Arguments) -> Arguments:
        # While a one-shot entry is set, bootctl shows that as the default.
        await self.end_trial(keep=False)
        return without(await self.read(), added)

    async def write(self, own: Arguments, added: Arguments) -> None:
        default = await self._default()
        ours = (*without(entries.options(await self._text(default)), own), *added)
        line = await run_sync(new_kernels.read, self.tree) or own
        await run_sync(new_kernels.write, self.tree, _rebased(line, own, ours, added))
        root = {word for word in own if name_of(word) == "root"}
        others = (entry for entry in await self._list() if entry.id not in (default.id, _TRIAL))
        # The default entry is last, as it is what tells a repeated call which arguments were ours.
        for entry in (*(other for other in others if other.is_file), default):
            text = await self._text(entry)
            # Another system on the same disk has another root.
            if root == _root(text):
                text = entries.with_options(text, _rebased(entries.options(text), own, ours, added))
                await run_sync(self.tree.put, entry.path, text.encode())
        await flush(self._folder(default))

    async def obstacle(self) -> str:
        try:
            await self._default()
        except Failure as error:
            return str(error)
        return ""

    async def try_once(self, entry: TrialEntry) -> None:
        await self.end_trial(keep=False)
        default = await self._default()
        await run_sync(new_kernels.set_default, self.tree, (*entry.own, *entry.known_good))
        default = (await self._kernels(default))[0] if entry.newest_kernel else default
        text = entries.trial_of(await self._text(default), (*entry.own, *entry.added))
        await run_sync(self.tree.put, str(Path(default.path).with_name(_TRIAL)), text.encode())
        await flush(self._folder(default))
        await run("bootctl", "set-oneshot", _TRIAL)

    async def has_chosen_kernel(self) -> bool:
        return bool(await run_sync(_variable, self.tree, "LoaderEntryDefault"))

    async def hold_kernel(self, version: str) -> None:
        kernels = await self._kernels(default := await self._default())
        running = next((entry for entry in kernels if entry.version == version), default)
        await run("bootctl", "set-default", running.id)

    async def release_kernel(self) -> None:
        await run("bootctl", "set-default", "")

    async def was_tried(self) -> bool:
        return await run_sync(_variable, self.tree, "LoaderEntryOneShot") != _TRIAL

    async def end_trial(self, *, keep: bool) -> None:
        if not await self.was_tried():
            await run("bootctl", "set-oneshot", "")
        for entry in await self._list():
            if entry.id == _TRIAL and entry.is_file:
                await run_sync(self.tree.remove, entry.path)
                await flush(self._folder(entry))

    async def _list(self) -> list[_Entry]:
        try:
            return msgspec.json.decode(
                await run("bootctl", "list", "--json=short"), type=list[_Entry]
            )
        except msgspec.DecodeError:
            raise Unsupported("`bootctl list` printed no list of entries") from None

    async def _default(self) -> _Entry:
        found = await self._list()
        default = next((entry for entry in found if entry.is_default), None)
        if default is None or not default.is_file:
            raise Unsupported(
                "systemd-boot's default entry is not an entry file, and trueup cannot change "
                "the arguments of a unified kernel image"
            )
        return default

    async def _kernels(self, default: _Entry) -> list[_Entry]:
        """The entries of this system, newest first. Another on the same disk has another root."""
        found = [entry for entry in await self._list() if entry.is_file and entry.id != _TRIAL]
        root = _root(await self._text(default))
        return [entry for entry in found if _root(await self._text(entry)) == root]

    async def _text(self, entry: _Entry) -> str:
        return (await run_sync(self.tree.read, entry.path)).decode()

    def _folder(self, entry: _Entry) -> Path:
        return (self.tree.root / entry.path[1:]).parent


def _root(entry: str) -> set[str]:
    return {word for word in entries.options(entry) if name_of(word) == "root"}


def _rebased(words: Arguments, own: Arguments, ours: Arguments, added: Arguments) -> Arguments:
    """End a line with `added`. Of the words in `ours`, it keeps only the host's own copies."""
    surplus = Counter(word for word in words if word in ours) - Counter(own)
    return (*without(words, tuple(surplus.elements())), *added)


def _variable(tree: Tree, name: str) -> str:
    """The first four bytes of an EFI variable are its attributes."""
    return (tree.get(_VARIABLE.format(name)) or b"")[4:].decode("utf-16-le", "replace").rstrip("\0")
