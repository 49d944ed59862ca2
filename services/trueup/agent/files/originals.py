"""What the host had at each path before trueup first wrote there. Every call blocks."""

import contextlib
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from trueup.agent.control import Unsupported
from trueup.agent.files import keys
from trueup.agent.files.entries import ABSENT, Directory, Entry, File
from trueup.agent.files.key_access import KeyOwner
from trueup.agent.files.layout import Claim, Layout
from trueup.agent.files.state import PRIVATE, StateFiles
from trueup.agent.files.tree import Tree
from trueup.core.domain.digests import of_bytes
from trueup.core.domain.failure import Failure
from trueup_schemas.base import Struct


class Shipped(Struct, tag=True):
    """The original is whatever the running image has at the path, so it changes with the image."""


class Shared(Struct, tag=True):
    """The original is the file as it is now, without trueup's lines.

    A saved copy would lose the keys that others have added since, and bring back revoked ones.
    """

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
    key_owners: dict[str, KeyOwner] = {}
    writing: bool = False
    """A write has begun and not ended, so what differs from the claims may be trueup's doing."""
    spare: tuple[str, ...] = ()
    """Paths that a change on trial restored. Their originals stay, in case the guard undoes it."""


class LostOriginal(Unsupported):
    """Both copies of a file that trueup replaced are damaged or missing."""


