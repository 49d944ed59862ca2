"""Starts `agents.py` with the code that a fleet runs, and calls the methods of its Crowd."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from rigs.programs import CHECKOUT

_START = f"""
import sys
sys.path.append({str(CHECKOUT / "tests")!r})
from benchmarks.load_generator import agents
agents.main()
"""


@dataclass
class AgentProcess:
    process: asyncio.subprocess.Process
    folder: Path

    async def join(self, token, names):
        """Join each node and start its agent. Give the errors of those that failed."""
        return await self._call("join", token, names, str(self.folder))

    async def hosts(self):
        """For each node, its config, and how often it has booted and been written to."""
        return await self._call("hosts")

    async def answered_since(self, moment):
        await self._call("answered_since", moment)

    async def _call(self, *words):
        self.process.stdin.write(json.dumps(words).encode() + b"\n")
        return json.loads(await self.process.stdout.readline())


@contextlib.asynccontextmanager
async def start(fleet):
    python, pipe = fleet.program[:-2], asyncio.subprocess.PIPE
    words = (*python, "-P", "-c", _START)
    env = {name: value for name, value in fleet.env.items() if not name.startswith("OTEL_")}
    process = await asyncio.create_subprocess_exec(
        *words, stdin=pipe, stdout=pipe, env=env, limit=2**26
    )
    try:
        yield AgentProcess(process, fleet.folder / "generated")
    finally:
        process.kill()
        await process.wait()
