"""Keeps the running kernel as the default while a patch run installs and tries a newer one.

A kernel's package makes it the default at once, which would leave a trial nothing to fall back to.
If the trial fails, the hold stays, as the kernel that did not boot is still installed.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from trueup.agent.boot.loader import BootLoader
from trueup.agent.files.state import StateFiles
from trueup.agent.hosts.threads import blocking
from trueup_schemas.base import Struct

_RECORD = "/held-kernel.json"


class _Hold(Struct):
    trying: bool = False
    """Whether the present trial boots the newest kernel."""


@dataclass(frozen=True)
class Kernels:
    loader: BootLoader
    state: StateFiles
    root: Path = Path("/")

    async def hold(self) -> None:
        """Keep the running kernel as the default, and have the next trial boot the newest one."""
        if await self._load() is not None or not await self.loader.has_chosen_kernel():
            await self._save(_Hold(trying=True))
            await self.loader.hold_kernel(os.uname().release)

    async def release(self) -> None:
        if await self._load() is not None:
            await self.loader.release_kernel()
            await blocking(self.state.remove, _RECORD)

    async def is_trying(self) -> bool:
        return await self._load() == _Hold(trying=True)

    async def end_trial(self, *, keep: bool) -> None:
        if await self.is_trying():
            await (self.release() if keep else self._save(_Hold()))

    async def has_untried(self) -> bool:
        """Whether a kernel has been installed since the host booted, or is being held back."""
        return await self._load() is not None or await self.has_new_file()

    async def has_new_file(self) -> bool:
        return await blocking(self._has_new_file)

    def _has_new_file(self) -> bool:
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        files = (*self.root.glob("boot/vmlinu[xz]-*"), *self.root.glob("lib/modules/*/vmlinuz"))
        return any(file.lstat().st_ctime > booted for file in files)

    async def _load(self) -> _Hold | None:
        stored = await blocking(self.state.get, _RECORD)
        try:
            return None if stored is None else msgspec.json.decode(stored, type=_Hold)
        except msgspec.DecodeError:
            return _Hold()

    async def _save(self, hold: _Hold) -> None:
        await blocking(self.state.put, _RECORD, msgspec.json.encode(hold))
