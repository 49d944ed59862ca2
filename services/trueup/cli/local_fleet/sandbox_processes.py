"""Runs the agents of sandbox nodes: a few in this process, and many in child processes.

An agent makes hundreds of system calls in an update, and each hands the interpreter to another
thread. Many agents in one process would slow the control plane down, and leave other cores idle.
"""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from trueup.agent import link, service
from trueup.cli import serving
from trueup.core.runtime import backoff, processes
from trueup.core.runtime.logs import Log
from trueup_schemas.base import Struct

MAX_IN_PROCESS = 16
"""This many agents or fewer are not worth a child process's memory and start-up time."""
STOP_SECONDS = 5
"""How long a child has to stop before it is killed. Its agents lose only their last spans."""

log = Log("sandbox")


class AgentGroup(Struct):
    folders: tuple[str, ...]
    """Each agent's state folder, which has the name of its node."""
    servers: tuple[str, ...]
    insecure_registries: tuple[str, ...]

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for folder in map(Path, self.folders):
                tasks.start_soon(run_agent, folder, self.servers, self.insecure_registries)


async def run_agent(folder: Path, servers: tuple[str, ...], insecure: Sequence[str]) -> None:
    """Run one agent, and restart it whenever it fails, as systemd would on a real host."""
    async for _ in backoff.Attempts():
        try:
            async with link.connect(folder, servers) as control:
                await service.run("sandbox", folder.name, folder, control, insecure)
        except* Exception as errors:
            log.failure("an agent has stopped", errors.exceptions[0], node=folder.name)


async def run(agents: AgentGroup) -> None:
    if len(agents.folders) <= MAX_IN_PROCESS:
        await agents.run()
        return
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = min(math.ceil(len(agents.folders) / MAX_IN_PROCESS), cores)
    async with anyio.create_task_group() as tasks:
        for first in range(count):
            tasks.start_soon(_supervise, replace(agents, folders=agents.folders[first::count]))


async def _supervise(agents: AgentGroup) -> None:
    command = (sys.executable, "-P", "-m", __name__)
    async for _ in backoff.Attempts():
        # The child has its own session, so that Ctrl-C stops it only by way of this process.
        child = await processes.start(
            command, subprocess.PIPE, stdout=None, stderr=None, start_new_session=True
        )
        assert child.stdin
        try:
            with contextlib.suppress(anyio.BrokenResourceError):
                await child.stdin.send(msgspec.json.encode(agents) + b"\n")
            status = await child.wait()
        finally:
            with anyio.move_on_after(STOP_SECONDS, shield=True):
                await child.aclose()
        log.warning("a process of sandbox nodes has stopped; starting it again", status=status)


def _stop_with_parent() -> None:
    """However the parent ends, its end of the pipe closes, and this read returns."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__" and (line := sys.stdin.buffer.readline()).endswith(b"\n"):
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    serving.run(msgspec.json.decode(line, type=AgentGroup).run, log_level="warning")
