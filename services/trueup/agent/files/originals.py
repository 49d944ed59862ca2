"""What the host had at each path before trueup first wrote there. Every call blocks."""

import contextlib
import posixpath
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from trueup.agent.files import keys
from trueup.agent.files.entries import ABSENT, Directory, Entry, File
from trueup.agent.files.layout import Claim, Layout
from trueup.agent.files.tree import Tree
from trueup.domain.digests import of_bytes
from trueup.runtime.errors import Failure
from trueup_schemas.base import Struct


class Shipped(Struct, tag=True):
    """Whatever the running image has there, which may change with the image."""


class Shared(Struct, tag=True):
    """Whatever others have in the file now. A copy would lose their keys, and revive old ones."""

    existed: bool


Original = Entry | Shipped | Shared


class Password(Struct, array_like=True):
    original: str
    wanted: str


class Inventory(Struct):
    """All that trueup has touched in one root. Nothing is touched before it is listed here."""

    originals: dict[str, Original] = {}
    claims: dict[str, Claim] = {}
    passwords: dict[str, Password] = {}
    writing: bool = False
    """A write has begun and not ended, so what differs from the claims may be trueup's doing."""


class Originals:
    """`folder` is a directory in `state`. `factory` holds the image's own /etc, if it keeps one."""

    def __init__(self, tree: Tree, factory: Tree | None, state: Tree, folder: str) -> None:
        self._tree, self._factory, self._state, self._folder = tree, factory, state, folder
        self._path = f"{folder}/inventory.json"
        stored = state.get(self._path)
        self.stored = stored is not None
        try:
            self.inventory = msgspec.json.decode(stored or b"{}", type=Inventory)
        except msgspec.DecodeError:
            raise Failure(f"{state.root}{self._path} is damaged; restore it") from None

    def look(self, path: str) -> Entry:
        match self.inventory.originals.get(path):
            case None:
                return self._tree.look(path)
            case Shipped():
                return self._factory.look(path) if self._factory else ABSENT
            case Shared(existed=existed):
                if not isinstance(found := self._tree.look(path), File):
                    return found
                data = self.read(path)
                return replace(found, digest=of_bytes(data)) if data or existed else ABSENT
            case entry:
                return entry

    def read(self, path: str) -> bytes:
        match self.inventory.originals.get(path):
            case Shipped() if self._factory:
                return self._factory.read(path)
            case Shared():
                return keys.others(self._tree.read(path))
            case File(digest=digest):
                return self._state.read(f"{self._folder}/{digest}")
        return self._tree.read(path)

    def names(self, directory: str) -> list[str]:
        recorded = (posixpath.split(path) for path in self.inventory.originals)
        names = {name for parent, name in recorded if parent == directory}
        return sorted(names.union(self._tree.names(directory)))

    def take(self, layout: Layout) -> dict[str, Original]:
        """The originals, with those of any new paths copied away. `save` must follow."""
        known = dict(self.inventory.originals)
        for path in layout.claims.keys() | layout.scaffold:
            if (path not in known or isinstance(known[path], Shared)) and self._tree.writable(path):
                known[path] = _shared(layout, path) or self._take(path)
        return known

    def keep(self, layout: Layout) -> dict[str, Original]:
        """The originals that are still needed once the layout is written."""
        return {
            path: _shared(layout, path) or original
            for path, original in self.inventory.originals.items()
            if path in layout.claims or path in layout.scaffold
        }

    def rescue_edits(self) -> None:
        """Copy away the files that others have edited, as a write is about to replace them."""
        for path, claim in () if self.inventory.writing else self.inventory.claims.items():
            found, written = self._tree.look(path), claim.entry
            if claim.lines or not (isinstance(found, File) and isinstance(written, File)):
                continue
            if found.digest != written.digest:
                # A full disk must not stop a rollback.
                with contextlib.suppress(OSError):
                    self._state.put(f"/edits{path}", self._tree.read(path), 0o600)

    def presume(self, claims: Mapping[str, Claim], passwords: Mapping[str, str]) -> None:
        """Take as trueup's own what Ignition wrote for it before the agent first ran."""
        # A directory may well have been there before Ignition, and a shared file is others' too.
        claims = {
            p: c for p, c in claims.items() if not (isinstance(c.entry, Directory) or c.lines)
        }
        self.inventory = Inventory(
            originals={path: Shipped() if path.startswith("/etc/") else ABSENT for path in claims},
            claims=claims,
            passwords={name: Password(original="*", wanted=v) for name, v in passwords.items()},
        )

    def save(self, inventory: Inventory) -> None:
        if inventory == self.inventory and self.stored:
            return
        self._state.put(self._path, msgspec.json.encode(inventory), 0o600)
        dropped = _copies(self.inventory) - _copies(inventory)
        self.inventory, self.stored = inventory, True
        for digest in dropped:
            self._state.remove(f"{self._folder}/{digest}")

    def _take(self, path: str) -> Entry | Shipped:
        entry = self.look(path)
        if self._factory and path.startswith("/etc/") and self._factory.look(path) == entry:
            return Shipped()
        if isinstance(entry, File):
            self._state.put(f"{self._folder}/{entry.digest}", self.read(path), 0o600)
            return replace(entry, attributes=self._tree.attributes(path))
        return entry


def _shared(layout: Layout, path: str) -> Shared | None:
    claim = layout.claims.get(path)
    return Shared(existed=layout.original(path) != ABSENT) if claim and claim.lines else None


def _copies(inventory: Inventory) -> set[str]:
    return {each.digest for each in inventory.originals.values() if isinstance(each, File)}
