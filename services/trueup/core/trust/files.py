"""Writes files that hold secrets. Each is private from the start, and is replaced atomically."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def write(
    path: Path, data: bytes | str, *, mode: int = 0o600, owned_as: Path | None = None
) -> None:
    """Write a file, unless it has this data already.

    If root writes it, the file gets the owner of `owned_as`, who could not otherwise read it.
    """
    data = data.encode() if isinstance(data, str) else data
    if path.is_file() and path.read_bytes() == data:
        return
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with replacing(path) as draft:
        os.fchmod(draft.fileno(), mode)
        if owned_as and os.geteuid() == 0 and (model := owned_as.stat()).st_uid != 0:
            os.fchown(draft.fileno(), model.st_uid, model.st_gid)
        draft.write(data)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file, which replaces `path` unless the block raises."""
    with tempfile.NamedTemporaryFile(
        dir=path.parent, prefix=f".{path.name}.", delete=False
    ) as draft:
        try:
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
