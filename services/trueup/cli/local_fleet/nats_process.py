"""Runs a nats-server as a child that never outlives this process, however this process ends."""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import anyio

from trueup.core.domain.failure import Failure
from trueup.core.runtime.logs import Log
from trueup.core.trust.nats_server import Program

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 5
_PR_SET_PDEATHSIG = 1

log = Log("nats")


@contextlib.contextmanager
def reserved_port(preferred: int = 0) -> Iterator[int]:
    """Bind a port without listening. The kernel will not hand it out, but NATS can bind it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((HOST, preferred))
        except OSError:
            holder.bind((HOST, 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        yield port


@contextlib.contextmanager
def locked(state: Path) -> Iterator[int]:
    """Lock a state directory. NATS inherits the lock, so it is free only once both have ended."""
    state.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(state, os.O_RDONLY)
    try:
        for _ in range(100):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.02)
        else:
            raise Failure(f"{state} is in use by another trueup; stop it, or use another --state")
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.asynccontextmanager
async def running(program: Program, folder: Path, port: int, lock: int) -> AsyncIterator[None]:
    """Start the server, wait until it accepts connections, and restart it whenever it dies."""
    server = Server(program, folder, port, lock)
    try:
        await server.start()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.supervise)
            yield
            tasks.cancel_scope.cancel()
    finally:
        server.stop()


class Server:
    def __init__(self, program: Program, folder: Path, port: int, lock: int) -> None:
        self._command = [program.path, "-c", "nats.conf", "-a", HOST, "-p", str(port)]
        self._log = folder / "nats.log"
        self._port = port
        self._lock = lock
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        process = self._process = self._spawn()
        with anyio.move_on_after(START_SECONDS):
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex((HOST, self._port)) == 0:
                        return
                await anyio.sleep(0.005)
        last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise Failure(f"nats-server did not start: {last_line}; see {self._log}")

    async def supervise(self) -> None:
        while self._process:
            await anyio.sleep(1)
            if (status := self._process.poll()) is not None:
                log.warning("nats-server has stopped; starting it again", status=status)
                await self.start()

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()

    def _spawn(self) -> subprocess.Popen[bytes]:
        parent = os.getpid()
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

        def die_with_parent() -> None:
            if prctl:
                prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)

        with self._log.open("wb") as output:
            # It has its own session, so that Ctrl-C stops the services before their store.
            return subprocess.Popen(
                [*self._command, "-P", "nats.pid"],
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[self._lock],
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
