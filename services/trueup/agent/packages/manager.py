"""What trueup needs from a package manager. A crash may cut any call short."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from trueup.agent.files.layout import Layout
from trueup.agent.rules.packages import Installed, Versions

Release = tuple[str, str]
"""A package's name and version."""


@dataclass(frozen=True)
class Transaction:
    install: Versions
    remove: frozenset[str] = frozenset()


class PackageManager(Protocol):
    database: tuple[str, ...] = ()
    """Paths on the host, of which one changes whenever a package does."""

    async def canonical(self, name: str) -> str:
        """The name under which `installed` lists what a config calls NAME or NAME:ARCH."""
        return name

    def matches(self, version: str, pin: str) -> bool:
        return version == pin

    async def installed(self) -> Installed: ...

    async def is_as_shipped(self, path: str) -> bool:
        """Whether a package has the path, and the file's contents are the package's own."""
        return False

    async def require_idle(self) -> None:
        """Fail if another program is changing packages, or was interrupted as it did."""
        return

    async def wait_until_idle(self) -> None:
        """Wait for any change that an earlier agent left running, and recover from a power cut."""
        return

    async def refresh(self, layout: Layout) -> None:
        """Download the package lists of the repositories that the host has in this layout."""
        return

    async def resolve(self, wanted: Versions) -> Transaction:
        """Download all that it takes to install these."""

    async def fetch(self, versions: Versions) -> None:
        """Download those of these that the repositories still have."""

    async def has_file(self, name: str, version: str) -> bool:
        return True

    async def drop_files(self, keep: Collection[Release]) -> None:
        """Free what has been downloaded, other than these."""
        return

    async def can_install(self, versions: Versions, removable: Collection[str]) -> bool:
        """Whether these downloads can be installed, removing no package but the removable."""
        return True

    async def install(self, versions: Versions) -> None:
        """Install downloads."""

    async def mark_dependencies(self, names: Collection[str]) -> None:
        """Mark these as mere dependencies, if installing them has not done so."""
        return

    async def mark_wanted(self, names: Collection[str]) -> None:
        """Keep the host's own clean-up of dependencies from removing these."""
        return

    async def chosen(self) -> Collection[str]:
        """The installed packages that are not marked as mere dependencies."""
        return ()

    async def removal(self, names: Collection[str]) -> Collection[str] | None:
        """All that would go if these were removed, or None if they cannot be."""
        return names

    async def remove(self, names: Collection[str]) -> None: ...


class UpgradingManager(PackageManager, Protocol):
    lists: str
    """A path that changes when the host refreshes its own package lists."""

    async def upgradable(self, held: Collection[str]) -> Collection[str]:
        """The packages that have a newer version in the last refreshed lists."""

    async def resolve_upgrade(self, held: Collection[str]) -> Transaction:
        """Download all that it takes to upgrade every package but the held ones."""
