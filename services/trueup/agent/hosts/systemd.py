"""The host for a real machine, which it drives through systemd."""

import contextlib
import grp
import os
import pwd
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import anyio
import msgspec
from anyio.to_thread import run_sync

from trueup.agent.accounts.programs import ShadowUtils
from trueup.agent.boot import guard_units
from trueup.agent.boot.detect import detect
from trueup.agent.boot.guard import Guard
from trueup.agent.boot.kernels import Kernels
from trueup.agent.boot.trial import Trial, mounted_early
from trueup.agent.control import Goal, OsImages, Unsupported
from trueup.agent.files.layout import Layout
from trueup.agent.files.placement import Setting
from trueup.agent.files.tree import Tree
from trueup.agent.hosts import journalctl, probes, systemctl
from trueup.agent.hosts.local import LocalHost
from trueup.agent.hosts.programs import run
from trueup.agent.hosts.threads import blocking, os_errors_as_failures
from trueup.agent.packages import detect as package_managers
from trueup.agent.packages.patching import Patching
from trueup.agent.rules.fallback import Fallback
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import AGENT_UNIT
from trueup.core.ignition.changes import kernel_arguments
from trueup.core.runtime import tracing
from trueup_schemas.assignments import HealthCheck, HostFacts
from trueup_schemas.disruption import Action
from trueup_schemas.node_logs import LogPage
from trueup_schemas.patching import PendingUpdates

REBOOT_ERROR_SECONDS = 30
SHUTDOWN_SECONDS = 1800
"""This is how long systemd itself allows for a reboot."""

_ROOT = Path("/")
_OWN_RESTART = "/restarting"


def _name_service(table: str, name: str) -> list[str] | None:
    try:
        if table == "initgroups":
            return list(_group_names(name))
        return list(map(str, pwd.getpwnam(name) if table == "passwd" else grp.getgrnam(name)))
    except KeyError:
        return None


def _group_names(user: str) -> Iterator[str]:
    for gid in os.getgrouplist(user, pwd.getpwnam(user).pw_gid):
        # A directory may list a GID that has no name. sshd skips it, and goes by the others.
        with contextlib.suppress(KeyError):
            yield grp.getgrgid(gid).gr_name


