"""Runs another build of the agent on trial, as a child of the build that the host starts.

The parent stays in charge because it is known to work. It holds no connection and no lock during
the trial, so the child is the node's only agent. `upgrading.py` decides when all this happens.
"""

import os
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from pathlib import Path
from typing import NoReturn

import anyio

from trueup.agent.builds import Builds
from trueup.agent.control import Unsupported
from trueup.agent.hosts.threads import blocking, os_errors_as_failures
from trueup.agent.upgrading import Download
from trueup.core.domain.paths import AGENT_UNIT
from trueup.core.runtime import processes, tracing
from trueup_schemas.agent_builds import PROGRAM, AgentBuildSpec


class InstalledBuilds:
    """Implements `AgentBuilds` for the builds in the agent's state directory."""

    def __init__(self, state: Path) -> None:
        self._builds = Builds(state)
        self._agent: anyio.CancelScope
        self._then: Callable[[], Awaitable[None]] = _exit
        self._trial_failure = ""

    async def supervise(self, agent: Callable[[], Awaitable[None]]) -> None:
        """Run the agent, and run it again after each trial that fails."""
        while True:
            with anyio.CancelScope() as self._agent:
                await agent()
            await self._then()

    async def installed(self) -> Collection[str]:
        return await blocking(self._versions)

    async def default(self) -> str | None:
        return await blocking(self._builds.current)

    async def install(self, build: AgentBuildSpec, download: Download) -> None:
        if await self.default() is None:
            raise Unsupported(f"the agent does not run from {self._builds.folder}; join again")
        own = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
        if _numbers(own) < _numbers(build.glibc):
            raise Unsupported(
                f"the agent {build.version} needs glibc {build.glibc}, and this host has {own}; "
                "make the build on an older system"
            )
        archive = self._builds.folder / ".download"
        with os_errors_as_failures():
            async with await anyio.open_file(archive, "wb") as file:
                for part in build.parts:
                    await file.write(await download(part))
        await blocking(self._builds.unpack, archive, build.sha256)
        await blocking(archive.unlink)

    async def prune(self, keep: Collection[str]) -> None:
        await blocking(self._prune, keep)

    async def try_out(self, version: str, seconds: float) -> NoReturn:
        await self._end_agent(partial(self._trial, version, seconds))

    def take_trial_failure(self) -> str:
        failure, self._trial_failure = self._trial_failure, ""
        return failure

    async def leave_for(self, version: str) -> NoReturn:
        if version != await self.default():
            await blocking(self._builds.switch, version)
        await self._end_agent(_exit)

    async def _end_agent(self, then: Callable[[], Awaitable[None]]) -> NoReturn:
        self._then = then
        self._agent.cancel()
        while True:
            await anyio.sleep_forever()

    async def _trial(self, version: str, seconds: float) -> None:
        command = [str(self._builds.folder / version / PROGRAM), *sys.argv[1:]]
        outcome = await _run(command, seconds)
        if await self.default() == version:
            await blocking(tracing.flush)
            os.execv(command[0], command)
        self._trial_failure = f"{outcome}; see `journalctl -u {AGENT_UNIT}` on the node"

    def _versions(self) -> set[str]:
        return {path.name for path in self._builds.folder.glob("[0-9]*")}

    def _prune(self, keep: Collection[str]) -> None:
        leaving = self._builds.folder / ".old"
        for version in self._versions() - {*keep, self._builds.current()}:
            # It loses its name first, so that a power cut cannot leave half a build under it.
            shutil.rmtree(leaving, ignore_errors=True)
            (self._builds.folder / version).rename(leaving)
            shutil.rmtree(leaving)


async def _run(command: list[str], seconds: float) -> str:
    """Run a program until it ends or the time is up, and say which it was."""
    try:
        with anyio.move_on_after(seconds):
            async with await processes.start(command, stdout=None, stderr=None) as process:
                status = await process.wait()
            if status < 0:
                return f"it was killed by signal {-status}"
            return f"it exited with status {status}"
    except OSError as error:
        return f"it could not be started ({error.strerror})"
    return f"it had not reported after {seconds:g} s"


async def _exit() -> None:
    """End the process in the same orderly way as when systemd stops it."""
    signal.raise_signal(signal.SIGTERM)
    await anyio.sleep_forever()


def _numbers(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]
