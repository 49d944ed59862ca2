"""The packages that a config names: staging them, installing them, and taking them back."""

from collections.abc import Awaitable, Callable, Collection, Iterable

import anyio
import msgspec
from msgspec.structs import replace

from trueup.agent.control import Goal, Unsupported
from trueup.agent.files.layout import Layout
from trueup.agent.files.state import StateFiles
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.threads import blocking
from trueup.agent.packages.detect import NO_MANAGER
from trueup.agent.packages.manager import PackageManager, Transaction
from trueup.agent.rules import packages as rules
from trueup.agent.rules.packages import Holdings, Installed, Plan, Versions
from trueup.core.domain.digests import of_values
from trueup.core.domain.failure import Failure
from trueup.core.domain.wording import listed
from trueup.core.runtime.logs import Log
from trueup_schemas.assignments import Drift
from trueup_schemas.base import Struct
from trueup_schemas.targets import Target

LayOut = Callable[[], Awaitable[Layout]]
"""Lays out the goal's files, which may set up a repository."""

_RECORD = "/packages.json"

log = Log("agent")


class Upgrades(Struct):
    """What a patch run has downloaded."""

    key: str = ""
    """A digest of the target and the installed packages that the download was made for."""
    runs: tuple[str, ...] = ()
    versions: Versions = {}
    replaced: Versions = {}
    """The version that the host had of each package in `versions`."""
    obsolete: tuple[str, ...] = ()
    """The packages that the upgrade may remove, as newer ones take their place."""


class Record(Struct):
    holdings: Holdings = Holdings()
    staged: Plan | None = None
    """The plan of the target that was staged last, until it has been carried out."""
    key: str = ""
    """A digest of all that the staged plan was made from."""
    begun: Plan | None = None
    """The plan that a rollback would reverse."""
    upgrades: Upgrades = Upgrades()