class Systemd(LocalHost):
    kind = "systemd"
    setting = Setting(name_service=_name_service, has_units=True)

    def __init__(self, state: Path, images: OsImages) -> None:
        if not Path("/run/systemd/system").is_dir():
            raise Failure("this host does not run systemd; to rehearse, use --host sandbox")
        if os.geteuid() != 0:
            raise Failure("the systemd host changes this machine, so it must run as root")
        loader, manager = detect(_ROOT, state / "agent"), package_managers.detect()
        super().__init__(_ROOT, state / "agent", images, loader, ShadowUtils, manager)
        self._trial = Trial(Guard(Tree(_ROOT), mounted_early), self._kernel)
        self._kernels = Kernels(loader, self._kept)
        own_kernels = None if self.command_line() is None else self._kernels
        self._patching = Patching(self._packages, manager, own_kernels) if manager else None

    def command_line(self) -> str | None:
        contained = Path("/run/systemd/container").exists()
        return None if contained else Path("/proc/cmdline").read_text()

    def in_fips_mode(self) -> bool:
        return self.tree.get("/proc/sys/crypto/fips_enabled") == b"1\n"

    async def relabel(self, paths: Collection[str]) -> None:
        if paths and await anyio.Path("/sys/fs/selinux/enforce").exists():
            await run(
                "restorecon", "-i", "-0", "-f", "-", feed=os.fsencode("\0".join([*paths, ""]))
            )

    async def facts(self) -> HostFacts:
        facts, limit = await blocking(self.describe, await _boot_id()), await self._trial.obstacle()
        return msgspec.structs.replace(facts, boot_fallback_limit=limit)

    def is_on_trial(self) -> bool:
        return self._trial.guard.is_installed()

    async def try_out(self, goal: Goal, deadline_seconds: int | None) -> None:
        booted = await self.images.booted()

        async def guard() -> None:
            paths = await self._in_one_pass(
                lambda: self._files.disk(booted).to_change(self._files.lay_out(goal, booted))
            )
            await self._trial.begin(paths, await _boot_id(), deadline_seconds)
            await self.relabel(guard_units.PATHS)

        with os_errors_as_failures():
            await self._write_contents(goal, guard)
            if await self._trial.obstacle():
                await self._set_next_boot(goal)
                return
            await self.images.switch(goal.target.image)
            arguments = kernel_arguments(goal.spec.kernel_arguments)
            await self._kernel.try_once(arguments, newest_kernel=await self._kernels.is_trying())

    async def fallback(self, goal: Goal) -> Fallback | None:
        booted, astray = await self.images.booted(), await super().fallback(goal)
        with os_errors_as_failures():
            as_written = astray is None and not await self._kernels.is_trying()
            fallback = await self._trial.fallback(await _boot_id(), as_written=as_written)
            if fallback:
                await blocking(lambda: self._files.disk(booted).expect_changes())
            if (fallback := fallback or astray) and (cause := await self._kernel.loader.failure()):
                return replace(fallback, cause=cause, certain=True)
        return fallback

    async def end_trial(self, *, keep: bool) -> None:
        booted = await self.images.booted()
        with os_errors_as_failures():
            await self._kernels.end_trial(keep=keep)
            await self._trial.end(keep=keep)
        await blocking(lambda: self._files.disk(booted).drop_spare_originals())

    async def stage_upgrade(self, goal: Goal) -> bool:
        if self._patching is None:
            raise Unsupported(f"the host cannot be patched, as {package_managers.NO_MANAGER}")
        with os_errors_as_failures():
            return await self._patching.stage(goal, lambda: self._provisioning.lay_out(goal, ""))

    async def upgrade(self, *, on_trial: bool) -> bool:
        assert self._patching
        with os_errors_as_failures():
            on_trial = on_trial and not await self._trial.obstacle()
            async with self._provisioning.changing_packages(""):
                return await self._patching.upgrade(on_trial=on_trial)

    async def pending_updates(self) -> PendingUpdates | None:
        async def as_it_is() -> Layout:
            return Layout(Tree(_ROOT))

        with os_errors_as_failures():
            return await self._patching.pending(as_it_is) if self._patching else None

    async def act(self, action: Action) -> None:
        service = action.reload or action.restart
        if service is None:
            await run("systemctl", "daemon-reload")
            return
        unit = await systemctl.show(service.service_name)
        if not unit.present:
            # The unit is masked, removed or from the default policy. `work.py` catches typos.
            if unit.facts["ActiveState"] != "inactive":
                await systemctl.stop(unit)
        elif action.restart and unit.name == AGENT_UNIT:
            await self._restart_self()
        elif action.restart or unit.active:
            await systemctl.command(action.type.lower(), unit)

    async def lacks(self, unit: str) -> bool:
        return (await systemctl.show(unit)).facts["LoadState"] == "not-found"

    async def reboot(self) -> None:
        await run_sync(tracing.flush)
        try:
            await run("systemctl", "reboot")
        except Failure:
            # A quick shutdown can end systemctl before it has answered, and will end the agent too.
            await anyio.sleep(REBOOT_ERROR_SECONDS)
            raise
        await anyio.sleep(SHUTDOWN_SECONDS)
        raise Failure(f"the host had not rebooted after {SHUTDOWN_SECONDS} s")

    async def settle(self, units: Collection[str]) -> None:
        await systemctl.settle(units)

    async def check(self, check: HealthCheck) -> None:
        if check.http:
            await probes.get(check.http)
        elif check.command:
            await probes.command(check.command)
        elif not (unit := await systemctl.show(check.unit)).active:
            raise Failure(f"{unit.name} is {unit.facts['ActiveState']}")

    async def read_log(self, unit: str, lines: int, after: str) -> LogPage:
        return await journalctl.read(unit, lines, after)

    async def _restart_self(self) -> None:
        """The step is repeated after the restart, so a marker file keeps this from looping."""
        if await blocking(self.state.get, _OWN_RESTART) is None:
            await blocking(self.state.put, _OWN_RESTART, b"")
            await run("systemctl", "restart", "--no-block", AGENT_UNIT)
            await anyio.sleep(systemctl.START_SECONDS)
        await blocking(self.state.remove, _OWN_RESTART)


async def _boot_id() -> str:
    return (await anyio.Path("/proc/sys/kernel/random/boot_id").read_text()).strip()
