"""The host for a real machine, which it drives through systemd."""

import grp
import os
import pwd
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
import msgspec
from anyio.to_thread import run_sync

from trueup.agent.boot import guard_units
from trueup.agent.boot.detect import detect
from trueup.agent.boot.guard import Guard
from trueup.agent.boot.trial import Trial, mounted_early
from trueup.agent.control import Goal, OsImages
from trueup.agent.files.placement import Setting
from trueup.agent.files.tree import Tree
from trueup.agent.hosts import journalctl, probes
from trueup.agent.hosts.local import LocalHost, blocking, os_errors_as_failures
from trueup.agent.hosts.programs import run
from trueup.agent.rules.fallback import Fallback
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import AGENT_UNIT
from trueup.core.ignition.changes import kernel_arguments
from trueup.core.runtime import tracing
from trueup_schemas.assignments import HealthCheck, HostFacts
from trueup_schemas.disruption import Action
from trueup_schemas.node_logs import LogPage

STEADY_SECONDS = 2
"""systemd counts a simple service as started once it is forked, so it must also stay up."""
START_SECONDS = 600
POLL_SECONDS = 0.25
REBOOT_ERROR_SECONDS = 30
SHUTDOWN_SECONDS = 1800
"""This is how long systemd itself allows for a reboot."""

_ROOT = Path("/")
_PROPERTIES = "LoadState,ActiveState,SubState,Result,ExecMainStatus,Job,NRestarts"
_OWN_RESTART = "/restarting"


@dataclass(frozen=True)
class _Unit:
    name: str
    facts: dict[str, str]

    @property
    def present(self) -> bool:
        return self.facts["LoadState"] not in ("not-found", "masked")

    @property
    def active(self) -> bool:
        return self.facts["ActiveState"] in ("active", "reloading")

    @property
    def busy(self) -> bool:
        moving = self.facts["ActiveState"] in ("activating", "deactivating", "reloading")
        return self.present and (moving or bool(self.facts.get("Job")))

    def error(self) -> str:
        facts, hint = self.facts, f"see `journalctl -u {self.name}` on the node"
        if facts["LoadState"] in ("bad-setting", "error"):
            return f"{self.name} has a setting that systemd refuses; {hint}"
        crashed = facts["SubState"].startswith("auto-restart") and facts["Result"] != "success"
        if self.present and (crashed or facts["ActiveState"] == "failed"):
            status = facts.get("ExecMainStatus", "0")
            how = facts.get("Result", "") + (f", status {status}" if status != "0" else "")
            return f"{self.name} failed ({how}); {hint}"
        return ""


def _name_service(table: str, name: str) -> list[str] | None:
    try:
        if table == "initgroups":
            gids = os.getgrouplist(name, pwd.getpwnam(name).pw_gid)
            return [grp.getgrgid(gid).gr_name for gid in gids]
        return list(map(str, pwd.getpwnam(name) if table == "passwd" else grp.getgrnam(name)))
    except KeyError:
        return None


