"""The order in which a host takes a goal's accounts, packages and files.

Accounts with fixed IDs come first, so that no package takes those IDs. Then come packages, which
may add groups; the other accounts, which may be in those; and files, which any of them may own.
What the goal no longer has goes last, once no file needs it.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from trueup.agent.accounts import tables
from trueup.agent.accounts.converging import Converger
from trueup.agent.accounts.managed import IsAssumed, ManagedAccounts
from trueup.agent.accounts.tables import Tools
from trueup.agent.control import Goal
from trueup.agent.files import from_packages
from trueup.agent.files.layout import Layout
from trueup.agent.hosts.managed_files import ManagedFiles
from trueup.agent.hosts.problems import refuse
from trueup.agent.hosts.threads import blocking
from trueup.agent.packages.managed import ManagedPackages
from trueup.agent.rules.packages import Plan
from trueup.core.domain.failure import Failure
from trueup.core.ignition.changes import GROUP_PREFIX, Changes

WriteFiles = Callable[[bool], Awaitable[None]]
"""Writes the goal's files. Given False, it leaves out those that cannot be written yet."""

_USUAL_GROUPS = ("adm", "docker", "kvm", "sudo", "systemd-journal", "users", "wheel", "www-data")
"""A sandbox has none of an OS's groups, so it adds one of these when a user needs it."""


@dataclass
class Provisioning:
    files: ManagedFiles
    packages: ManagedPackages
    tools: Tools
    _opened: dict[str, ManagedAccounts] = field(default_factory=dict)

    async def accounts(self, booted: str) -> ManagedAccounts:
        files, folder = self.files, self.files.originals_folder(booted)
        if folder not in self._opened:
            parts = files.tree, files.state.tree, folder, self.tools, files.setting.name_service
            self._opened = {folder: await blocking(ManagedAccounts, *parts)}
        return self._opened[folder]

    async def lay_out(self, goal: Goal, booted: str) -> Layout:
        """Lay out all files, even those whose owners are yet to come."""
        setting = replace(self.files.setting, any_owner=True)
        return await blocking(self.files.lay_out, goal, booted, setting)

    def preview(
        self, goal: Goal, booted: str, accounts: ManagedAccounts, plan: Plan | None
    ) -> tuple[Changes, list[str]]:
        """Say what would change, and what cannot be done. It blocks."""
        setting, changes, problems = self.files.setting, Changes(), list[str]()
        if plan:
            changes = Changes(packages=frozenset(plan.install | plan.undo))
        if installs := bool(plan and plan.install):
            # Only installing a package shows which accounts and units it brings.
            setting = replace(setting, any_owner=True, has_units=False)
        if accounts.concerns(goal):
            read = Layout(self.files.disk(booted).originals).read

            def is_assumed(group: str) -> bool:
                # A package would find a group that trueup made, which is then deleted after all.
                return self._is_assumed(goal)(group) or (installs and not accounts.has_made(group))

            if forecast := accounts.forecast(goal, read, is_assumed):
                texts = {path: forecast.tables.text(path) for path in tables.FILES}
                setting = replace(setting, tables=texts, renumbered=forecast.renumbered)
                groups = (GROUP_PREFIX + name for name in forecast.groups)
                changes |= Changes(users=forecast.users.union(groups))
                problems = forecast.problems if goal.target.image == booted else []
        of_files, more = self.files.preview(goal, booted, setting)
        return of_files | changes, problems + more

    async def write(self, goal: Goal, booted: str, write_files: WriteFiles) -> None:
        accounts, errors = await self.accounts(booted), list[Failure]()
        strict = goal.target.image == booted and not goal.is_rollback

        @contextlib.contextmanager
        def part() -> Iterator[None]:
            """In a rollback, put off a failure until the end, so that the other parts still run."""
            try:
                yield
            except Failure as error:
                if not goal.is_rollback:
                    raise
                errors.append(error)

        async def converge(work: Callable[[Converger], None], *, strict: bool) -> None:
            if accounts.concerns(goal):
                with part():
                    converger = await blocking(accounts.converger, goal, self._is_assumed(goal))
                    await blocking(work, converger)
                    refuse(converger.problems if strict else [])

        async def provide_early() -> None:
            await converge(Converger.add, strict=False)
            await write_files(False)

        if accounts.concerns(goal) and await blocking(self._gives_tables_back, goal, booted):
            await write_files(False)
        plan = None
        with part():
            if plan := await self.packages.begin(goal):
                await converge(Converger.add_numbered, strict=False)
                await self._add_packages(plan, goal, booted, provide_early)
        await converge(Converger.add, strict=strict)
        with part():
            await write_files(strict)
        if plan:
            with part():
                async with self.changing_packages(booted):
                    await self.packages.finish(plan)
                if plan.undo:
                    await write_files(strict)
        await converge(Converger.remove, strict=strict)
        if errors:
            raise errors[0]

    @contextlib.asynccontextmanager
    async def changing_packages(self, booted: str) -> AsyncIterator[None]:
        disk = await blocking(self.files.disk, booted)
        before = await blocking(from_packages.look, disk)

        async def take_over() -> None:
            if paths := await blocking(from_packages.changed, disk, before):
                shipped = [p for p in paths if await self.packages.manager.is_as_shipped(p)]
                await blocking(from_packages.take_over, disk, paths, shipped)

        try:
            yield
        except Failure:
            await take_over()
            raise
        await take_over()

    async def _add_packages(
        self, plan: Plan, goal: Goal, booted: str, provide_early: Callable[[], Awaitable[None]]
    ) -> None:
        add = partial(self.packages.add, plan, is_rollback=goal.is_rollback)
        try:
            async with self.changing_packages(booted):
                await add()
        except Failure:
            if not await self.packages.is_half_done(plan):
                raise
            # A package's script may start its service, which may need the goal's users and files.
            await provide_early()
            async with self.changing_packages(booted):
                await add()

    def _gives_tables_back(self, goal: Goal, booted: str) -> bool:
        claimed = self.files.disk(booted).originals.inventory.claims.keys() & tables.FILES
        return bool(claimed - {file.path for file in goal.spec.config.storage.files})

    def _is_assumed(self, goal: Goal) -> IsAssumed:
        is_sandbox = not self.files.setting.has_units
        return lambda group: is_sandbox and (group in _USUAL_GROUPS or bool(goal.spec.packages))
