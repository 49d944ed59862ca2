"""Draining with the operator's own commands, such as taking a host out of a load balancer."""

import contextlib
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from typing import IO

import anyio

from trueup.core.domain.failure import Failure
from trueup.core.runtime import processes

QUOTED_BYTES = 300


@dataclass(frozen=True)
class Commands:
    """Shell commands, given the node's name in TRUEUP_NODE. Either may be empty."""

    drain_command: str
    undrain_command: str
    timeout_seconds: float = 600

    async def drain(self, node: str) -> str:
        await self._run("drain", self.drain_command, node)
        return ""

    async def restore(self, node: str, boot_id: str) -> str:
        await self._run("undrain", self.undrain_command, node)
        return ""

    async def _run(self, name: str, command: str, node: str) -> None:
        # Errors go to a file, because a child that outlives the command would hold a pipe open.
        with tempfile.TemporaryFile() as errors:
            status = await self._status(command, node, errors)
            if status is None:
                raise Failure(f"the {name} command did not end within {self.timeout_seconds:g} s")
            if status:
                raise Failure(f"the {name} command exited with {status}{_last_line(errors)}")

    async def _status(self, command: str, node: str, errors: IO[bytes]) -> int | None:
        """The command's exit status, or None if it was killed for taking too long."""
        async with await processes.start(
            ["/bin/sh", "-c", command],
            env=os.environ | {"TRUEUP_NODE": node},
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        ) as process:
            try:
                with anyio.move_on_after(self.timeout_seconds):
                    await process.wait()
                return process.returncode
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)


def _last_line(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - QUOTED_BYTES))
    lines = errors.read().decode(errors="replace").strip().splitlines()
    return f": {lines[-1]}" if lines else ""
