"""Running blocking work beside the event loop."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar, TypeVarTuple

from anyio import CapacityLimiter
from anyio.lowlevel import RunVar
from anyio.to_thread import run_sync

from trueup.core.domain.failure import Failure

THREADS = 8
"""All the sandboxes of a process share these. More threads would only contend for the GIL."""

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")
_limiter = RunVar[CapacityLimiter]("disk threads")


async def blocking(work: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
    if (limiter := _limiter.get(None)) is None:
        _limiter.set(limiter := CapacityLimiter(THREADS))
    with os_errors_as_failures():
        return await run_sync(work, *arguments, limiter=limiter)


@contextlib.contextmanager
def os_errors_as_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"{error.filename or 'the disk'}: {error.strerror}") from None
