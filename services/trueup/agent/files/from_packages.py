"""Updates a managed file's saved original when a package adds, replaces or removes that file.

Otherwise, taking the file out of the config would bring back what the package no longer has, or
delete what it has now. Every call blocks.
"""

from collections.abc import Collection, Mapping

from trueup.agent.files.disk import Disk
from trueup.agent.files.entries import ABSENT, Entry, File

_NEW = (".dpkg-dist", ".rpmnew")
"""The endings under which a package leaves its version of a file that it may not replace."""
_SAVED = (".rpmsave", ".rpmorig")
"""The endings under which rpm keeps a file that it has replaced or removed."""


def look(disk: Disk) -> dict[str, Entry]:
    claims = disk.originals.inventory.claims
    paths = (p for p, claim in claims.items() if isinstance(claim.entry, File) and not claim.lines)
    return {at: disk.tree.look(at) for path in paths for at in (path, *(path + it for it in _NEW))}


def changed(disk: Disk, before: Mapping[str, Entry]) -> list[str]:
    return [path for path, entry in before.items() if disk.tree.look(path) != entry]


def take_over(disk: Disk, paths: Collection[str], owned: Collection[str]) -> None:
    """Update the originals of the changed `paths`. `owned` lists those that a package now owns."""
    tree, originals = disk.tree, disk.originals
    disk.expect_changes()
    for path in paths:
        if path in originals.inventory.claims:
            if path in owned or tree.look(path) == ABSENT:
                originals.renew(path, path)
            for copy in (path + ending for ending in _SAVED):
                # It may hold a Secret's value.
                if not tree.difference(copy, originals.inventory.claims[path].entry):
                    tree.remove(copy)
        # A file that the host had may hold its operator's edits, so it stays the original.
        elif tree.look(path) != ABSENT and originals.look(own := path.rpartition(".")[0]) == ABSENT:
            originals.renew(own, path)
            tree.remove(path)
