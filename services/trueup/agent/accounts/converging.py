"""Takes a host's accounts from any state to those of a config. Every call blocks.

A crash may cut it short anywhere, so it notes what an undo will need before each change.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from trueup.agent.accounts.record import Held, Record
from trueup.agent.accounts.tables import REGULAR_IDS, Kind, Row, Tools, joined
from trueup.agent.control import Unsupported
from trueup_schemas.ignition import Group, Passwd, User

_Account = User | Group
_ID: dict[Kind, str] = {"user": "uid", "group": "gid"}


@dataclass
class Converger:
    wanted: Passwd
    record: Record
    tools: Tools
    save: Callable[[Record], None]
    is_known: Callable[[Kind, str], bool]
    """Whether the host has an account of this name from anywhere, such as a directory service."""
    problems: list[str]
    """The converger appends a message here for each change that it has to skip."""

    def add_numbered(self) -> None:
        """Add the accounts whose IDs are given, before a package takes those IDs."""
        users = [it for it in self.wanted.users if it.uid is not None]
        primaries = {user.primary_group for user in users}
        groups = [it for it in self.wanted.groups if it.gid is not None]
        groups += (it for it in self.wanted.groups if it.gid is None and it.name in primaries)
        accounts: list[_Account] = [*groups, *users]
        for account in accounts:
            kind: Kind = "group" if isinstance(account, Group) else "user"
            if account.should_exist is not False:
                with self._part(kind, account.name):
                    self._ensure(kind, account.name, account)

    def add(self) -> None:
        """Add and change accounts, and restore the host's accounts that the config has dropped."""
        self._add_all("group")
        self._add_all("user")

    def remove(self) -> None:
        for kind in ("user", "group"):
            listed = self._listed(kind)
            absent = {name for name, account in listed.items() if account.should_exist is False}
            made = {name for name, held in self.record.held(kind).items() if held.made}
            for name in sorted(absent | (made - listed.keys())):
                with self._part(kind, name):
                    self._delete(kind, name, for_good=name in absent)
            self._add_all("group")

    def _listed(self, kind: Kind) -> dict[str, _Account]:
        return {it.name: it for it in (self.wanted.users if kind == "user" else self.wanted.groups)}

    def _add_all(self, kind: Kind) -> None:
        listed, held = self._listed(kind), self.record.held(kind)
        dropped = [name for name in held if name not in listed and not held[name].made]
        # An ID that is given goes first, so that no other account is handed it.
        in_order = sorted(listed, key=lambda name: _ID[kind] not in _fields(listed[name]))
        for name in (*dropped, *in_order):
            if (account := listed.get(name)) is None or account.should_exist is not False:
                with self._part(kind, name):
                    self._ensure(kind, name, account)

    def _ensure(self, kind: Kind, name: str, account: _Account | None) -> None:
        wanted, held = _fields(account), self.record.held(kind).get(name, Held())
        if self._row(kind, name) is None:
            if held.deleted:
                self._bring_back(kind, name, held.earlier)
            elif account and not self.is_known(kind, name):
                held = self._create(account, held)
            elif wanted:
                raise Unsupported("is not a local account, so trueup cannot change its fields")
            else:
                return self._note(kind, name, None)
        row = self._row(kind, name) or {}
        if kind == "user" and (primary := wanted.get("gid", "")).isdecimal():
            wanted["gid"] = self.tools.read().ids("group").get(int(primary), primary)
        earlier = {field: row.get(field, "!") for field in wanted} | held.earlier
        if held.made or earlier:
            self._note(kind, name, replace(held, earlier=earlier, wanted=wanted))
        for field, value in (self._still_possible(kind, earlier) | wanted).items():
            if row.get(field) != value:
                self._check(kind, name, field, value)
                self.tools.change(kind, name, field, value)
        earlier = {field: earlier[field] for field in wanted}
        kept = replace(held, deleted=False, earlier=earlier, wanted=wanted)
        return self._note(kind, name, kept if held.made or wanted else None)

    def _create(self, account: _Account, held: Held) -> Held:
        name = account.name
        if isinstance(account, Group):
            gid = self._new_id("group", name, account.gid)
            self._note("group", name, held := Held(made=True))
            self.tools.add_group(name, gid, system=bool(account.system))
            return held
        uid, primary = self._new_id("user", name, account.uid), account.primary_group
        if primary:
            self._check("user", name, "gid", primary)
        by_name = not (primary or account.no_user_group)
        lacks_group = by_name and self._row("group", name) is None
        self._note("user", name, held := Held(made=True, own_group=held.own_group or lacks_group))
        if lacks_group and (gid := self._new_id("group", name, None)) is not None:
            self.tools.add_group(name, gid, system=bool(account.system))
        primary = name if by_name and self._row("group", name) else primary
        least = None if account.system else self._above_former_users()
        self.tools.add_user(replace(account, uid=uid, primary_group=primary), least)
        return held

    def _bring_back(self, kind: Kind, name: str, row: Row) -> None:
        number = int(row[_ID[kind]])
        self._check(kind, name, _ID[kind], str(number))
        if kind == "group":
            return self.tools.add_group(name, number, system=number not in REGULAR_IDS)
        if not (row["gid"].isdecimal() or self._row("group", row["gid"])):
            gid = self._new_id("group", row["gid"], None)
            self.tools.add_group(row["gid"], gid, system=number not in REGULAR_IDS)
        user = User(name=name, uid=number, primary_group=row["gid"], home_dir=row["home"])
        user = replace(user, no_create_home=True, system=number not in REGULAR_IDS)
        return self.tools.add_user(user, None)

    def _delete(self, kind: Kind, name: str, *, for_good: bool) -> None:
        held, row = self.record.held(kind).get(name, Held()), self._row(kind, name)
        users = self.tools.read().primary_users(name) if kind == "group" else []
        if row is None and for_good and self.is_known(kind, name):
            raise Unsupported("is not a local account, so trueup cannot delete it")
        if row and row[_ID[kind]] == "0":
            raise Unsupported("has the ID 0, and the host cannot do without it")
        if users and for_good:
            raise Unsupported(f"is the primary group of {users[0]}; give that user another")
        # A group that someone has since made a user's primary one is now the host's.
        if row and not users:
            if not held.made:
                held = replace(held, deleted=True, earlier=row | held.earlier)
            self._note(kind, name, replace(held, wanted=None))
            if kind == "user":
                self._spare_group(name, held)
            self.tools.delete(kind, name)
        unused = self._row("group", name) and not self.tools.read().primary_users(name)
        if held.own_group and unused and name not in self._listed("group"):
            self.tools.delete("group", name)
        gone = Held(deleted=held.deleted, earlier=held.earlier if held.deleted else {}, wanted=None)
        self._note(kind, name, gone if for_good else None)

    def _spare_group(self, name: str, user: Held) -> None:
        """Record the group of the user's name if it must be recreated, as userdel may delete it."""
        row, held = self._row("group", name), self.record.groups.get(name, Held())
        shared = set(self.tools.read().primary_users(name)) - {name}
        if row and (shared or name in self._listed("group") or (user.made and not user.own_group)):
            row["members"] = joined(set(row["members"].split(",")) - {name})
            self._note("group", name, replace(held, deleted=True, earlier=row | held.earlier))

    def _still_possible(self, kind: Kind, earlier: Row) -> Row:
        """Leave out the groups and members that the host has lost since."""
        possible, other = dict(earlier), self.tools.read()
        of: Kind = "group" if kind == "user" else "user"
        for field in earlier.keys() & {"groups", "members"}:
            possible[field] = ",".join(it for it in earlier[field].split(",") if other.get(of, it))
        if kind == "user" and "gid" in earlier and not other.get("group", earlier["gid"]):
            del possible["gid"]
        return possible

    def _check(self, kind: Kind, name: str, field: str, value: str) -> None:
        tables = self.tools.read()
        if field == _ID[kind]:
            if name == "root":
                raise Unsupported(f"must keep the {field} 0")
            if (holder := tables.ids(kind).get(int(value), name)) != name:
                raise Unsupported(f"cannot have the {field} {value}, which {holder} has")
        elif field in ("gid", "groups"):
            for group in filter(None, value.split(",")):
                numbered = (
                    field == "gid" and group.isdecimal() and int(group) in tables.ids("group")
                )
                if not (numbered or tables.get("group", group)):
                    raise Unsupported(f"/etc/group has no group {group}; add it to passwd.groups")

    def _new_id(self, kind: Kind, name: str, given: int | None) -> int | None:
        if given is not None:
            self._check(kind, name, _ID[kind], str(given))
            return given
        former = self.record.ids(kind).get(name)
        return None if former in self.tools.read().ids(kind) else former

    def _above_former_users(self) -> int | None:
        """The lowest UID for a new user, so that it cannot inherit a deleted user's files."""
        highest = [
            max((uid for uid in uids if uid in REGULAR_IDS), default=0)
            for uids in (self.record.uids.values(), self.tools.read().ids("user"))
        ]
        return highest[0] + 1 if highest[0] > highest[1] else None

    def _row(self, kind: Kind, name: str) -> Row | None:
        return self.tools.read().get(kind, name)

    def _note(self, kind: Kind, name: str, held: Held | None) -> None:
        record, row = self.record, self._row(kind, name)
        if held is None:
            record.held(kind).pop(name, None)
        else:
            record.held(kind)[name] = held
        if held and row:
            record.ids(kind)[name] = int(row[_ID[kind]])
            if kind == "user" and (group := self._row("group", name)):
                record.gids[name] = int(group["gid"])
        self.save(record)

    @contextlib.contextmanager
    def _part(self, kind: Kind, name: str) -> Iterator[None]:
        try:
            yield
        except Unsupported as error:
            if (problem := f"{kind} {name}: {error}") not in self.problems:
                self.problems.append(problem)


def _fields(account: _Account | None) -> Row:
    given: dict[str, str | int | None] = {}
    if isinstance(account, Group):
        given = {"gid": account.gid, "password": account.password_hash}
    elif account:
        given = {
            "uid": account.uid,
            "gid": account.primary_group,
            "groups": joined(account.groups),
            "comment": account.gecos,
            "home": account.home_dir,
            "shell": account.shell,
        }
    return {field: str(value) for field, value in given.items() if value not in (None, "")}
