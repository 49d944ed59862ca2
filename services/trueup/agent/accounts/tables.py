"""The files that hold a host's accounts, and an editor that changes them as useradd would."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from trueup_schemas.ignition import User

PASSWD, GROUP, SHADOW, GSHADOW = "/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow"
FILES = (GROUP, GSHADOW, SHADOW, PASSWD)
"""In the order in which to write them, so that a user exists only once the rest is there."""
REGULAR_IDS = range(1000, 60000)

Kind = Literal["user", "group"]
Row = dict[str, str]
"""An account's fields, named as the options of usermod and groupmod. A user's `gid` is a name."""

_COLUMNS: Mapping[tuple[Kind, str], tuple[str, int]] = {
    ("user", "uid"): (PASSWD, 2),
    ("user", "gid"): (PASSWD, 3),
    ("user", "comment"): (PASSWD, 4),
    ("user", "home"): (PASSWD, 5),
    ("user", "shell"): (PASSWD, 6),
    ("user", "password"): (SHADOW, 1),
    ("user", "expiredate"): (SHADOW, 7),
    ("group", "gid"): (GROUP, 2),
    ("group", "members"): (GROUP, 3),
    ("group", "password"): (GSHADOW, 1),
}
_WIDTHS = {PASSWD: 7, GROUP: 4, SHADOW: 9, GSHADOW: 4}


class Tables:
    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        texts = {path: (read(path) or b"").decode(errors="surrogateescape") for path in FILES}
        self.lines = {
            path: [line.split(":") for line in text.split("\n") if line]
            for path, text in texts.items()
        }

    def text(self, path: str) -> bytes:
        lines = (":".join(line) + "\n" for line in self.lines[path])
        return "".join(lines).encode(errors="surrogateescape")

    def rows(self, path: str) -> list[list[str]]:
        return [line for line in self.lines[path] if len(line) == _WIDTHS[path]]

    def ids(self, kind: Kind) -> dict[int, str]:
        """The name that each ID stands for."""
        rows = reversed(self.rows(PASSWD if kind == "user" else GROUP))
        return {int(row[2]): row[0] for row in rows if row[2].isdecimal()}

    def get(self, kind: Kind, name: str) -> Row | None:
        found = {
            field: row[column]
            for (of, field), (path, column) in _COLUMNS.items()
            for row in (self.rows(path) if of == kind else ())
            if row[0] == name
        }
        if not found.get("gid", "").isdecimal():
            return None
        if kind == "user":
            found["gid"] = self.ids("group").get(int(found["gid"]), found["gid"])
            groups = (row[0] for row in self.rows(GROUP) if name in row[3].split(","))
            found["groups"] = joined(groups)
        return found

    def primary_users(self, group: str) -> list[str]:
        gid = (self.get("group", group) or {}).get("gid")
        return [row[0] for row in self.rows(PASSWD) if row[3] == gid]


def joined(names: Iterable[str]) -> str:
    return ",".join(sorted(set(names) - {""}))


class Tools(Protocol):
    """The interface for reading and changing a host's accounts. Every call blocks."""

    def read(self) -> Tables: ...

    def add_user(self, user: User, least_uid: int | None) -> None:
        """Create a user who can log in by key. Fields that `change` sets later may be ignored."""

    def add_group(self, name: str, gid: int | None, *, system: bool) -> None: ...

    def change(self, kind: Kind, name: str, field: str, value: str) -> None: ...

    def delete(self, kind: Kind, name: str) -> None:
        """A user's home stays. The user's primary group may go too, if it has the same name."""


@dataclass
class Editor(Tools):
    """Changes tables in memory, and runs no program."""

    tables: Tables

    def read(self) -> Tables:
        return self.tables

    def add_user(self, user: User, least_uid: int | None) -> None:
        name, system = user.name, bool(user.system)
        uid = self._free("user", system, least_uid) if user.uid is None else user.uid
        if not (user.primary_group or user.no_user_group):
            self.add_group(name, None if uid in self.tables.ids("group") else uid, system=system)
        gid = "100" if user.no_user_group and not user.primary_group else None
        gid = gid or self._gid(user.primary_group or name)
        self._put(SHADOW, [name, "*", *[""] * 7])
        home = user.home_dir or f"/home/{name}"
        self._put(PASSWD, [name, "x", str(uid), gid, "", home, "/bin/sh"])

    def add_group(self, name: str, gid: int | None, *, system: bool) -> None:
        self._put(GROUP, [name, "x", str(self._free("group", system) if gid is None else gid), ""])

    def change(self, kind: Kind, name: str, field: str, value: str) -> None:
        if field == "groups":
            for row in self.tables.rows(GROUP):
                members = [member for member in row[3].split(",") if member not in ("", name)]
                row[3] = ",".join(members + [name] * (row[0] in value.split(",")))
            return
        if (kind, field) == ("group", "gid"):
            for user in self.tables.primary_users(name):
                self.change("user", user, "gid", value)
        path, column = _COLUMNS[kind, field]
        blank = [name, *[""] * (_WIDTHS[path] - 1)]
        if (row := next((row for row in self.tables.rows(path) if row[0] == name), blank)) is blank:
            self._put(path, row)
        row[column] = self._gid(value) if (kind, field) == ("user", "gid") else value

    def delete(self, kind: Kind, name: str) -> None:
        if kind == "user":
            self.change(kind, name, "groups", "")
            group = self.tables.get("group", name)
            if group and not group["members"] and name in self.tables.primary_users(name):
                self.delete("group", name)
        for path in (PASSWD, SHADOW) if kind == "user" else (GROUP, GSHADOW):
            self._drop(path, name)

    def _gid(self, group: str) -> str:
        return (self.tables.get("group", group) or {"gid": group})["gid"]

    def _free(self, kind: Kind, system: bool, least: int | None = None) -> int:
        taken = self.tables.ids(kind)
        if system:
            return next(number for number in range(999, 0, -1) if number not in taken)
        above = (number + 1 for number in taken if number in REGULAR_IDS)
        return max([least or REGULAR_IDS.start, *above])

    def _put(self, path: str, row: list[str]) -> None:
        self._drop(path, row[0])
        self.tables.lines[path].append(row)

    def _drop(self, path: str, name: str) -> None:
        self.tables.lines[path] = [line for line in self.tables.lines[path] if line[0] != name]
