"""Undoes the files that were built into an image and that the node's config has since dropped.

An image holds copies of its config's files under /etc. When the node keeps the image for a later
config, such a copy must not be restored as the file's original. The original is the base image's
own file, if it had one.
"""

from collections.abc import Iterable
from functools import partial

import msgspec

from trueup.agent.files.entries import Entry, File, resolve
from trueup.agent.files.layout import Cause, Layout, Pristine
from trueup.core.domain.failure import Failure
from trueup.core.ignition.image_entries import BASE_FOLDER, COPIES_FILE, COPY_BIT


class WithoutCopies:
    """A host as it would be if neither the agent nor the builder had put a config on it."""

    def __init__(self, host: Pristine) -> None:
        self._host, self._causes = host, dict[str, Cause]()
        for path, unit in _listed_copies(host).items():
            found = host.look(place := resolve(path, host.look))
            # Without the bit, the file is the host's own or was made by a step of the build.
            if isinstance(found, File) and found.mode & COPY_BIT:
                self._causes[place] = Cause(kind="units" if unit else "files", name=unit or path)

    def look(self, path: str) -> Entry:
        return self._host.look(self._source(path))

    def chunks(self, path: str) -> Iterable[bytes]:
        return self._host.chunks(self._source(path))

    def attributes(self, path: str) -> dict[str, bytes]:
        return self._host.attributes(self._source(path))

    def names(self, directory: str) -> Iterable[str]:
        return self._host.names(directory)

    def take_back(self, layout: Layout) -> None:
        """Claim each copy that the config does not, so that it is replaced or removed."""
        for path in sorted(self._causes.keys() - layout.claims.keys() - layout.new_parents):
            if isinstance(entry := self.look(path), File):
                layout.add_contents(partial(self.chunks, path))
            layout.claim(path, entry, self._causes[path])

    def _source(self, path: str) -> str:
        return BASE_FOLDER + path if path in self._causes else path


def _listed_copies(host: Pristine) -> dict[str, str]:
    if not isinstance(host.look(COPIES_FILE), File):
        return {}
    try:
        return msgspec.json.decode(b"".join(host.chunks(COPIES_FILE)), type=dict[str, str])
    except msgspec.DecodeError:
        raise Failure(f"the image's {COPIES_FILE} is damaged; rebuild the image") from None