class Systemd(LocalHost):
    kind = "systemd"
    setting = Setting(name_service=_name_service, has_units=True)

    def __init__(self, state: Path, images: OsImages) -> None:
        if not Path("/run/systemd/system").is_dir():
            raise Failure("this host does not run systemd; to rehearse, use --host sandbox")
        if os.geteuid() != 0:
            raise Failure("the systemd host changes this machine, so it must run as root")
        super().__init__(_ROOT, state / "agent", images, detect(_ROOT, state / "agent"))
        self._trial = Trial(Guard(Tree(_ROOT), mounted_early), self._kernel)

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
        paths = await self._in_one_pass(
            lambda: self._disk(booted).to_change(self._lay_out(goal, booted))
        )
        with os_errors_as_failures():
            await self._trial.begin(paths, await _boot_id(), deadline_seconds)
            await self.relabel(guard_units.PATHS)
            if await self._trial.obstacle():
                await self.write(goal)
                return
            await self._write_files(goal)
            await self.images.switch(goal.target.image)
            await self._kernel.try_once(kernel_arguments(goal.spec.kernel_arguments))

    async def fallback(self, goal: Goal) -> Fallback | None:
        booted, astray = await self.images.booted(), await super().fallback(goal)
        with os_errors_as_failures():
            fallback = await self._trial.fallback(await _boot_id(), as_written=astray is None)
            if fallback:
                await blocking(lambda: self._disk(booted).expect_changes())
            if (fallback := fallback or astray) and (cause := await self._kernel.loader.failure()):
                return replace(fallback, cause=cause, certain=True)
        return fallback

    async def end_trial(self, *, keep: bool) -> None:
        booted = await self.images.booted()
        with os_errors_as_failures():
            await self._trial.end(keep=keep)
        await blocking(lambda: self._disk(booted).drop_spare_originals())

    async def act(self, action: Action) -> None:
        service = action.reload or action.restart
        if service is None:
            await run("systemctl", "daemon-reload")
            return
        unit = await _show(service.service_name)
        if not unit.present:
            # The unit is masked, removed or from the default policy. `work.py` catches typos.
            if unit.facts["ActiveState"] != "inactive":
                await _stop(unit)
        elif action.restart and unit.name == AGENT_UNIT:
            await self._restart_self()
        elif action.restart or unit.active:
            await _command(action.type.lower(), unit)

    async def lacks(self, unit: str) -> bool:
        return (await _show(unit)).facts["LoadState"] == "not-found"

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
        # A template is not a unit, and systemd has nothing to say of it.
        names = [name for name in units if "@." not in name]
        start = steady_since = anyio.current_time()
        first: dict[str, _Unit] = {}
        while names:
            shown, now = [await _show(name) for name in names], anyio.current_time()
            for unit in shown:
                if error := unit.error() or _restart_error(first.setdefault(unit.name, unit), unit):
                    raise Failure(error)
            if busy := [unit.name for unit in shown if unit.busy]:
                steady_since = now
                if now - start > START_SECONDS:
                    raise Failure(f"{busy[0]} was still starting after {START_SECONDS} s")
            elif now - steady_since >= STEADY_SECONDS or not any(unit.present for unit in shown):
                return
            await anyio.sleep(POLL_SECONDS)

    async def check(self, check: HealthCheck) -> None:
        if check.http:
            await probes.get(check.http)
        elif check.command:
            await probes.command(check.command)
        elif not (unit := await _show(check.unit)).active:
            raise Failure(f"{unit.name} is {unit.facts['ActiveState']}")

    async def read_log(self, unit: str, lines: int, after: str) -> LogPage:
        return await journalctl.read(unit, lines, after)

    async def _restart_self(self) -> None:
        """The step is repeated after the restart, so a marker file keeps this from looping."""
        if await blocking(self.state.get, _OWN_RESTART) is None:
            await blocking(self.state.put, _OWN_RESTART, b"")
            await run("systemctl", "restart", "--no-block", AGENT_UNIT)
            await anyio.sleep(START_SECONDS)
        await blocking(self.state.remove, _OWN_RESTART)


async def _boot_id() -> str:
    return (await anyio.Path("/proc/sys/kernel/random/boot_id").read_text()).strip()


async def _show(name: str) -> _Unit:
    lines = (await run("systemctl", "show", f"--property={_PROPERTIES}", "--", name)).splitlines()
    return _Unit(name, {key: value for key, _, value in (line.partition("=") for line in lines)})


async def _command(verb: str, unit: _Unit) -> None:
    # A unit that has hit its start limit would refuse even the config that fixes it.
    if unit.facts["ActiveState"] not in ("active", "inactive"):
        await run("systemctl", "reset-failed", "--", unit.name)
    try:
        await run("systemctl", verb, unit.name)
    except Failure as error:
        raise Failure((await _show(unit.name)).error() or str(error)) from None


async def _stop(unit: _Unit) -> None:
    if unit.facts["ActiveState"] != "failed":
        await run("systemctl", "stop", "--", unit.name)
    if (await _show(unit.name)).facts["ActiveState"] == "failed":
        await run("systemctl", "reset-failed", "--", unit.name)


def _restart_error(first: _Unit, unit: _Unit) -> str:
    """Compare the restart counters, as a quick restart can happen between two polls."""
    if int(unit.facts.get("NRestarts") or 0) > int(first.facts.get("NRestarts") or 0):
        return f"{unit.name} keeps restarting; see `journalctl -u {unit.name}` on the node"
    return ""
