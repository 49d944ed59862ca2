"""Lets other tasks run during a long loop that has nothing to wait for."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from typing import TypeVar

T = TypeVar("T")


async def paced(items: Iterable[T], at_once: int = 32) -> AsyncGenerator[T, None]:
    for count, item in enumerate(items, 1):
        yield item
        if count % at_once == 0:
            await asyncio.sleep(0)
