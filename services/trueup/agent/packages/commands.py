"""Running a package manager's programs."""

import fcntl
import os
import re
import struct
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from trueup.core.domain.failure import Failure
from trueup.core.runtime import processes

LIMIT_SECONDS = 7200
"""A large upgrade on a slow link or a slow disk must fit in it."""
LOCK_SECONDS = 300
"""How long an update waits for a lock that another program took after the node had staged."""
LOG = Path("/var/log/trueup-packages.log")

_QUOTED_CHARACTERS = 400
_URL = re.compile(r"://(?:[^/\s]*@)?([^/?\s]*)\S*")
_FLOCK = struct.Struct("hhqqi")
_ENVIRONMENT = {
    "LC_ALL": "C",
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_LISTCHANGES_FRONTEND": "none",
    "UCF_FORCE_CONFFOLD": "1",
    # needrestart would otherwise restart services, including the agent.
    "NEEDRESTART_SUSPEND": "1",
}


async def ask(
    *argv: str, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a program that changes no package, and so is safe to cancel."""
    env = {**_ENVIRONMENT, **(env or {})}
    return await processes.run(argv, seconds=LIMIT_SECONDS, env=env, cwd=cwd)


def quoted(text: str) -> str:
    """Shorten what a program said for a node's status. A URL keeps only its scheme and host.

    Any other part of it may hold a token from a Secret.
    """
    return _URL.sub(r"://\1", " ".join(text.split()))[:_QUOTED_CHARACTERS]


def reports_other_contents(verified: str, path: str) -> bool:
    """Read what `dpkg --verify` or `rpm --verify` printed. A 5 marks a digest that differs."""
    return any(line[2:3] == "5" and line.endswith(f" {path}") for line in verified.splitlines())


async def change(what: str, *argv: str, env: Mapping[str, str] | None = None) -> None:
    """Run a program that changes packages. It goes on to its end even if the agent is stopped.

    Packages' scripts may print a managed file, so the output goes only to a log on the node.
    """
    env = {**os.environ, **_ENVIRONMENT, **(env or {})}
    if status := await run_sync(partial(_in_own_scope, argv, env), abandon_on_cancel=True):
        raise Failure(f"{argv[0]} could not {what} (status {status}); see {LOG} on the node")


async def require_unlocked(*paths: str, seconds: float = 0) -> None:
    deadline = anyio.current_time() + seconds
    while holder := await run_sync(_holder, paths):
        if anyio.current_time() >= deadline:
            after = f" after {seconds:g} s" if seconds else "; the node will go on once it is free"
            raise Failure(holder + after)
        await anyio.sleep(1)


def _in_own_scope(argv: tuple[str, ...], env: Mapping[str, str]) -> int:
    scoped = ("systemd-run", "--scope", "--quiet", "--collect", "--", *argv)
    try:
        with open(LOG, "a", opener=partial(os.open, mode=0o600)) as log:
            print("$", *argv, file=log, flush=True)
            return subprocess.call(
                scoped,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                timeout=LIMIT_SECONDS,
            )
    except OSError as error:
        raise Failure(f"cannot run {argv[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise Failure(f"{argv[0]} did not finish in {LIMIT_SECONDS} s") from None


def _holder(paths: tuple[str, ...]) -> str:
    """Ask who has a lock, as taking it even briefly could make another program fail."""
    for path in filter(Path.exists, map(Path, paths)):
        with path.open("rb") as lock:
            answer = fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        kind, *_, pid = _FLOCK.unpack(answer)
        if kind != fcntl.F_UNLCK:
            try:
                name = Path(f"/proc/{pid}/comm").read_text().strip()
            except OSError:
                name = "another program"
            return f"{name} (process {pid}) holds the lock {path}"
    return ""