class ManagedPackages:
    def __init__(self, manager: PackageManager | None, tree: Tree, state: Tree) -> None:
        self._manager, self._tree, self._state = manager, tree, StateFiles(state)
        self._record: Record | None = None
        self._seen: tuple[object, Installed] = None, {}
        self.downloading = anyio.Lock()
        """Held while the package lists, or the repository settings beside them, are in use."""

    @property
    def manager(self) -> PackageManager:
        if self._manager is None:
            raise Unsupported(f"packages cannot be installed, as {NO_MANAGER}")
        return self._manager

    async def record(self) -> Record:
        if self._record is None:
            try:
                stored = await blocking(self._state.get, _RECORD)
                self._record = msgspec.json.decode(stored or b"{}", type=Record)
            except msgspec.DecodeError:
                raise Failure(
                    f"{self._state.tree.root}{_RECORD} is damaged, so the agent cannot tell which "
                    "packages it installed; restore it, or write {} to it to leave them all be"
                ) from None
        return self._record

    async def save(self, **changes: object) -> None:
        if (record := replace(await self.record(), **changes)) != self._record:
            await blocking(self._state.put, _RECORD, msgspec.json.encode(record))
            self._record = record

    async def wanted(self, goal: Goal) -> Versions:
        given = () if goal.target.layered else goal.spec.packages
        pairs = (package.partition("=")[::2] for package in given)
        return {await self.manager.canonical(name): pin for name, pin in pairs}

    async def stage(self, goal: Goal, lay_out: LayOut) -> Plan | None:
        """Download the packages for the goal and its rollback. Return None if nothing changes."""
        record, wanted = await self.record(), await self.wanted(goal)
        if not (wanted or record.holdings.wanted):
            await self.save(staged=None)
            return None
        if wanted != record.holdings.wanted and (dependencies := record.holdings.dependencies):
            # A dependency that someone has since asked for by name is the host's own from then on.
            adopted = dependencies.intersection(await self.manager.chosen())
            await self.save(holdings=record.holdings.without(adopted))
            record = await self.record()
        installed = await self.manager.installed()
        plan = rules.plan(record.holdings, installed, wanted, {})
        if rules.unmet(wanted, installed, self.manager.matches) or plan.undo:
            await self.manager.require_idle()
            key = of_values(goal.target, record.holdings, sorted(installed.items()))
            if record.staged and record.key == key and await self.has_files(record.staged.install):
                return record.staged
            async with self.downloading:
                plan = await self._download(plan, installed, lay_out)
            await self.save(staged=plan, key=key)
            return plan
        await self.save(staged=None)
        return None

    async def begin(self, goal: Goal) -> Plan | None:
        """Note the plan that takes the host to the goal. `add` and `finish` carry it out."""
        record, wanted = await self.record(), await self.wanted(goal)
        begun, plan = record.begun, record.staged
        if goal.is_rollback and begun and begun.before.wanted == wanted != begun.after.wanted:
            return begun.reversed()
        if goal.is_rollback or not (plan and plan.after.wanted == wanted):
            if wanted == record.holdings.wanted:
                return None
            plan = rules.plan(record.holdings, await self.manager.installed(), wanted, {})
        await self.save(holdings=plan.during, staged=plan, begun=plan)
        return plan

    async def add(self, plan: Plan, *, is_rollback: bool) -> None:
        manager = self.manager
        if plan.moves_any(await manager.installed()):
            await manager.wait_until_idle()
        if is_rollback:
            await self._put_back(plan)
        if lacking := _not_installed(plan.install, await manager.installed()):
            await self.install(lacking, plan.removable)

    async def install(self, versions: Versions, removable: Collection[str]) -> None:
        """Install these versions, unless that would remove a package that is not `removable`.

        This is checked again here because the host may have gained a package since staging.
        """
        if not await self.manager.can_install(versions, removable):
            names = listed(sorted(versions))
            raise Failure(f"{names} can no longer be installed, as the host's packages changed")
        await self.manager.install(versions)

    async def is_half_done(self, plan: Plan) -> bool:
        installed = await self.manager.installed()
        return any(installed.get(name) == () for name in plan.install)

    async def finish(self, plan: Plan) -> None:
        """Undo what the config no longer needs, mark what stays, and record the outcome."""
        # A package that goes back a version may let go of a dependency, or be held up by one.
        await self._remove(plan)
        if await self._put_back(plan):
            await self._remove(plan)
        holdings = plan.outcome(installed := await self.manager.installed())
        ours = {name for name, touched in holdings.touched.items() if not touched.earlier}
        if names := ours & holdings.wanted.keys() & installed.keys():
            await self.manager.mark_wanted(sorted(names))
        if names := holdings.dependencies & (plan.install | plan.undo).keys() & installed.keys():
            await self.manager.mark_dependencies(sorted(names))
        begun = (await self.record()).begun
        await self.save(holdings=holdings, staged=None, begun=begun if begun == plan else None)

    async def watched(self) -> tuple[str, ...]:
        return self.manager.database if (await self.record()).holdings.wanted else ()

    async def drift(self) -> list[Drift]:
        if not (wanted := (await self.record()).holdings.wanted):
            return []
        if (stamp := await self.stamp()) != self._seen[0]:
            self._seen = stamp, await self.manager.installed()
        installed, found = self._seen[1], []
        for name in rules.unmet(wanted, installed, self.manager.matches):
            # A package is only partly installed for a moment whenever the host upgrades it.
            if installed.get(name) != ():
                has = rules.newest(installed, name)
                difference = f"has the version {has}" if has else "not installed"
                found.append(Drift(path=f"package {name}", difference=difference))
        return found

    async def stamp(self) -> object:
        """A value that changes whenever a package does, and is read without running a program."""

        def look() -> object:
            paths = (self._tree.root / path[1:] for path in self.manager.database)
            found = (path.stat() for path in paths if path.exists())
            return [(it.st_ino, it.st_size, it.st_ctime_ns) for it in found]

        return await blocking(look)

    async def has_files(self, versions: Versions) -> bool:
        return all([await self.manager.has_file(*release) for release in versions.items()])

    async def prune(self, targets: Collection[Target]) -> None:
        if self._manager is None:
            return
        record = await self.record()
        is_due = any(target.patches == record.upgrades.runs for target in targets)
        keep = set(record.upgrades.versions.items() if is_due else ())
        for plan in filter(None, (record.staged, record.begun)):
            keep |= {*plan.install.items(), *plan.undo.items(), *plan.back.items()}
        installed = await self.manager.installed() if record.holdings.touched else {}
        for name, touched in record.holdings.touched.items():
            # A patch run may have brought a newer version, which a rollback would have to put back.
            versions = touched.earlier, touched.version, rules.newest(installed, name)
            keep |= {(name, version) for version in versions}
        await self.manager.drop_files(keep)

    async def _download(self, undoing: Plan, installed: Installed, lay_out: LayOut) -> Plan:
        manager, wanted, found = self.manager, undoing.after.wanted, Transaction({})
        # If trueup finished a package of the host's, an undo would take it for trueup's own.
        require_whole(installed, besides=undoing.before.touched)
        if unmet := rules.unmet(wanted, installed, manager.matches):
            await manager.refresh(await lay_out())
            # Satisfied pins are passed too, so that no dependency changes their versions.
            pins = {name: pin for name, pin in wanted.items() if pin}
            found = await manager.resolve(pins | unmet)
        plan = rules.plan(undoing.before, installed, wanted, found.install)
        after = {**installed, **{name: (version,) for name, version in found.install.items()}}
        require_whole(after, besides=after.keys() - wanted.keys())
        if names := sorted(rules.unmet(wanted, after, manager.matches)):
            raise Unsupported(
                f"no package is named {listed(names)}; give the name of what provides it"
            )
        if names := sorted(found.remove - plan.removable):
            raise Unsupported(f"installing {listed(sorted(unmet))} would remove {listed(names)}")
        for versions in (plan.undo, plan.back):
            if not await self.has_files(versions := {n: it for n, it in versions.items() if it}):
                await self._fetch_spares(versions, lay_out if not unmet else None)
        return plan

    async def _fetch_spares(self, versions: Versions, lay_out: LayOut | None) -> None:
        """Download the versions that an undo would need.

        A failure is only logged, so that a package can be removed even if its repository is gone.
        """
        try:
            if lay_out:
                await self.manager.refresh(await lay_out())
            await self.manager.fetch(versions)
        except Failure as error:
            log.failure("cannot download the packages to go back to", error)

    async def _remove(self, plan: Plan) -> None:
        """Remove those of the plan's removable packages that no other package depends on."""
        manager = self.manager

        async def takes_only(names: Iterable[str], allowed: set[str]) -> bool:
            taken = await manager.removal(sorted(names))
            return taken is not None and allowed.issuperset(taken)

        names = plan.removable & (await manager.installed()).keys() if plan.removable else set()
        if names and not await takes_only(names, names):
            names = {name for name in sorted(names) if await takes_only([name], names)}
            names = names if names and await takes_only(names, plan.removable) else set()
        if names:
            await manager.remove(sorted(names))

    async def _put_back(self, plan: Plan) -> bool:
        """Install the earlier versions together or, failing that, each one that can be."""
        manager, installed = self.manager, await self.manager.installed()
        earlier = _not_installed({name: it for name, it in plan.undo.items() if it}, installed)
        earlier = {name: it for name, it in earlier.items() if await manager.has_file(name, it)}
        if not earlier:
            return False
        removed = {name: it for name, it in earlier.items() if name not in installed}
        for versions in (earlier, removed, *({name: it} for name, it in earlier.items())):
            lacking = _not_installed(versions, installed)
            if lacking and await manager.can_install(lacking, plan.removable):
                await manager.install(lacking)
                installed = await manager.installed()
        return True


def require_whole(installed: Installed, besides: Collection[str]) -> None:
    """Fail if a package is only partly installed, as apt would try to finish it too."""
    if names := sorted(name for name in installed if not (installed[name] or name in besides)):
        raise Failure(
            f"{listed(names)} is only partly installed; run `apt-get -f install` on the node"
        )


def _not_installed(versions: Versions, installed: Installed) -> Versions:
    return {name: it for name, it in versions.items() if it not in installed.get(name, ())}
