"""Runs a container tool with a minimal environment and a time limit, and reports its errors."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec

from trueup.core.containers.facts import (
    Auth,
    ImageError,
    ImageMissing,
    ProgramBroken,
    RegistryUnreachable,
)
from trueup.core.runtime import processes

ASK_SECONDS = 60
COPY_SECONDS = 3600
"""The time limit of one pull or push. An OS image is a few gigabytes."""
TAIL_BYTES = 16 * 1024

T = TypeVar("T")
Output = Callable[[bytes], None]

# No other variable reaches a tool, as this process's environment may hold its credentials.
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|XDG_(RUNTIME_DIR|CONFIG_HOME|DATA_HOME)|SSL_CERT_(FILE|DIR)|STORAGE_DRIVER"
    r"|CONTAINERS_(STORAGE_|REGISTRIES_)?CONF|(?i:(https?|no)_proxy)"
)
_MISSING = re.compile(r"manifest unknown|name unknown|Image may not exist|404 \(?Not Found", re.I)
_REPEATS = re.compile(
    r'Error parsing image name "\S+": |initializing source \S+: |(?<=reading )manifest \S+ in '
)
_UNREACHABLE = re.compile(r"pinging container registry|dial tcp|i/o timeout|status: 5\d\d")


async def run(
    command: Sequence[str | Path],
    *,
    seconds: float = ASK_SECONDS,
    output: Output | None = None,
    name: str = "",
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Return the command's standard output or, if `output` is given, stream both outputs to it."""
    name = name or Path(command[0]).name
    printed, tail = bytearray(), bytearray()
    passed_on = {key: value for key, value in os.environ.items() if _PASSED_ON.fullmatch(key)}

    def keep_tail(data: bytes) -> None:
        tail[:] = (tail + data)[-TAIL_BYTES:]
        if output:
            output(data)

    keep_output = keep_tail if output else printed.extend
    try:
        process = await processes.start(
            [os.fspath(word) for word in command],
            stderr=subprocess.STDOUT if output else subprocess.PIPE,
            env={**passed_on, **(env or {})},
            start_new_session=True,
        )
    except OSError as error:
        raise ProgramBroken(f"cannot run {command[0]}: {error.strerror}; install it") from None
    with anyio.move_on_after(seconds):
        async with process, anyio.create_task_group() as tasks:
            tasks.start_soon(processes.read_into, process.stdout, keep_output)
            tasks.start_soon(processes.read_into, process.stderr, keep_tail)
        if process.returncode == 0:
            return bytes(printed)
        if process.returncode and process.returncode < 0:
            raise ImageError(f"{name} was killed by signal {-process.returncode}")
        raise _error(_final_error(tail) or f"{name} ended with status {process.returncode}")
    raise RegistryUnreachable(f"{name} did not finish within {seconds:.0f} s")


def was_killed(error: ImageError) -> bool:
    """Whether `run` raised this for a command that did not end by itself."""
    return bool(re.match(r"\S+ (was killed by signal|did not finish within) ", str(error)))


def decoded(text: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise ImageError(f"{what} cannot be read: {error}") from None


def _final_error(printed: bytes | bytearray) -> str:
    """The error with which a tool ended, without its logger's wrapping."""
    text = printed.decode(errors="replace").strip()
    message = re.split(r"(?m)^(?:[Ee]rror: |time=\S+ level=fatal msg=)", text)[-1]
    if message == text:
        message = text.rpartition("\n")[2]
    if message.startswith('"'):
        message = message.strip('"').replace('\\"', '"').replace("\\n", " ")
    return " ".join(_REPEATS.sub("", message).split())[-1000:]


class _DockerConfig(msgspec.Struct):
    # Only logins: a config may also name credential helpers, which are programs to run.
    auths: dict[str, msgspec.Raw] = {}


@contextlib.contextmanager
def auth_file(folder: Path, auth: Auth) -> Iterator[str]:
    """A private file of logins, for as long as one command needs it."""
    merged = _DockerConfig()
    for config in auth:
        try:
            merged.auths |= msgspec.json.decode(config, type=_DockerConfig).auths
        except msgspec.DecodeError:
            raise ImageError("a pull secret is not JSON that lists logins by registry") from None
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix="auth-", buffering=0) as file:
        file.write(msgspec.json.encode(merged))
        yield file.name


def _error(message: str) -> ImageError:
    if _UNREACHABLE.search(message):
        return RegistryUnreachable(message)
    return ImageMissing(message) if _MISSING.search(message) else ImageError(message)
