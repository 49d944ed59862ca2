"""The agent's own files. Each is stored twice, so damage to one loses nothing. Every call blocks.

The agent needs these files to roll back, and nothing else has what is in them. A reader takes the
first copy that is intact, and repairs the other from it.
"""

import contextlib
import posixpath
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from trueup.agent.files.entries import File, Source
from trueup.agent.files.erasing import erase
from trueup.agent.files.tree import Tree

SPARE = "/spare"
"""The directory that holds the second copies, each under the path of the first."""

PRIVATE = File(digest="", mode=0o600, uid=0, gid=0)


def is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True


@dataclass(frozen=True)
class StateFiles:
    tree: Tree

    def get(self, path: str, intact: Callable[[bytes], bool] = is_json) -> bytes | None:
        """Return an intact copy or, failing that, the first as it is, which may be None."""
        with self.tree.folders:
            copies = {place: self.tree.get(place) for place in (path, SPARE + path)}
            good = next((data for data in copies.values() if data and intact(data)), None)
            if good is None:
                return copies[path]
            for place, data in copies.items():
                if data != good:
                    # A full disk must not stop a rollback.
                    with contextlib.suppress(OSError):
                        self.tree.put(place, good, PRIVATE.mode)
            return good

    def put(self, path: str, data: bytes) -> None:
        self.stream(path, lambda: [data])

    def stream(self, path: str, source: Source) -> None:
        with self.tree.folders:
            # The second copy is written first, so that a crash never leaves it out of date.
            for place in (SPARE + path, path):
                self.tree.write(place, PRIVATE, source())
                self.tree.sync()

    def find(self, path: str) -> str | None:
        """Where there is an intact copy of a file whose name is the digest of its contents."""
        return next((place for place in (path, SPARE + path) if self._matches_name(place)), None)

    def repair(self, path: str) -> None:
        """Repair either copy of a file that is named by its digest from the other, if possible."""
        for place, other in ((path, SPARE + path), (SPARE + path, path)):
            with contextlib.suppress(OSError):
                if not self._matches_name(place) and self._matches_name(other):
                    self.tree.write(place, PRIVATE, self.tree.chunks(other))
                    self.tree.sync()

    def names(self, directory: str) -> set[str]:
        return {*self.tree.names(directory), *self.tree.names(SPARE + directory)}

    def remove(self, path: str) -> None:
        for place in (SPARE + path, path):
            self.tree.remove(place)

    def erase(self, directory: str) -> None:
        for place in (SPARE + directory, directory):
            erase(self.tree.root / place[1:])

    def _matches_name(self, place: str) -> bool:
        found = self.tree.look(place)
        return isinstance(found, File) and found.digest == posixpath.basename(place)