class Originals:
    """`folder` is a directory in `state`. `factory` holds the image's own /etc, if it keeps one."""

    def __init__(self, tree: Tree, factory: Tree | None, state: Tree, folder: str) -> None:
        self._tree, self._factory, self._folder = tree, factory, folder
        self._state, self._path = StateFiles(state), f"{folder}/inventory.json"
        stored = self._state.get(self._path)
        self.stored = stored is not None
        try:
            found = Inventory() if stored is None else msgspec.json.decode(stored, type=Inventory)
        except msgspec.DecodeError:
            raise self.lost() from None
        self._set_inventory(found)
        for digest in _copies(self.inventory):
            self._state.repair(f"{folder}/{digest}")

    def lost(self) -> Failure:
        return Failure(
            f"{self._state.tree.root}{self._path} is damaged or missing, so the agent cannot tell "
            "which files it wrote; restore it, or write {} to it to keep the files as they are"
        )

    def look(self, path: str) -> Entry:
        match self.inventory.originals.get(path):
            case None:
                return self._tree.look(path)
            case Shipped():
                return self._factory.look(path) if self._factory else ABSENT
            case Shared(existed=existed):
                if not isinstance(found := self._tree.look(path), File):
                    return found
                data = b"".join(self.chunks(path))
                return replace(found, digest=of_bytes(data)) if data or existed else ABSENT
            case File() as entry if self._tree.look(path) == ABSENT and not self._copy(entry):
                # Removing the file is how an operator gives up an original that is lost.
                return ABSENT
            case entry:
                return entry

    def chunks(self, path: str) -> Iterable[bytes]:
        match self.inventory.originals.get(path):
            case Shipped() if self._factory:
                return self._factory.chunks(path)
            case Shared():
                return [keys.others(self._tree.read(path))]
            case File() as original:
                if copy := self._copy(original):
                    return self._state.tree.chunks(copy)
                found = self._tree.look(path)
                if not (isinstance(found, File) and found.digest == original.digest):
                    raise LostOriginal(
                        f"the agent's copy of the host's own {path} is damaged or missing; "
                        "put that file back, or remove it to go on without it"
                    )
        return self._tree.chunks(path)

    def attributes(self, path: str) -> dict[str, bytes]:
        return self._tree.attributes(path)

    def names(self, directory: str) -> list[str]:
        return sorted(self._recorded_in[directory].union(self._tree.names(directory)))

    def take(self, layout: Layout) -> dict[str, Original]:
        """Copy the originals of any new paths away, and return them all. `save` must follow."""
        known = dict(self.inventory.originals)
        for path in sorted(layout.claims.keys() | layout.new_parents):
            old = known.get(path)
            lost = isinstance(old, File) and not self._copy(old)
            if (old is None or isinstance(old, Shared)) and self._tree.writable(path):
                known[path] = _shared(layout, path) or self._take(path)
            elif lost:
                with contextlib.suppress(LostOriginal):
                    known[path] = self._take(path)
        return known

    def keep(self, layout: Layout) -> dict[str, Original]:
        """The originals that are still needed once the layout is written."""
        return {
            path: _shared(layout, path) or original
            for path, original in self.inventory.originals.items()
            if path in layout.claims or path in layout.new_parents
        }

    def renew(self, path: str, source: str) -> None:
        """Take what is now at `source` as the original of a path."""
        if isinstance(entry := self._tree.look(source), File):
            self._state.stream(f"{self._folder}/{entry.digest}", partial(self._tree.chunks, source))
            entry = replace(entry, attributes=self._tree.attributes(source))
        self.save(replace(self.inventory, originals=self.inventory.originals | {path: entry}))

    def save_edits(self) -> None:
        """Copy away the files that others have edited, as a write is about to replace them."""
        for path, claim in () if self.inventory.writing else sorted(self.inventory.claims.items()):
            found, written = self._tree.look(path), claim.entry
            if claim.lines or not (isinstance(found, File) and isinstance(written, File)):
                continue
            if found.digest != written.digest:
                # A full disk must not stop a rollback.
                with contextlib.suppress(OSError):
                    self.set_aside(path, self._tree.chunks(path))

    def set_aside(self, path: str, contents: Iterable[bytes]) -> None:
        """Keep a file for the operator. The agent never reads it again."""
        self._state.tree.write(f"/edits{path}", PRIVATE, contents)
        self._state.tree.sync()

    def adopt(self, claims: Mapping[str, Claim], passwords: Mapping[str, str]) -> None:
        """Take as trueup's own what Ignition wrote for it before the agent first ran."""
        # A directory may well have been there before Ignition, and a shared file is others' too.
        claims = {
            p: c for p, c in claims.items() if not (isinstance(c.entry, Directory) or c.lines)
        }
        adopted = Inventory(
            originals={path: Shipped() if path.startswith("/etc/") else ABSENT for path in claims},
            claims=claims,
            passwords={name: Password(original="*", wanted=v) for name, v in passwords.items()},
        )
        self._set_inventory(adopted)

    def save(self, inventory: Inventory) -> None:
        if inventory == self.inventory and self.stored:
            return
        self._state.put(self._path, msgspec.json.encode(inventory))
        dropped = _copies(self.inventory) - _copies(inventory)
        self._set_inventory(inventory)
        self.stored = True
        for digest in dropped:
            self._state.remove(f"{self._folder}/{digest}")

    def _set_inventory(self, inventory: Inventory) -> None:
        self.inventory, self._recorded_in = inventory, defaultdict[str, set[str]](set)
        for directory, name in map(posixpath.split, inventory.originals):
            self._recorded_in[directory].add(name)

    def _copy(self, original: File) -> str | None:
        return self._state.find(f"{self._folder}/{original.digest}")

    def _take(self, path: str) -> Entry | Shipped:
        entry = self.look(path)
        if self._factory and path.startswith("/etc/") and self._factory.look(path) == entry:
            return Shipped()
        if isinstance(entry, File):
            if not self._copy(entry):
                self._state.stream(f"{self._folder}/{entry.digest}", partial(self.chunks, path))
            if not self._copy(entry):
                self._state.remove(f"{self._folder}/{entry.digest}")
                raise Failure(f"{path} changed while it was being copied; stop what writes to it")
            return replace(entry, attributes=self._tree.attributes(path))
        return entry


def _shared(layout: Layout, path: str) -> Shared | None:
    claim = layout.claims.get(path)
    return Shared(existed=layout.original(path) != ABSENT) if claim and claim.lines else None


def _copies(inventory: Inventory) -> set[str]:
    return {entry.digest for entry in inventory.originals.values() if isinstance(entry, File)}
