"""A host as it would be with a spec applied: the host's own files, and claims laid over them.

Nothing here can see what an earlier spec wrote, so the result depends only on the last one.
"""

import contextlib
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

from trueup.agent.control import Unsupported
from trueup.agent.files.entries import (
    ABSENT,
    Absent,
    Directory,
    Entry,
    File,
    HardLink,
    Special,
    parents,
    resolve,
)
from trueup.domain.digests import of_bytes
from trueup_schemas.base import Struct
from trueup_schemas.ignition import DEFAULT_FILE_MODE


class Pristine(Protocol):
    """The host as it would be if trueup had never written to it."""

    def look(self, path: str) -> Entry: ...
    def read(self, path: str) -> bytes: ...
    def names(self, directory: str) -> Iterable[str]: ...


class Cause(Struct, array_like=True):
    """The part of a spec that asks for a path, in the terms of `Changes`."""

    kind: Literal["files", "units", "users", "os"]
    name: str


class Claim(Struct, array_like=True):
    entry: Entry
    cause: Cause
    lines: str = ""
    """In a file that is shared with others, the digest of trueup's lines. Only those are held."""


@dataclass
class Layout:
    pristine: Pristine
    claims: dict[str, Claim] = field(default_factory=dict)
    """By resolved path."""
    scaffold: set[str] = field(default_factory=set)
    """Directories that the host lacks, and that claims are in."""
    passwords: dict[str, str] = field(default_factory=dict, repr=False)
    problems: list[str] = field(default_factory=list)
    """What was left out, and why."""
    contents: dict[str, bytes] = field(default_factory=dict, repr=False)
    """By digest."""
    _own: dict[str, Entry] = field(default_factory=dict)

    def original(self, path: str) -> Entry:
        if path not in self._own:
            self._own[path] = self.pristine.look(path)
        return self._own[path]

    def look(self, path: str) -> Entry:
        return self.claims[path].entry if path in self.claims else self.original(path)

    def resolve(self, path: str, *, follow: bool = False) -> str:
        return resolve(path, self.look, follow=follow)

    def read(self, path: str) -> bytes | None:
        """The bytes of the file that a path leads to."""
        entry = self.look(path := self.resolve(path, follow=True))
        if not isinstance(entry, File):
            return None
        return self.contents[entry.digest] if path in self.claims else self.pristine.read(path)

    def text(self, path: str) -> str:
        return (self.read(path) or b"").decode(errors="replace")

    def names(self, directory: str) -> set[str]:
        folder = self.resolve(directory, follow=True)
        claimed = (posixpath.split(path) for path in self.claims)
        return {*self.pristine.names(folder), *(name for at, name in claimed if at == folder)}

    def file(self, data: bytes, mode: int = DEFAULT_FILE_MODE, uid: int = 0, gid: int = 0) -> File:
        self.contents[digest := of_bytes(data)] = data
        return File(digest=digest, mode=mode, uid=uid, gid=gid)

    def claim(
        self, path: str, entry: Entry, cause: Cause, *, over: bool = False, lines: str = ""
    ) -> None:
        """Ask for an entry at a resolved path: `over` an earlier claim, or as the only one."""
        earlier, own = self.claims.get(path), self.original(path)
        if earlier and not over and earlier.entry != entry:
            raise Unsupported(f"{path} is also where {earlier.cause.name} leads on this host")
        if isinstance(own, Special):
            raise Unsupported(f"{path} is a device, socket or pipe; choose another path")
        if isinstance(own, Directory) and not isinstance(entry, Directory):
            raise Unsupported(f"{path} is a directory on this host; choose another path")
        if isinstance(entry, HardLink) and not isinstance(self.look(entry.target), File):
            raise Unsupported(f"its target {entry.target} is not a file on this host")
        self.claims[path] = Claim(entry=entry, cause=cause, lines=lines)

    @contextlib.contextmanager
    def part(self, what: str) -> Iterator[None]:
        """Carry on without a part that cannot be done, so that all are reported at once."""
        try:
            yield
        except Unsupported as error:
            self.problems.append(f"{what}: {error}")

    def finish(self) -> None:
        for path, claim in list(self.claims.items()):
            if claim.entry == ABSENT:
                continue
            above = {each: self.look(each) for each in parents(path)}
            self.scaffold.update(each for each, entry in above.items() if entry == ABSENT)
            for each, entry in above.items():
                if not isinstance(entry, Directory | Absent):
                    self.problems.append(f"{path}: {each} is not a directory on this host")
                    del self.claims[path]
                    break
