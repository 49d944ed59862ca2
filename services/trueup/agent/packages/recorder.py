"""A sandbox's package manager. It runs nothing, and notes what a real one would be asked to do."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from trueup.agent.files.tree import Tree
from trueup.agent.hosts.threads import blocking
from trueup.agent.packages.manager import PackageManager, Transaction
from trueup.agent.rules.packages import Installed, Versions

DATABASE = "/var/lib/sandbox-packages"
"""It has a line of NAME=VERSION for each installed package."""
_NEWEST = "newest"


@dataclass
class Recorder(PackageManager):
    tree: Tree
    record: Callable[[str], None]
    database: tuple[str, ...] = (DATABASE,)

    async def installed(self) -> Installed:
        return {name: (version,) for name, version in (await blocking(self._read)).items()}

    async def resolve(self, wanted: Versions) -> Transaction:
        have = await blocking(self._read)
        versions = {name: pin or have.get(name, _NEWEST) for name, pin in wanted.items()}
        return Transaction(dict(versions.items() - have.items()))

    async def fetch(self, versions: Versions) -> None:
        """Do nothing, as a sandbox installs packages without downloading them."""

    async def install(self, versions: Versions) -> None:
        await blocking(self._change, "install", versions)

    async def remove(self, names: Collection[str]) -> None:
        await blocking(self._change, "remove", dict.fromkeys(names, ""))

    def _read(self) -> Versions:
        lines = (self.tree.get(DATABASE) or b"").decode(errors="replace").split()
        return dict(line.partition("=")[::2] for line in lines)

    def _change(self, verb: str, versions: Versions) -> None:
        for name, version in sorted(versions.items()):
            self.record(f"{verb} {name}" + f"={version}" * (version not in ("", _NEWEST)))
        after = sorted((self._read() | versions).items())
        self.tree.put(DATABASE, "".join(f"{name}={it}\n" for name, it in after if it).encode())
