"""A host as it would be with a spec applied: the host's own files, and claims laid over them.

Nothing here can see what an earlier spec wrote, so the result depends only on the last one.
"""

import contextlib
import posixpath
from collections import defaultdict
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
    Source,
    Special,
    check_names,
    parents,
    resolve,
)
from trueup.agent.files.key_access import KeyOwner
from trueup.core.domain.digests import of_chunks
from trueup_schemas.base import Struct
from trueup_schemas.ignition import DEFAULT_FILE_MODE


class Pristine(Protocol):
    """The host as it would be if trueup had never written to it."""

    def look(self, path: str) -> Entry: ...
    def chunks(self, path: str) -> Iterable[bytes]: ...
    def attributes(self, path: str) -> dict[str, bytes]: ...
    def names(self, directory: str) -> Iterable[str]: ...


class Cause(Struct, array_like=True):
    """The part of a spec that asks for a path, in the terms of `Changes`."""

    kind: Literal["files", "units", "users", "os"]
    name: str


class Claim(Struct, array_like=True):
    entry: Entry
    cause: Cause
    lines: str = ""
    """In a file shared with others, the digest of trueup's lines. Only those can drift."""


@dataclass
class Layout:
    pristine: Pristine
    reserved: str = ""
    """The directory with the agent's own files, in which nothing may be claimed."""
    claims: dict[str, Claim] = field(default_factory=dict)
    """What the spec wants at each path. The keys are resolved paths."""
    new_parents: set[str] = field(default_factory=set)
    """The directories that hold claims, and that the host lacks."""
    passwords: dict[str, str] = field(default_factory=dict, repr=False)
    key_owners: dict[str, KeyOwner] = field(default_factory=dict)
    """The users with SSH keys, by the path of the file that holds those."""
    problems: list[str] = field(default_factory=list)
    """What was left out, and why."""
    contents: dict[str, Source] = field(default_factory=dict, repr=False)
    """The contents of the claimed files, by digest."""
    _own: dict[str, Entry] = field(default_factory=dict)
    _claimed_in: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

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
        claimed = path in self.claims
        return b"".join(self.contents[entry.digest]() if claimed else self.pristine.chunks(path))

    def text(self, path: str) -> str:
        return (self.read(path) or b"").decode(errors="replace")

    def names(self, directory: str) -> set[str]:
        folder = self.resolve(directory, follow=True)
        return {*self.pristine.names(folder), *self._claimed_in[folder]}

    def file(self, data: bytes, mode: int = DEFAULT_FILE_MODE, uid: int = 0, gid: int = 0) -> File:
        return File(digest=self.add_contents(lambda: [data]), mode=mode, uid=uid, gid=gid)

    def add_contents(self, source: Source, digest: str = "") -> str:
        """Keep a file's contents, and return their digest."""
        self.contents[digest := digest or of_chunks(source())] = source
        return digest

    def claim(
        self, path: str, entry: Entry, cause: Cause, *, over: bool = False, lines: str = ""
    ) -> None:
        """Claim a resolved path. Only with `over` may this replace a different claim."""
        earlier, own = self.claims.get(path), self.original(path)
        check_names(path, entry, own)
        if self.reserved and f"{path}/".startswith(f"{self.reserved}/"):
            raise Unsupported(f"{path} is among the agent's own files; choose another path")
        if earlier and not over and earlier.entry != entry:
            raise Unsupported(f"{path} is also where {earlier.cause.name} leads on this host")
        if isinstance(own, Special):
            raise Unsupported(f"{path} is a device, socket or pipe; choose another path")
        if isinstance(own, Directory) and not isinstance(entry, Directory):
            raise Unsupported(f"{path} is a directory on this host; choose another path")
        if isinstance(entry, HardLink) and not isinstance(self.look(entry.target), File):
            raise Unsupported(f"its target {entry.target} is not a file on this host")
        self.claims[path] = Claim(entry=entry, cause=cause, lines=lines)
        while path:
            path, _, name = path.rpartition("/")
            if name in self._claimed_in[path]:
                break
            self._claimed_in[path].add(name)

    @contextlib.contextmanager
    def part(self, what: str) -> Iterator[None]:
        """Carry on without a part that cannot be done, so that all are reported at once."""
        try:
            yield
        except Unsupported as error:
            self.problems.append(f"{what}: {error}")

    def finish(self) -> None:
        checked = set[str]()
        for path, claim in list(self.claims.items()):
            if claim.entry == ABSENT or (folder := posixpath.dirname(path)) in checked:
                continue
            above = {parent: self.look(parent) for parent in parents(path)}
            files = [at for at, entry in above.items() if not isinstance(entry, Directory | Absent)]
            if files:
                self.problems.append(f"{path}: {files[0]} is not a directory on this host")
                del self.claims[path]
            else:
                self.new_parents.update(at for at, entry in above.items() if entry == ABSENT)
                checked.update([folder, *above])
