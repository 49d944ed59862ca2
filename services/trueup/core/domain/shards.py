"""How the copies of a service divide its work."""

import zlib
from typing import NamedTuple


class Shard(NamedTuple):
    """The part of the work that falls to one copy.

    For a few seconds, copies may disagree on how many they are. A key then falls to two of them, or
    to none. So a shard only saves work, and safety must rest on compare-and-set.
    """

    number: int
    copies: int

    def has(self, key: str) -> bool:
        return self.copies == 1 or zlib.crc32(key.encode()) % self.copies == self.number


WHOLE = Shard(0, 1)
