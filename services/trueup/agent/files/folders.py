"""The directories under a root, opened without following a link. Every call blocks.

Each is opened from the one above it. So no link, however it is swapped in, leads outside the root.
"""

import os
import threading
from pathlib import Path

from trueup_schemas.ignition import DEFAULT_DIRECTORY_MODE

OPEN_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
MOST_OPEN = 16
"""A config may name more directories than a process may hold open."""


class Folders:
    """Inside `with`, one thread has the root to itself, and what it opens stays open.

    Nothing outlasts the outermost `with`, so the next sees any directory that has been replaced.
    """

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._lock, self._depth = threading.RLock(), 0
        self._open: dict[str, int] = {}
        self._writable: dict[int, bool] = {}

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        try:
            self._depth -= 1
            if not self._depth:
                self.forget()
        finally:
            self._lock.release()

    def open(self, directory: str, *, create: bool = False) -> int:
        """A descriptor that is good until the next call. The root is ""."""
        below = []
        while directory and directory not in self._open:
            directory, _, name = directory.rpartition("/")
            below.append(name)
        if directory not in self._open:
            self._keep("", os.open(self._root, os.O_RDONLY | os.O_DIRECTORY))
        for name in filter(None, reversed(below)):
            child = _enter(self._open[directory], name, create=create)
            self._keep(directory := f"{directory}/{name}", child)
        return self._open[directory]

    def is_writable(self, descriptor: int) -> bool:
        if descriptor not in self._writable:
            self._writable[descriptor] = not os.statvfs(descriptor).f_flag & os.ST_RDONLY
        return self._writable[descriptor]

    def forget(self) -> None:
        self._writable.clear()
        while self._open:
            os.close(self._open.popitem()[1])

    def _keep(self, directory: str, descriptor: int) -> None:
        if directory in self._open or len(self._open) >= MOST_OPEN:
            self.forget()
        self._open[directory] = descriptor


def _enter(parent: int, name: str, *, create: bool) -> int:
    try:
        return os.open(name, OPEN_DIRECTORY, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
    os.mkdir(name, DEFAULT_DIRECTORY_MODE, dir_fd=parent)
    os.fsync(parent)
    return os.open(name, OPEN_DIRECTORY, dir_fd=parent)
