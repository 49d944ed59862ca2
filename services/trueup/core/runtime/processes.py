"""Starts other programs, so that cancelling their caller never leaves one behind."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, Process
from anyio.lowlevel import checkpoint_if_cancelled

from trueup.core.domain.failure import Failure


async def start(argv: Sequence[str], stdin: int = subprocess.DEVNULL, **options: Any) -> Process:
    """Do what `anyio.open_process` does. Enter the result with `async with` straight away.

    If asyncio is cancelled while it starts a child, it neither waits for it nor closes its pipes.
    """
    await checkpoint_if_cancelled()
    with anyio.CancelScope(shield=True):
        process = await anyio.open_process(argv, stdin=stdin, **options)  # noqa: TID251
    return process  # noqa: RET504


async def run(
    argv: Sequence[str],
    *,
    seconds: float,
    feed: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end, in the C locale, with `env` added to this process's environment."""
    env = {**os.environ, "LC_ALL": "C", **(env or {})}
    out, errors = bytearray(), bytearray()
    try:
        process = await start(argv, subprocess.PIPE, env=env, cwd=cwd)
    except OSError as error:
        raise Failure(f"cannot run {argv[0]}: {error.strerror}") from None
    with anyio.move_on_after(seconds):
        async with process, anyio.create_task_group() as tasks:
            tasks.start_soon(read_into, process.stdout, out.extend)
            tasks.start_soon(read_into, process.stderr, errors.extend)
            await _write(process, feed)
        printed = (data.decode(errors="replace") for data in (out, errors))
        return subprocess.CompletedProcess(argv, await process.wait(), *printed)
    raise Failure(f"`{' '.join(argv[:3])}` did not finish in {seconds:g} s")


async def read_into(stream: ByteReceiveStream | None, into: Callable[[bytes], None]) -> None:
    """Pass on what a program prints. An output that is not a pipe has no stream."""
    if stream:
        async for data in stream:
            into(data)


async def _write(process: Process, feed: bytes) -> None:
    assert process.stdin
    # A program may end without reading its input. Its exit status then says why.
    with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        async with process.stdin:
            await process.stdin.send(feed)
