"""Upgrading all of a host's packages, and finding out what an upgrade would do."""

import contextlib
import re
import time
from dataclasses import dataclass

import anyio

from trueup.agent.boot.kernels import Kernels
from trueup.agent.control import Goal
from trueup.agent.packages.managed import LayOut, ManagedPackages, Upgrades, require_whole
from trueup.agent.packages.manager import UpgradingManager
from trueup.agent.packages.workspace import FOLDER
from trueup.agent.rules.packages import newest
from trueup.core.domain.digests import of_values
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import REBOOT_NEEDED_FILE
from trueup_schemas.patching import PendingUpdates

REFRESH_SECONDS = 6 * 3600
"""How old the package lists from which a node counts its pending updates may get."""
MAX_NAMED = 20

_KERNEL = re.compile(r"linux-image-.*|(pve|proxmox)-kernel-.*|kernel(-rt|-64k|-uek)?(-core)?")
_IN_USE_UNTIL_REBOOT = re.compile(
    r"libc6|glibc|systemd|dbus(-broker|-daemon)?|linux-firmware|microcode_ctl|\w+-microcode"
)
_FLAG, _REFRESHED = anyio.Path(REBOOT_NEEDED_FILE), anyio.Path(FOLDER / "refreshed")


@dataclass
class Patching:
    packages: ManagedPackages
    manager: UpgradingManager
    kernels: Kernels | None
    """None in a container, which runs another host's kernel."""
    _counted: tuple[object, tuple[str, ...]] = None, ()

    async def stage(self, goal: Goal, lay_out: LayOut) -> bool:
        """Return whether there is anything to install, or a reboot to make."""
        packages, manager, installed = self.packages, self.manager, await self.manager.installed()
        key, staged = of_values(goal.target, sorted(installed.items())), await self._staged()
        await manager.require_idle()
        if staged.key != key or not await packages.has_files(staged.versions):
            held = [name for name, pin in (await packages.wanted(goal)).items() if pin]
            async with packages.downloading:
                await self._refresh(lay_out)
                found = await manager.resolve_upgrade(held)
            require_whole(installed, besides=found.install)
            staged = Upgrades(
                key=key,
                runs=goal.target.patches,
                versions=found.install,
                replaced={name: newest(installed, name) for name in found.install},
                obsolete=tuple(sorted(found.remove)),
            )
            await packages.save(upgrades=staged)
        return bool(staged.versions) or await self.needs_reboot()

    async def upgrade(self, *, on_trial: bool) -> bool:
        """Install what was staged, and return whether the host needs a reboot."""
        packages, manager, staged = self.packages, self.manager, await self._staged()
        await manager.wait_until_idle()
        installed = await manager.installed()
        # A package that someone else has changed since is left alone.
        versions = {
            name: version
            for name, version in staged.versions.items()
            if installed.get(name) == () or newest(installed, name) == staged.replaced[name]
            if version not in installed.get(name, ())
        }
        had_untried = bool(self.kernels and await self.kernels.has_untried())
        await self._hold_kernel(on_trial=on_trial, is_coming=any(map(_KERNEL.fullmatch, versions)))
        if any(map(_IN_USE_UNTIL_REBOOT.fullmatch, versions)):
            await _FLAG.touch()
        if plan := (await packages.record()).staged:
            await packages.save(staged=plan.leaving(staged.versions))
        try:
            if versions:
                await packages.install(versions, staged.obsolete)
        except Failure:
            # With no new kernel to hold back, the hold would only keep later ones from booting.
            if self.kernels and not (had_untried or await self.kernels.has_new_file()):
                await self.kernels.release()
            raise
        # Where a package was made obsolete, a new one may be its successor, which must stay.
        if (new := sorted(versions.keys() - installed.keys())) and not staged.obsolete:
            await manager.mark_dependencies(new)
        await self._hold_kernel(on_trial=on_trial, is_coming=False)
        await packages.save(upgrades=Upgrades())
        return await self.needs_reboot()

    async def needs_reboot(self) -> bool:
        return await _FLAG.exists() or bool(self.kernels and await self.kernels.has_untried())

    async def pending(self, lay_out: LayOut) -> PendingUpdates:
        packages, manager = self.packages, self.manager
        held = [name for name, pin in (await packages.record()).holdings.wanted.items() if pin]
        async with packages.downloading:
            refreshed = await _modified(_REFRESHED)
            if refreshed < max(time.time() - REFRESH_SECONDS, await _modified(manager.lists)):
                try:
                    await self._refresh(lay_out)
                except Failure:
                    if not refreshed:
                        raise
            key = await _modified(_REFRESHED), await packages.stamp(), held
            if key != self._counted[0]:
                self._counted = key, tuple(sorted(await manager.upgradable(held)))
        names, reboot = self._counted[1], await self.needs_reboot()
        return PendingUpdates(count=len(names), packages=names[:MAX_NAMED], reboot_needed=reboot)

    async def _staged(self) -> Upgrades:
        return (await self.packages.record()).upgrades

    async def _refresh(self, lay_out: LayOut) -> None:
        await self.manager.refresh(await lay_out())
        with contextlib.suppress(OSError):
            await _REFRESHED.touch()

    async def _hold_kernel(self, *, on_trial: bool, is_coming: bool) -> None:
        if self.kernels and not on_trial:
            await self.kernels.release()
        elif self.kernels and (is_coming or await self.kernels.has_untried()):
            await self.kernels.hold()


async def _modified(path: anyio.Path | str) -> float:
    try:
        return (await anyio.Path(path).stat()).st_mtime
    except OSError:
        return 0
