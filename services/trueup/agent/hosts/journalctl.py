"""Reads a page of systemd's journal."""

import subprocess

from trueup.core.domain.failure import Failure
from trueup.core.runtime import processes
from trueup_schemas.node_logs import MAX_BYTES, LogPage

_CURSOR = "-- cursor: "
_CUT = "-- earlier lines of this page were left out, as they are too long --"
_NOTHING = "-- No entries --"


async def read(unit: str, lines: int, after: str) -> LogPage:
    argv = ["journalctl", "--quiet", "--output=short-iso", "--show-cursor", f"--lines={lines}"]
    argv += [f"--unit={unit}"] * bool(unit) + [f"--after-cursor={after}"] * bool(after)
    # One entry can be huge, so only the end is held, which is where the cursor is.
    output, is_cut = b"", False
    try:
        async with await processes.start(argv, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            async for chunk in process.stdout:
                is_cut |= len(output) + len(chunk) > MAX_BYTES
                output = (output + chunk)[-MAX_BYTES:]
    except OSError as error:
        raise Failure(f"cannot run journalctl: {error.strerror}") from None
    if process.returncode:
        raise Failure(f"journalctl exited with {process.returncode}")
    found = [
        line for line in output.decode(errors="replace").split("\n") if line not in ("", _NOTHING)
    ]
    cursor = found.pop().removeprefix(_CURSOR) if found and found[-1].startswith(_CURSOR) else after
    return LogPage(lines=(_CUT, *found[1:]) if is_cut else tuple(found), cursor=cursor)
