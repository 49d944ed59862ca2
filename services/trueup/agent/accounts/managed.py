"""The accounts that trueup manages in one root. Every call blocks."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from trueup.agent.accounts.converging import Converger
from trueup.agent.accounts.record import Record
from trueup.agent.accounts.tables import FILES, GROUP, PASSWD, Editor, Kind, Tables, Tools
from trueup.agent.control import Goal
from trueup.agent.files.accounts import NameService
from trueup.agent.files.state import StateFiles
from trueup.agent.files.tree import Tree
from trueup.core.domain.failure import Failure
from trueup.core.versions.capabilities import ACCOUNTS
from trueup_schemas.assignments import Drift
from trueup_schemas.ignition import Group, Passwd

IsAssumed = Callable[[str], bool]
"""Whether to assume that the OS or a package provides a group that is not in /etc/group."""


@dataclass(frozen=True)
class Forecast:
    tables: Tables
    users: frozenset[str]
    """The users that would change. `groups` holds the groups that would."""
    groups: frozenset[str]
    renumbered: frozenset[str]
    problems: list[str]


class ManagedAccounts:
    def __init__(
        self, tree: Tree, state: Tree, folder: str, tools: Tools, name_service: NameService
    ) -> None:
        self._tree, self._tools, self._name_service = tree, tools, name_service
        self._state, self._path = StateFiles(state), f"{folder}/accounts.json"
        self._stored = self._state.get(self._path) or b"{}"
        try:
            self._record = msgspec.json.decode(self._stored, type=Record)
        except msgspec.DecodeError:
            raise Failure(
                f"{state.root}{self._path} is damaged, so the agent cannot tell which accounts it "
                "made; restore it, or write {} to it to keep them as the host's"
            ) from None

    @property
    def in_use(self) -> bool:
        return bool(self._record.users or self._record.groups)

    def has_made(self, group: str) -> bool:
        return group in self._record.groups and self._record.groups[group].made

    def concerns(self, goal: Goal) -> bool:
        passwd = goal.spec.config.passwd
        return bool(self.in_use or passwd.users or passwd.groups)

    def forecast(
        self, goal: Goal, read: Callable[[str], bytes | None], is_assumed: IsAssumed
    ) -> Forecast | None:
        """Work out in memory what the goal would do to the host's accounts.

        If the config writes /etc/passwd or a related file itself, the result is None, or a refusal
        if the target also needs account management.
        """
        before, after, record = Tables(read), Tables(read), copy.deepcopy(self._record)
        if given := _tables_in(goal):
            problem = f"users and groups cannot be managed while {given[0]} is a file of the config"
            nobody = frozenset[str]()
            refused = Forecast(before, nobody, nobody, nobody, [problem])
            return refused if ACCOUNTS in goal.target.needs else None

        def is_known(kind: Kind, name: str) -> bool:
            return not self._tools.read().get(kind, name) and self._is_known(kind, name)

        wanted = self._with_assumed(self._wanted(goal), before, is_assumed)
        converger = Converger(wanted, record, Editor(after), lambda _: None, is_known, [])
        converger.add()
        converger.remove()
        if not (problems := converger.problems):
            # This finds a user whose group the same config takes away.
            converger.add()

        def changed(kind: Kind, field: str = "") -> frozenset[str]:
            names = {*record.held(kind), *self._record.held(kind)}
            pairs = ((name, before.get(kind, name), after.get(kind, name)) for name in names)
            if field:
                return frozenset(
                    n for n, old, new in pairs if old and new and old[field] != new[field]
                )
            return frozenset(name for name, old, new in pairs if old != new)

        return Forecast(after, changed("user"), changed("group"), changed("user", "uid"), problems)

    def converger(self, goal: Goal, is_assumed: IsAssumed) -> Converger:
        if _tables_in(goal):
            # The config's own tables take the place of whatever trueup had done to the host's.
            self._record = Record()
            self._save(self._record)
        wanted = self._with_assumed(self._wanted(goal), self._tools.read(), is_assumed)
        return Converger(wanted, self._record, self._tools, self._save, self._is_known, [])

    def drift(self) -> Iterator[Drift]:
        if self.in_use:
            for kind, difference in self._record.differences(self._tools.read()):
                yield Drift(path=PASSWD if kind == "user" else GROUP, difference=difference)

    def watched(self) -> tuple[str, ...]:
        return FILES if self.in_use else ()

    def _wanted(self, goal: Goal) -> Passwd:
        """The accounts to manage for this goal.

        In a target that does not need the ACCOUNTS capability, account fields are for first boot
        only, so they are ignored unless trueup already manages that account.
        """
        passwd, record = goal.spec.config.passwd, self._record
        if _tables_in(goal):
            return Passwd()
        if ACCOUNTS in goal.target.needs:
            return passwd
        users = (it for it in passwd.users if it.name in record.users or not it.has_account_fields)
        groups = (group for group in passwd.groups if group.name in record.groups)
        return Passwd(users=tuple(users), groups=tuple(groups))

    def _with_assumed(self, wanted: Passwd, tables: Tables, is_assumed: IsAssumed) -> Passwd:
        users = [user for user in wanted.users if user.should_exist is not False]
        named = {name for user in users for name in (*user.groups, user.primary_group) if name}
        named -= {group.name for group in wanted.groups}
        named -= {user.name for user in users if not user.primary_group}
        lacking = (it for it in sorted(named) if self.has_made(it) or not tables.get("group", it))
        assumed = (Group(name=name, system=True) for name in lacking if is_assumed(name))
        return replace(wanted, groups=(*wanted.groups, *assumed))

    def _is_known(self, kind: Kind, name: str) -> bool:
        # Image-based systems keep the accounts that they ship under /usr.
        shipped = Tables(lambda path: self._tree.get(path.replace("/etc/", "/usr/lib/")))
        table = "passwd" if kind == "user" else "group"
        return bool(shipped.get(kind, name) or self._name_service(table, name))

    def _save(self, record: Record) -> None:
        if (data := msgspec.json.encode(record)) != self._stored:
            self._state.put(self._path, data)
            self._stored = data


def _tables_in(goal: Goal) -> list[str]:
    return [file.path for file in goal.spec.config.storage.files if file.path in FILES]
