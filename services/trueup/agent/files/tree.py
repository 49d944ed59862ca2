"""Reads and writes files under a root. Every call blocks.

The kernel is never asked to follow a link, so paths go through `resolve` first. Work on many paths
goes inside `with tree.folders`, so that each directory is opened once.
"""

import contextlib
import errno
import os
import posixpath
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from trueup.agent.files.descriptors import (
    CHUNK_BYTES,
    OPEN_FILE,
    closing,
    is_directory,
    read_whole,
    sync_directory,
    unlink,
)
from trueup.agent.files.entries import (
    ABSENT,
    Absent,
    Directory,
    Entry,
    File,
    HardLink,
    Special,
    Symlink,
    resolve,
)
from trueup.agent.files.folders import OPEN_DIRECTORY, Folders
from trueup.core.domain.digests import of_bytes, of_chunks
from trueup.core.domain.paths import SCRATCH_NAME
from trueup_schemas.ignition import DEFAULT_FILE_MODE

_SETTLED_NS = 100_000_000
"""Timestamps are coarse, so a younger file could change again without showing it."""
_COMPARED = {"digest": "content", "target": "link", "mode": "mode", "uid": "owner", "gid": "owner"}
KERNEL_TREES = ("/proc/", "/sys/")
_NOT_THERE = (FileNotFoundError, NotADirectoryError)


