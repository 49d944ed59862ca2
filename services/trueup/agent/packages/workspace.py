"""The folder that holds the agent's downloads and its copy of the repository settings.

It is outside the agent's private state, because apt downloads as a user of its own.
Every call blocks.
"""

import os
import re
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from trueup.agent.files.entries import Directory, File, parents
from trueup.agent.files.erasing import erase
from trueup.agent.files.layout import Layout
from trueup.agent.files.tree import Tree
from trueup.agent.packages.manager import Release
from trueup.core.domain.digests import of_values

FOLDER = Path("/var/cache/trueup")
_MAX_DEPTH = 4
_PATH = re.compile(rb"(?:(?<=file://)|(?<![\w./-]))/(?!/)[^\s\"';,\]]+")
"""A whole path in a settings file, bare or in a file: URL, and not a part of another URL."""


@dataclass(frozen=True)
class Workspace:
    root: Path
    suffix: str

    @property
    def settings(self) -> Path:
        return self.root / "settings"

    def folder(self, name: str, *, empty: bool = False) -> Path:
        if empty:
            erase(self.root / name)
        Tree(Path("/")).write(
            str((self.root / name).resolve()), Directory(mode=0o755, uid=0, gid=0)
        )
        return self.root / name

    def file(self, name: str, version: str) -> Path:
        return self.root / "packages" / f"{of_values(name, version)[:32]}{self.suffix}"

    def keep(self, download: Path, name: str, version: str) -> None:
        """Sync a download before it gets its name, so that a power cut leaves no partial file."""
        with download.open("rb") as file:
            os.fsync(file.fileno())
        self.folder("packages")
        download.replace(self.file(name, version))

    def drop_others(self, keep: Collection[Release]) -> None:
        for path in {*self.root.glob("packages/*")} - {self.file(*release) for release in keep}:
            path.unlink()

    def copy_settings(self, layout: Layout, paths: Collection[str]) -> None:
        """Copy these paths from a layout, and any of the config's files that they refer to."""
        own = Tree(self.folder("settings", empty=True))
        files = {found for path in paths for found in _files_under(layout, path, _MAX_DEPTH)}
        brought = {
            claim.cause.name.encode()
            for claim in layout.claims.values()
            if claim.cause.kind == "files" and isinstance(claim.entry, File)
        }
        named = set[str]()

        def redirect(path: re.Match[bytes]) -> bytes:
            if path[0] not in brought:
                return path[0]
            named.add(path[0].decode())
            return bytes(self.settings) + path[0]

        def copy(path: str) -> None:
            data = layout.read(path) or b""
            if path.endswith((".list", ".sources", ".repo", ".conf")) or ".conf.d/" in path:
                data = _PATH.sub(redirect, data)
            own.write(path, _as_private_as(layout, path), data)

        for path in files:
            copy(path)
        for path in named - files:
            copy(path)


def _as_private_as(layout: Layout, path: str) -> File:
    """The copy's folders are open to all, so its own mode must make up for a private folder."""
    entry = layout.look(path := layout.resolve(path, follow=True))
    if not isinstance(entry, File):
        return File(digest="", mode=0o600, uid=0, gid=0)
    folders = (layout.look(folder) for folder in parents(path))
    is_hidden = any(isinstance(it, Directory) and not it.mode & stat.S_IXOTH for it in folders)
    return replace(entry, mode=entry.mode & (0o700 if is_hidden else 0o755), attributes={})


def _files_under(layout: Layout, path: str, depth: int) -> Iterator[str]:
    if isinstance(layout.look(layout.resolve(path, follow=True)), File):
        yield path
    elif depth:
        for name in layout.names(path):
            yield from _files_under(layout, f"{path}/{name}", depth - 1)
