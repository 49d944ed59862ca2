"""apt and dpkg, on Debian and its relatives."""

import contextlib
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path

import anyio

from trueup.agent.control import Unsupported
from trueup.agent.files.layout import Layout
from trueup.agent.hosts.programs import run
from trueup.agent.hosts.threads import blocking
from trueup.agent.packages import commands
from trueup.agent.packages.manager import Release, Transaction, UpgradingManager
from trueup.agent.packages.workspace import Workspace
from trueup.agent.rules.packages import Installed, Versions
from trueup.core.domain.failure import Failure
from trueup.core.domain.wording import listed

_LOCKS = ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock")
_UNFINISHED = anyio.Path("/var/lib/dpkg/updates")
_KEEP_CONFFILES = ("--force-confdef", "--force-confold")
_NO_SOURCES = (
    *("-oDir::Etc::sourcelist=/dev/null", "-oDir::Etc::sourceparts=/dev/null"),
    *("-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="),
)
_UNASKED = ("--yes", "--allow-downgrades")
"""A simulation needs these too, or it would not refuse to change a held or essential package."""
_OFFLINE = (
    *_NO_SOURCES,
    *_UNASKED,
    *("-oAPT::Get::AutomaticRemove=false", "-oAPT::Get::Purge=false"),
    *(f"-oDPkg::Options::={option}" for option in _KEEP_CONFFILES),
    f"-oDPkg::Lock::Timeout={commands.LOCK_SECONDS}",
)
_LATE_SETTINGS = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Update::Error-Mode "any";
APT::Cmd::Pattern-Only "true";
APT::Get::AutomaticRemove "false";
Acquire::Languages "none";
"""


class Apt(UpgradingManager):
    database = ("/var/lib/dpkg/status",)
    lists = "/var/lib/apt/lists"

    def __init__(self, folder: Path) -> None:
        self._workspace, self._native = Workspace(folder, ".deb"), ""

    async def canonical(self, name: str) -> str:
        self._native = self._native or (await run("dpkg", "--print-architecture")).strip()
        return name.removesuffix(f":{self._native}").removesuffix(":all")

    async def installed(self) -> Installed:
        fields = "${Package}:${Architecture} ${db:Status-Status} ${Version}\\n"
        found = {}
        for line in (await run("dpkg-query", "--show", f"--showformat={fields}")).splitlines():
            name, status, version = line.split(" ")
            if status not in ("not-installed", "config-files"):
                whole = status == "installed" or status.startswith("triggers-")
                found[await self.canonical(name)] = (version,) * whole
        return found

    async def is_as_shipped(self, path: str) -> bool:
        # A package may list under /bin or /lib what is now under /usr.
        for listed_as in dict.fromkeys((path, path.removeprefix("/usr"))):
            found = await commands.ask("dpkg-query", "--search", "--", listed_as)
            if not found.returncode:
                owners = found.stdout.splitlines()[-1].partition(": ")[0].split(", ")
                verified = await commands.ask("dpkg", "--verify", "--", *owners)
                return not commands.reports_other_contents(verified.stdout, listed_as)
        return False

    async def require_idle(self) -> None:
        await commands.require_unlocked(*_LOCKS)
        if await _was_interrupted():
            raise Failure("dpkg was interrupted; run `dpkg --configure -a` on the node")

    async def wait_until_idle(self) -> None:
        await commands.require_unlocked(*_LOCKS, seconds=commands.LOCK_SECONDS)
        if await _was_interrupted():
            # A failure is harmless: an unfinished package is about to be reinstalled or removed.
            with contextlib.suppress(Failure):
                await commands.change("go on", "dpkg", *_KEEP_CONFFILES, "--configure", "--pending")

    async def refresh(self, layout: Layout) -> None:
        await blocking(self._configure, layout)
        if (done := await self._online("update")).returncode:
            raise Failure(f"apt-get cannot refresh the package lists: {_errors(done)}")

    async def resolve(self, wanted: Versions) -> Transaction:
        words = (f"{name}={pin}" if pin else name for name, pin in wanted.items())
        done = await self._online(*_UNASKED, "--simulate", "install", "--", *words)
        if done.returncode:
            raise Unsupported(f"apt-get cannot install the packages: {_errors(done)}")
        transaction = _transaction(done)
        await self._download(transaction.install)
        return transaction

    async def upgradable(self, held: Collection[str]) -> Collection[str]:
        return (await self._upgrade(held)).keys()

    async def resolve_upgrade(self, held: Collection[str]) -> Transaction:
        await self._download(versions := await self._upgrade(held))
        return Transaction(versions)

    async def fetch(self, versions: Versions) -> None:
        for name, version in versions.items():
            with contextlib.suppress(Failure):
                await self._download({name: version})

    async def has_file(self, name: str, version: str) -> bool:
        return await anyio.Path(self._workspace.file(name, version)).exists()

    async def drop_files(self, keep: Collection[Release]) -> None:
        await blocking(self._workspace.drop_others, keep)

    async def can_install(self, versions: Versions, removable: Collection[str]) -> bool:
        words = ("--simulate", "install", *self._files(versions))
        done = await commands.ask("apt-get", *_OFFLINE, *words)
        return not done.returncode and _transaction(done).remove <= set(removable)

    async def install(self, versions: Versions) -> None:
        words = ("--mark-auto", "install", *self._files(versions))
        await commands.change(f"install {listed(sorted(versions))}", "apt-get", *_OFFLINE, *words)

    async def mark_wanted(self, names: Collection[str]) -> None:
        await run("apt-mark", *_NO_SOURCES, "manual", "--", *names)

    async def chosen(self) -> Collection[str]:
        return (await run("apt-mark", *_NO_SOURCES, "showmanual")).split()

    async def removal(self, names: Collection[str]) -> Collection[str] | None:
        done = await commands.ask("apt-get", *_OFFLINE, "--simulate", "remove", "--", *names)
        return None if done.returncode else _transaction(done).remove

    async def remove(self, names: Collection[str]) -> None:
        # Purging would also delete the data of many a package, which no rollback could bring back.
        words = ("remove", "--", *names)
        await commands.change(f"remove {listed(sorted(names))}", "apt-get", *_OFFLINE, *words)

    async def _upgrade(self, held: Collection[str]) -> Versions:
        installed, folder = await self.installed(), self._workspace.settings / "etc/apt"
        pins = (
            f"Package: {name}\nPin: version {version}\nPin-Priority: 1001\n\n"
            for name in held
            for version in installed.get(name, ())
        )
        # Of two pins for one package, apt goes by the first that it reads.
        own, ours = anyio.Path(folder / "preferences"), anyio.Path(folder / "trueup-preferences")
        hosts_pins = await own.read_bytes() if await own.exists() else b""
        await ours.write_bytes("".join(pins).encode() + hosts_pins)
        words = (f"-oDir::Etc::preferences={ours}", "--simulate", "--with-new-pkgs", "upgrade")
        if (done := await self._online(*words)).returncode:
            raise Failure(f"apt-get cannot upgrade the packages: {_errors(done)}")
        return _transaction(done).install

    async def _download(self, versions: Versions) -> None:
        lacking = {name: it for name, it in versions.items() if not await self.has_file(name, it)}
        if not lacking:
            return
        folder = await blocking(self._download_folder)
        words = (f"{name}={version}" for name, version in lacking.items())
        if (done := await self._online("download", "--", *words, cwd=folder)).returncode:
            raise Failure(f"apt-get cannot download the packages: {_errors(done)}")
        fields = "--showformat=${Package}:${Architecture} ${Version}"
        for file in await blocking(lambda: list(folder.glob("*.deb"))):
            name, version = (await run("dpkg-deb", "--show", fields, str(file))).split()
            await blocking(self._workspace.keep, file, await self.canonical(name), version)

    async def _online(
        self, *words: str, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        """apt reads APT_CONFIG before the host's settings, and --config-file after them."""
        early, late = (self._workspace.settings / name for name in ("early.conf", "late.conf"))
        argv = ("apt-get", "--quiet", f"--config-file={late}", *words)
        return await commands.ask(*argv, env={"APT_CONFIG": str(early)}, cwd=cwd)

    def _configure(self, layout: Layout) -> None:
        workspace = self._workspace
        workspace.copy_settings(layout, ["/etc/apt"])
        for name in ("apt.conf.d", "preferences.d", "sources.list.d"):
            workspace.folder(f"settings/etc/apt/{name}")
        etc = workspace.settings / "etc/apt"
        (workspace.settings / "early.conf").write_text(f'Dir::Etc "{etc}";\n')
        places = {
            "Dir::State::lists": workspace.folder("lists"),
            "Dir::Cache": workspace.folder("apt"),
        }
        lines = (f'{name} "{place}";\n' for name, place in places.items())
        (workspace.settings / "late.conf").write_text(_LATE_SETTINGS + "".join(lines))

    def _download_folder(self) -> Path:
        folder = self._workspace.folder("incoming", empty=True)
        # apt downloads as this user, if the host has it and it may write there.
        with contextlib.suppress(LookupError):
            shutil.chown(folder, "_apt")
        return folder

    def _files(self, versions: Versions) -> Iterator[str]:
        return (str(self._workspace.file(name, version)) for name, version in versions.items())


async def _was_interrupted() -> bool:
    return any([path.name.isdecimal() async for path in _UNFINISHED.glob("*")])


def _transaction(simulated: subprocess.CompletedProcess[str]) -> Transaction:
    installs = re.findall(r"(?m)^Inst (\S+) (?:\[\S+\] )?\((\S+)", simulated.stdout)
    removals = re.findall(r"(?m)^(?:Remv|Purg) (\S+)", simulated.stdout)
    return Transaction(dict(installs), frozenset(removals))


def _errors(done: subprocess.CompletedProcess[str]) -> str:
    unmet = done.stdout.partition("have unmet dependencies:")[2]
    errors = re.findall(r"(?m)^(?:E|W(?=: GPG)): (.*)", done.stderr)
    return commands.quoted(f"{'; '.join(errors) or done.stderr} {unmet}")
