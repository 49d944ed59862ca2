"""Waiting on conditions. The limit is generous because only a failing test reaches it."""

import asyncio
import inspect
import time

LIMIT = 60
INTERVAL = 0.02


def eventually(probe, *, timeout=LIMIT):
    """Return the probe's first true value. A probe may also assert, to explain a timeout."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            value = probe()
            assert value, f"still {value!r} after {timeout} s"
            return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(INTERVAL)


async def until(probe, *, timeout=LIMIT):  # noqa: ASYNC109
    """`eventually` for async tests. The probe may be sync or async."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            value = probe()
            value = await value if inspect.isawaitable(value) else value
            assert value, f"still {value!r} after {timeout} s"
            return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(INTERVAL)