class Tree:
    def __init__(self, root: Path) -> None:
        self.root, self.folders = root, Folders(root)
        # Without root, a sandbox can neither give files away nor read those that it locks.
        self._privileged = os.geteuid() == 0
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}
        self._unsynced: set[str] = set()

    def look(self, path: str) -> Entry:
        with contextlib.suppress(*_NOT_THERE), self._at(path) as (parent, name):
            found = os.lstat(name, dir_fd=parent)
            mode, uid, gid = stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid
            match stat.S_IFMT(found.st_mode):
                case stat.S_IFREG:
                    return File(
                        digest=self._digest(path, parent, name, found), mode=mode, uid=uid, gid=gid
                    )
                case stat.S_IFDIR:
                    return Directory(mode=mode, uid=uid, gid=gid)
                case stat.S_IFLNK:
                    return Symlink(target=os.readlink(name, dir_fd=parent), uid=uid, gid=gid)
            return Special()
        return ABSENT

    def read(self, path: str) -> bytes:
        return b"".join(self._chunks(path))

    def chunks(self, path: str) -> Iterator[bytes]:
        """Read a file through a separate Tree, so that the chunks can be passed to `write`."""
        return Tree(self.root)._chunks(path)

    def attributes(self, path: str) -> dict[str, bytes]:
        """The extended attributes of a file or a directory."""
        with contextlib.suppress(OSError), closing(self._open(path)) as descriptor:
            return {name: os.getxattr(descriptor, name) for name in os.listxattr(descriptor)}
        return {}

    def names(self, directory: str) -> list[str]:
        with contextlib.suppress(*_NOT_THERE), self._at(f"{directory}/.") as (descriptor, _):
            return os.listdir(descriptor)  # noqa: PTH208
        return []

    def writable(self, path: str) -> bool:
        """Whether a file can be put at a path. Kernel files cannot be replaced or put back."""
        with self.folders:
            found = os.statvfs(self.folders.nearest(path.rpartition("/")[0]))
        kernels = path.startswith(KERNEL_TREES) and not found.f_blocks
        return not (found.f_flag & os.ST_RDONLY or kernels)

    def difference(self, path: str, wanted: Entry) -> str:
        """How the path differs from what is wanted there; "" if it does not."""
        if (found := self.look(path)) == wanted:
            return ""
        if found == ABSENT or wanted == ABSENT:
            return "missing" if found == ABSENT else "should not exist"
        if isinstance(wanted, HardLink):
            return "" if self._inode(path) == self._inode(wanted.target) else "not a hard link"
        if type(found) is not type(wanted):
            return f"not a {type(wanted).__name__.lower()}"
        if isinstance(wanted, File | Directory):
            wanted = replace(wanted, mode=self._mode(wanted))
        for field, word in _COMPARED.items():
            differs = getattr(found, field, None) != getattr(wanted, field, None)
            if differs and (self._privileged or word != "owner"):
                return f"{word} mismatch"
        return ""

    def write(self, path: str, entry: Entry, data: bytes | Iterable[bytes] = b"") -> None:
        """Replace what is at the path. It is durable only after `sync`."""
        with self._at(path, create=True) as (parent, name):
            self._digests.pop(path, None)
            self._unsynced.add(posixpath.dirname(path))
            was_directory = is_directory(parent, name)
            if was_directory and not isinstance(entry, Directory):
                os.rmdir(name, dir_fd=parent)
                self.write(path, entry, data)
            elif isinstance(entry, Absent):
                unlink(parent, name)
            elif isinstance(entry, Directory):
                if not was_directory:
                    unlink(parent, name)
                    os.mkdir(name, 0o700, dir_fd=parent)
                self._unsynced.add(path)
                with closing(os.open(name, OPEN_DIRECTORY, dir_fd=parent)) as descriptor:
                    self._own(descriptor, entry)
            else:
                self._replace(parent, name, entry, [data] if isinstance(data, bytes) else data)

    def sync(self, also: Iterable[str] = ()) -> None:
        """Make durable what was written, and `also` these paths, which another process wrote."""
        with self.folders:
            around = {place for path in also for place in (path, posixpath.dirname(path))}
            self._unsynced.update(place for place in sorted(around) if self.writable(f"{place}/."))
            for directory in sorted(self._unsynced):
                self._unsynced.remove(directory)
                with contextlib.suppress(*_NOT_THERE), self._at(f"{directory}/.") as (at, _):
                    sync_directory(at)

    def get(self, path: str) -> bytes | None:
        """The bytes of a file, or None if there is none. The path need not be resolved."""
        with self.folders, contextlib.suppress(*_NOT_THERE):
            # Most paths have no link in them, so one is resolved only if reading it fails.
            try:
                return self.read(path)
            except FileNotFoundError:
                return None
            except (OSError, ValueError):
                return self.read(resolve(path, self.look, follow=True))
        return None

    def put(self, path: str, data: bytes, mode: int = DEFAULT_FILE_MODE) -> None:
        """Write a file that root owns, atomically and durably. The path need not be resolved."""
        entry = File(digest=of_bytes(data), mode=mode, uid=0, gid=0)
        with self.folders:
            self.write(resolve(path, self.look), entry, data)
            self.sync()

    def remove(self, path: str) -> None:
        with self.folders:
            if self._inode(path := resolve(path, self.look)):
                self.write(path, ABSENT)
                self.sync()

    def _replace(self, parent: int, name: str, entry: Entry, data: Iterable[bytes]) -> None:
        try:
            try:
                self._make(parent, entry, data)
            except FileExistsError:
                unlink(parent, SCRATCH_NAME)
                self._make(parent, entry, data)
            os.rename(SCRATCH_NAME, name, src_dir_fd=parent, dst_dir_fd=parent)
        except Exception:
            unlink(parent, SCRATCH_NAME)
            raise

    def _make(self, parent: int, entry: Entry, data: Iterable[bytes]) -> None:
        match entry:
            case Symlink():
                os.symlink(entry.target, SCRATCH_NAME, dir_fd=parent)
                if self._privileged:
                    os.chown(
                        SCRATCH_NAME, entry.uid, entry.gid, dir_fd=parent, follow_symlinks=False
                    )
            case HardLink():
                # Through a tree of its own, as opening a directory in this one may close `parent`.
                with Tree(self.root)._at(entry.target) as (at, name):
                    os.link(
                        name, SCRATCH_NAME, src_dir_fd=at, dst_dir_fd=parent, follow_symlinks=False
                    )
            case File():
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with closing(os.open(SCRATCH_NAME, flags, 0o600, dir_fd=parent)) as descriptor:
                    for chunk in data:
                        rest = memoryview(chunk)
                        while rest:
                            rest = rest[os.write(descriptor, rest) :]
                    self._own(descriptor, entry)
                    for name, value in entry.attributes.items() if self._privileged else ():
                        os.setxattr(descriptor, name, value)
                    os.fsync(descriptor)

    def _own(self, descriptor: int, entry: File | Directory) -> None:
        # In this order, because a change of owner clears the setuid and setgid bits.
        if self._privileged:
            os.fchown(descriptor, entry.uid, entry.gid)
        os.fchmod(descriptor, self._mode(entry))

    def _mode(self, entry: File | Directory) -> int:
        least = 0 if self._privileged else 0o400 if isinstance(entry, File) else 0o700
        return entry.mode | least

    def _digest(self, path: str, parent: int, name: str, found: os.stat_result) -> str:
        version = found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns
        if (known := self._digests.get(path)) and known[0] == version:
            return known[1]
        settled = time.time_ns() - found.st_ctime_ns > _SETTLED_NS
        digest = of_chunks(read_whole(parent, name, found.st_size) or self._chunks(path))
        if settled:
            self._digests[path] = version, digest
        return digest

    def _inode(self, path: str) -> tuple[int, int] | None:
        with contextlib.suppress(*_NOT_THERE), self._at(path) as (parent, name):
            found = os.lstat(name, dir_fd=parent)
            return found.st_dev, found.st_ino
        return None

    def _chunks(self, path: str) -> Iterator[bytes]:
        with closing(self._open(path)) as descriptor:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise FileNotFoundError(errno.ENOENT, "Not a regular file", path)
            while chunk := os.read(descriptor, CHUNK_BYTES):
                yield chunk

    def _open(self, path: str) -> int:
        with self._at(path) as (parent, name):
            return os.open(name, OPEN_FILE, dir_fd=parent)

    @contextlib.contextmanager
    def _at(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """The directory that holds a path, and its name there."""
        if "/../" in f"/{path}/":
            raise ValueError(f"{path} is not resolved")
        directory, _, name = path.rstrip("/").rpartition("/")
        with self.folders:
            try:
                yield self.folders.open(directory, create=create), name or "."
            except OSError as error:
                error.filename = f"{str(self.root).rstrip('/')}/{path.lstrip('/')}"
                if error.errno == errno.ENAMETOOLONG and not create:
                    # Nothing can be there, so there is nothing to read or to take away either.
                    raise FileNotFoundError(errno.ENOENT, error.strerror, error.filename) from None
                raise
