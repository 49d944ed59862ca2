"""Keeps originals up to date when a package adds, replaces or removes a file at a managed path.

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


def take_over(disk: Disk, paths: Collection[str], shipped: Collection[str]) -> None:
    """Make what a package left at the changed paths their originals.

    `shipped` are the paths that now hold a package's own file. At any other, a package's script has
    only edited the config's file, which may hold a Secret, so that is not taken as the original.
    """
    tree, originals = disk.tree, disk.originals
    disk.expect_changes()
    for path in paths:
        if path in originals.inventory.claims:
            if path in shipped or tree.look(path) == ABSENT:
                originals.renew(path, path)
            for copy in (path + ending for ending in _SAVED):
                # It may hold a Secret's value.
                if not tree.difference(copy, originals.inventory.claims[path].entry):
                    tree.remove(copy)
        # A file that the host had may hold its operator's edits, so it stays the original.
        elif tree.look(path) != ABSENT and originals.look(own := path.rpartition(".")[0]) == ABSENT:
            originals.renew(own, path)
            tree.remove(path)
