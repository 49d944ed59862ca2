"""Running the host's own programs."""

from collections.abc import Mapping

from trueup.core.domain.failure import Failure
from trueup.core.runtime import processes

LIMIT_SECONDS = 600
"""A program that hangs must not keep a node between two targets for ever."""
_QUOTED_CHARACTERS = 400


async def run(
    *argv: str, feed: bytes = b"", env: Mapping[str, str] | None = None, quote: bool = True
) -> str:
    """Return the program's output. Turn `quote` off if its errors may repeat a managed file."""
    done = await processes.run(argv, seconds=LIMIT_SECONDS, feed=feed, env=env)
    if done.returncode:
        said = " ".join(done.stderr.split())[-_QUOTED_CHARACTERS:]
        why = f": {said}" if quote else "; run it on the node to see why"
        raise Failure(f"`{' '.join(argv[:3])}` exited with {done.returncode}{why}")
    return done.stdout
