"""Looks up users and groups, and adds users' SSH keys and password hashes to a layout."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from trueup.agent.control import Unsupported
from trueup.agent.files import key_access, keys, sshd
from trueup.agent.files.entries import ABSENT, Absent, Directory, File, parents
from trueup.agent.files.key_access import KeyOwner
from trueup.agent.files.layout import Cause, Layout
from trueup.core.domain.digests import of_bytes
from trueup_schemas.ignition import Owner, User

SHADOW = "/etc/shadow"
TABLES = ("/etc/passwd", "/etc/group")
_MAX_ID, _NOBODY = 2**32 - 2, 65534

NameService = Callable[[str, str], list[str] | None]
"""Returns what `getent` would for a name that the files may lack, such as one from LDAP."""


@dataclass(frozen=True)
class Accounts:
    layout: Layout
    name_service: NameService
    tables: Mapping[str, bytes]
    renumbered: Collection[str]
    any_owner: bool

    def uid(self, owner: Owner, default: int = 0) -> int:
        return self._number("passwd", owner, default)

    def gid(self, owner: Owner, default: int = 0) -> int:
        return self._number("group", owner, default)

    def place(self, user: User) -> None:
        if user.ssh_authorized_keys:
            self._place_keys(user)
        if user.password_hash:
            if user.name not in hashes(self._table(SHADOW)):
                raise Unsupported(
                    f"is not in {SHADOW} on this host, so trueup cannot set a password"
                )
            if self.layout.resolve(SHADOW) in self.layout.claims:
                raise Unsupported(f"has a password, but {SHADOW} is given as a file; keep one")
            self.layout.passwords[user.name] = user.password_hash

    def _place_keys(self, user: User) -> None:
        layout, cause = self.layout, Cause(kind="users", name=user.name)
        row = self._row("passwd", user.name)
        uid, gid, home = int(row[2]), int(row[3]), row[5]
        groups = self._groups(user.name, gid)
        settings = sshd.Settings.read(layout, user.name, groups)
        name = keys.file_for_sshd(settings, user.name, uid, home)
        owner = KeyOwner(
            name=user.name,
            uid=uid,
            gids=tuple(sorted({gid, *groups.values()})),
            home=layout.resolve(home, follow=True),
            strict=settings.words("StrictModes", "yes")[:1] != ["no"],
            private_gids=self._private_gids(user.name),
        )
        for folder in ("", *reversed(parents(f"/{name}"))):
            if layout.look(path := layout.resolve(home + folder, follow=True)) == ABSENT:
                layout.claim(path, Directory(mode=0o700, uid=uid, gid=gid), cause)
        found = layout.look(path := layout.resolve(f"{home}/{name}"))
        if not isinstance(found, File | Absent):
            raise Unsupported(f"{path} is not a regular file on this host; make it one")
        earlier, data = layout.claims.get(path), layout.read(path) or b""
        shared = name == keys.SHARED_FILE and (earlier is None or bool(earlier.lines))
        # Two users may have one home.
        ours = keys.ours(data) if earlier else b""
        ours += keys.lines(user.ssh_authorized_keys, marked=shared)
        # Ours go first, so that taking them away leaves the very bytes that were there.
        rest = keys.others(data) if shared or earlier else b""
        mode = 0o600
        if shared and isinstance(found, File):
            mode, uid, gid = found.mode, found.uid, found.gid
        entry = layout.file(ours + rest, mode, uid, gid)
        layout.claim(path, entry, cause, over=True, lines=of_bytes(ours) if shared else "")
        layout.key_owners[path] = owner
        # The keys stay in the layout, so that a rollback does not take them away.
        why = key_access.obstacle(path, owner, layout.look, layout.pristine.attributes)
        if why and user.name not in self.renumbered:
            layout.problems.append(f"user {user.name}: sshd would ignore the keys, as {why}")

    def _groups(self, user: str, primary: int) -> dict[str, int]:
        found = {
            row[0]: int(row[2])
            for row in self._rows("group")
            if int(row[2]) == primary or user in row[3].split(",")
        }
        for name in self.name_service("initgroups", user) or ():
            if row := self.name_service("group", name):
                found[name] = int(row[2])
        return found

    def _private_gids(self, user: str) -> tuple[int, ...]:
        if self.layout.read("/etc/debian_version") is None:
            return ()
        members = {row[2]: set(row[3].split(",")) - {""} for row in self._rows("group")}
        for row in self._rows("passwd"):
            members.get(row[3], set()).add(row[0])
        return tuple(int(gid) for gid, names in members.items() if names == {user})

    def _number(self, table: str, owner: Owner, default: int) -> int:
        if owner.name:
            try:
                return 0 if owner.name == "root" else int(self._row(table, owner.name)[2])
            except Unsupported:
                if self.any_owner:
                    return _NOBODY
                raise
        if owner.id is not None and not 0 <= owner.id <= _MAX_ID:
            raise Unsupported(f"{owner.id} is not an ID that Linux takes; give 0 to {_MAX_ID}")
        return default if owner.id is None else owner.id

    def _row(self, table: str, name: str) -> list[str]:
        for row in self._rows(table):
            if row[0] == name:
                return row
        if found := self.name_service(table, name):
            return found
        noun = "user" if table == "passwd" else "group"
        raise Unsupported(
            f"this host has no {noun} {name}; add it to passwd.{noun}s, or name another"
        )

    def _rows(self, table: str) -> Iterator[list[str]]:
        # Image-based systems keep the accounts that they ship under /usr.
        for folder in ("/etc", "/usr/lib"):
            lines = self._table(f"{folder}/{table}").decode(errors="replace").splitlines()
            yield from (line.split(":") for line in lines if _is_row(table, line))

    def _table(self, path: str) -> bytes:
        return self.tables[path] if path in self.tables else self.layout.read(path) or b""


def hashes(shadow: bytes) -> dict[str, str]:
    rows = (line.split(":") for line in shadow.decode(errors="replace").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}


def with_hashes(shadow: bytes, wanted: Mapping[str, str]) -> bytes:
    """Only the hashes change. `usermod` would also move a date, which could not be undone."""
    by_name = {name.encode(): value.encode() for name, value in wanted.items()}
    rows = [line.split(b":") for line in shadow.split(b"\n")]
    for row in rows:
        if len(row) > 1:
            row[1] = by_name.get(row[0], row[1])
    return b"\n".join(b":".join(row) for row in rows)


def _is_row(table: str, line: str) -> bool:
    rest = r":\d+:[^:]*:/" if table == "passwd" else ":"
    return bool(re.match(rf"[^:]+:[^:]*:\d+{rest}", line))
