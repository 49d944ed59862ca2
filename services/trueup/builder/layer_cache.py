"""Keeps each pool's container storage from one build to the next.

A build works on a copy that is made of hard links, which is quick and takes no space. That is safe
because buildah never edits a layer, and replaces its indexes by renaming. The copy replaces the
original only if buildah ended by itself, so a killed build leaves the cache as it was.
"""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from trueup.builder.confinement import privileged
from trueup.core.containers.programs import COPY_SECONDS, run

_SIZE = "trueup-size"


@dataclass(frozen=True)
class LayerCache:
    """Its methods raise `ImageError` or `OSError`. A build can go on if any of them fails."""

    folder: Path
    limit: int
    """In bytes, for all pools together."""
    _lock: anyio.Lock = field(default_factory=anyio.Lock)

    async def restore(self, key: str, storage: Path) -> None:
        async with self._lock:
            if not await anyio.Path(self.folder, key).exists():
                return
            await anyio.Path(storage.parent).mkdir(parents=True, exist_ok=True)
            # overlayfs marks a replaced directory with an attribute, which must not be lost.
            copy = ("cp", "--archive", "--link", "--preserve=xattr", self.folder / key)
            partial = storage.with_suffix(".partial")
            await run(privileged([*copy, partial]), seconds=COPY_SECONDS)
            await anyio.Path(partial).rename(storage)

    async def keep(self, key: str, storage: Path) -> None:
        """Move `storage` into the cache.

        Evicted entries are moved next to where `storage` was, for the caller to delete.
        """
        counted = await run(privileged(["du", "-sxB1", storage]), seconds=COPY_SECONDS)
        async with self._lock:
            await run_sync(self._replace, key, storage, int(counted.split()[0]))

    async def clear(self, trash: Path) -> None:
        async with self._lock:
            await anyio.Path(self.folder).rename(trash)
        await run(privileged(["rm", "-rf", trash]), seconds=COPY_SECONDS)

    def _replace(self, key: str, storage: Path, size: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            (self.folder / key).rename(storage.with_name(key))
        if size > self.limit:
            return
        write_anew(storage / _SIZE, str(size))
        for other in sorted(self.folder.glob(f"*/{_SIZE}"), key=lambda it: -it.stat().st_mtime):
            size += int(other.read_text())
            if size > self.limit:
                other.parent.rename(storage.with_name(other.parent.name))
        storage.rename(self.folder / key)


def write_anew(path: Path, text: str) -> None:
    """Write a file in a restored storage, without changing the cache's link to it."""
    path.unlink(missing_ok=True)
    path.write_text(text)
