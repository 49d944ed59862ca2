"""What the host had at each path before trueup first wrote there. Every call blocks."""

import posixpath
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from trueup.agent.files.entries import ABSENT, Entry, File
from trueup.agent.files.layout import Claim
from trueup.agent.files.tree import Tree
from trueup.runtime.errors import Failure
from trueup_schemas.base import Struct


class Shipped(Struct, tag=True):
    """Whatever the running image has there, which may change with the image."""


class Password(Struct, array_like=True):
    original: str
    wanted: str


class Inventory(Struct):
    """All that trueup has touched in one root. Nothing is touched before it is listed here."""

    originals: dict[str, Entry | Shipped] = {}
    claims: dict[str, Claim] = {}
    passwords: dict[str, Password] = {}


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
            case entry:
                return entry

    def read(self, path: str) -> bytes:
        match self.inventory.originals.get(path):
            case Shipped() if self._factory:
                return self._factory.read(path)
            case File(digest=digest):
                return self._state.read(f"{self._folder}/{digest}")
        return self._tree.read(path)

    def names(self, directory: str) -> list[str]:
        recorded = (posixpath.split(path) for path in self.inventory.originals)
        names = {name for parent, name in recorded if parent == directory}
        return sorted(names.union(self._tree.names(directory)))

    def take(self, paths: Iterable[str]) -> dict[str, Entry | Shipped]:
        """The originals, with those of any new paths copied away. `save` must follow."""
        known = self.inventory.originals
        new = (path for path in paths if path not in known and self._tree.writable(path))
        return known | {path: self._take(path) for path in new}

    def presume(self, claims: Mapping[str, Claim], passwords: Mapping[str, str]) -> None:
        """Take as trueup's own what Ignition wrote for it before the agent first ran."""
        self.inventory = Inventory(
            originals={path: Shipped() if path.startswith("/etc/") else ABSENT for path in claims},
            claims=dict(claims),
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
        entry = self._tree.look(path)
        if self._factory and path.startswith("/etc/") and self._factory.look(path) == entry:
            return Shipped()
        if isinstance(entry, File):
            self._state.put(f"{self._folder}/{entry.digest}", self._tree.read(path), 0o600)
            return replace(entry, attributes=self._tree.attributes(path))
        return entry


def _copies(inventory: Inventory) -> set[str]:
    return {each.digest for each in inventory.originals.values() if isinstance(each, File)}
