"""What can be at a path, and how a path is followed without leaving its root."""

import os
from collections.abc import Callable

from trueup.agent.control import Unsupported
from trueup_schemas.base import Struct

MAX_LINKS = 40
"""As many as Linux follows."""


class Absent(Struct, tag=True):
    pass


class File(Struct, tag=True):
    digest: str
    mode: int
    uid: int
    gid: int
    attributes: dict[str, bytes] = {}
    """Extended attributes, such as ACLs. They are put back with an original, and never compared."""


class Directory(Struct, tag=True):
    mode: int
    uid: int
    gid: int


class Symlink(Struct, tag=True):
    target: str
    uid: int = 0
    gid: int = 0


class HardLink(Struct, tag=True):
    target: str


class Special(Struct, tag=True):
    """A device, a socket or a pipe. It could not be put back, so it is never replaced."""


Entry = Absent | File | Directory | Symlink | HardLink | Special
ABSENT = Absent()


def resolve(path: str, look: Callable[[str], Entry], *, follow: bool = False) -> str:
    """The same place by a path with no link above it, or with none at all if `follow`.

    Links are read as in a chroot: `/` is the root, and `..` stops there.
    """
    done, todo, links = "", path.split("/")[::-1], 0
    while todo:
        name = todo.pop()
        if name in ("", ".", ".."):
            done = done.rpartition("/")[0] if name == ".." else done
            continue
        here = f"{done}/{name}"
        entry = look(here) if todo or follow else ABSENT
        if not isinstance(entry, Symlink):
            done = here
            continue
        # Anyone could point a link in their own home at a file that only root may write.
        if entry.uid not in (0, os.geteuid()):
            raise Unsupported(f"{here} is a link that root does not own; remove it")
        if (links := links + 1) > MAX_LINKS:
            raise Unsupported(f"{here} is a loop of links; remove it")
        done = "" if entry.target.startswith("/") else done
        todo += entry.target.split("/")[::-1]
    return done or "/"


def parents(path: str) -> list[str]:
    """The directories above a path, nearest first, without the root."""
    above = []
    while path := path.rpartition("/")[0]:
        above.append(path)
    return above
