"""dnf 4 and rpm, on RHEL and its relatives."""

import os
import re
import subprocess
from collections.abc import Collection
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

_DATABASES = ("/var/lib/rpm", "/usr/lib/sysimage/rpm")
_LOCKS = tuple(f"{folder}/.rpm.lock" for folder in _DATABASES)
_MAIN, _VARIABLES = "/etc/dnf/dnf.conf", ("/etc/yum/vars", "/etc/dnf/vars")
_REPOSITORIES = ("/etc/yum.repos.d", "/etc/yum/repos.d", "/etc/distro.repos.d")
_FIELDS = (
    r"--queryformat=%{NAME}:%{ARCH} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE} %{INSTALLTIME}\n"
)
_WARNING = re.compile(r"(?im)^(warning|unable to detect release version).*")
_OFFLINE = (
    *("--cacheonly", "--setopt=*.skip_if_unavailable=true"),
    *("--setopt=install_weak_deps=false", "--setopt=clean_requirements_on_remove=false"),
    # Signatures were checked with the download, by the settings of each file's repository.
    "--setopt=localpkg_gpgcheck=false",
)


class Dnf(UpgradingManager):
    database = tuple(f"{at}/{name}" for at in _DATABASES for name in ("rpmdb.sqlite", "Packages"))
    lists = "/var/cache/dnf/last_makecache"

    def __init__(self, folder: Path, program: str) -> None:
        self._workspace, self._program = Workspace(folder, ".rpm"), program

    async def canonical(self, name: str) -> str:
        return name.removesuffix(f":{os.uname().machine}").removesuffix(":noarch")

    def matches(self, version: str, pin: str) -> bool:
        """A config may leave out the epoch, and the release."""
        forms = (version, version.rpartition(":")[2])
        return any(pin.removeprefix("0:") in (form, form.rpartition("-")[0]) for form in forms)

    async def installed(self) -> Installed:
        rows = [line.split(" ") for line in (await run("rpm", "-qa", _FIELDS)).splitlines()]
        found: dict[str, tuple[str, ...]] = {}
        for full_name, version, _ in sorted(rows, key=lambda row: int(row[2])):
            # rpm lists the keys that it trusts as packages with no architecture.
            if not (name := await self.canonical(full_name)).endswith(":(none)"):
                found[name] = (*found.get(name, ()), version)
        return found

    async def is_as_shipped(self, path: str) -> bool:
        if (await commands.ask("rpm", "--query", "--file", "--", path)).returncode:
            return False
        verified = await commands.ask("rpm", "--verify", "--noscripts", "--file", "--", path)
        return not commands.reports_other_contents(verified.stdout, path)

    async def require_idle(self) -> None:
        await commands.require_unlocked(*_LOCKS)

    async def wait_until_idle(self) -> None:
        await commands.require_unlocked(*_LOCKS, seconds=commands.LOCK_SECONDS)

    async def refresh(self, layout: Layout) -> None:
        await blocking(self._workspace.copy_settings, layout, [_MAIN, *_VARIABLES, *_REPOSITORIES])
        if (done := await self._ask("--refresh", "makecache")).returncode:
            raise Failure(f"dnf cannot refresh the package lists: {_errors(done)}")

    async def resolve(self, wanted: Versions) -> Transaction:
        done, install = await self._download("--allowerasing", "install", *_specs(wanted))
        if done.returncode:
            raise Unsupported(f"dnf cannot install the packages: {_errors(done)}")
        return Transaction(install, _removals(done) - install.keys())

    async def upgradable(self, held: Collection[str]) -> Collection[str]:
        words = ("repoquery", "--upgrades", "--queryformat=%{name}", *_excluding(held))
        if (done := await self._ask("--cacheonly", "--quiet", *words)).returncode:
            raise Failure(f"dnf cannot list the upgrades: {_errors(done)}")
        return set(done.stdout.split())

    async def resolve_upgrade(self, held: Collection[str]) -> Transaction:
        done, install = await self._download("upgrade", *_excluding(held))
        if done.returncode:
            raise Failure(f"dnf cannot upgrade the packages: {_errors(done)}")
        return Transaction(install, _removals(done) - install.keys())

    async def fetch(self, versions: Versions) -> None:
        for name, version in versions.items():
            if not await self.has_file(name, version):
                is_installed = version in (await self.installed()).get(name, ())
                verb = "reinstall" if is_installed else "install"
                await self._download(verb, *_specs({name: version}))

    async def has_file(self, name: str, version: str) -> bool:
        return await anyio.Path(self._workspace.file(name, version)).exists()

    async def drop_files(self, keep: Collection[Release]) -> None:
        await blocking(self._workspace.drop_others, keep)

    async def can_install(self, versions: Versions, removable: Collection[str]) -> bool:
        removals = await self._rehearse(*self._install(versions))
        return removals is not None and removals - versions.keys() <= set(removable)

    async def install(self, versions: Versions) -> None:
        await self._change(f"install {listed(sorted(versions))}", *self._install(versions))

    async def mark_dependencies(self, names: Collection[str]) -> None:
        await self._change("mark dependencies", "mark", "remove", *_specs(dict.fromkeys(names, "")))

    async def mark_wanted(self, names: Collection[str]) -> None:
        await self._change("mark packages", "mark", "install", *_specs(dict.fromkeys(names, "")))

    async def chosen(self) -> Collection[str]:
        words = ("repoquery", "--userinstalled", "--queryformat=%{name}:%{arch}")
        if (done := await self._ask(*_OFFLINE, "--quiet", *words)).returncode:
            raise Failure(f"dnf cannot list the installed packages: {_errors(done)}")
        return [await self.canonical(name) for name in done.stdout.split()]

    async def removal(self, names: Collection[str]) -> Collection[str] | None:
        removals = await self._rehearse("remove", *_specs(dict.fromkeys(names, "")))
        # dnf's table gives names without their architectures.
        bare = {name.partition(":")[0] for name in names}
        return None if removals is None else (removals - bare).union(names)

    async def remove(self, names: Collection[str]) -> None:
        specs = _specs(dict.fromkeys(names, ""))
        await self._change(f"remove {listed(sorted(names))}", "remove", *specs)

    def _install(self, versions: Versions) -> list[str]:
        files = (str(self._workspace.file(name, version)) for name, version in versions.items())
        return ["--allowerasing", "install", *files]

    async def _download(self, *words: str) -> tuple[subprocess.CompletedProcess[str], Versions]:
        folder = await blocking(lambda: self._workspace.folder("incoming", empty=True))
        done = await self._ask("--assumeyes", "--downloadonly", f"--destdir={folder}", *words)
        versions = {}
        for file in [] if done.returncode else await blocking(lambda: list(folder.glob("*.rpm"))):
            header = await run("rpm", "-qp", "--nosignature", _FIELDS, str(file))
            name, version, _ = header.split()
            versions[name := await self.canonical(name)] = version
            await blocking(self._workspace.keep, file, name, version)
        return done, versions

    async def _rehearse(self, *words: str) -> frozenset[str] | None:
        done = await self._ask(*_OFFLINE, "--assumeno", *words)
        return _removals(done) if "Dependencies resolved." in done.stdout else None

    async def _change(self, what: str, *words: str) -> None:
        await commands.change(what, *await self._command(), *_OFFLINE, "--assumeyes", *words)

    async def _ask(self, *words: str) -> subprocess.CompletedProcess[str]:
        return await commands.ask(*await self._command(), *words)

    async def _command(self) -> list[str]:
        settings = self._workspace.settings
        options = [f"--setopt=cachedir={self._workspace.root}/dnf"]
        for name, folders in (("reposdir", _REPOSITORIES), ("varsdir", _VARIABLES)):
            options.append(f"--setopt={name}={','.join(f'{settings}{it}' for it in folders)}")
        if await anyio.Path(main := f"{settings}{_MAIN}").exists():
            options.append(f"--config={main}")
        return [self._program, *options]


def _specs(versions: Versions) -> list[str]:
    parts = ((*name.partition(":")[::2], version) for name, version in versions.items())
    return [name + f"-{it}" * bool(it) + f".{arch}" * bool(arch) for name, arch, it in parts]


def _excluding(names: Collection[str]) -> list[str]:
    return [f"--exclude={spec}" for spec in _specs(dict.fromkeys(names, ""))]


def _removals(done: subprocess.CompletedProcess[str]) -> frozenset[str]:
    """Read what dnf's table of a transaction says that it would remove or replace."""
    sections = "".join(re.findall(r"(?m)^Removing.*:\n((?: .*\n)*)", done.stdout))
    replaced = re.findall(r"(?m)^ +replacing +(\S+)\.\w+ ", done.stdout)
    return frozenset(re.findall(r"(?m)^ (\S+)", sections) + replaced)


def _errors(done: subprocess.CompletedProcess[str]) -> str:
    """Quote dnf's errors, without the repository's settings, which may include a password."""
    return commands.quoted(_WARNING.sub("", done.stderr.partition("Problem repository")[0]))
