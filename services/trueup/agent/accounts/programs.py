"""The `Tools` of each kind of host. Every call blocks."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from trueup.agent.accounts.tables import FILES, GROUP, PASSWD, Editor, Kind, Tables, Tools
from trueup.agent.files.entries import ABSENT, Directory, File, resolve
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.programs import LIMIT_SECONDS
from trueup.core.domain.failure import Failure
from trueup_schemas.ignition import User


@dataclass(frozen=True)
class ShadowUtils(Tools):
    """useradd and its relatives, which change the machine that they run on."""

    tree: Tree

    def read(self) -> Tables:
        return Tables(self.tree.get)

    def add_user(self, user: User, least_uid: int | None) -> None:
        # These are Ignition's options. With the default hash, "!", sshd sees the account as locked.
        options = ["--password=*", "--no-create-home" if user.no_create_home else "--create-home"]
        options += ["--system"] * bool(user.system) + ["--no-log-init"] * bool(user.no_log_init)
        options += ["--no-user-group"] * bool(user.no_user_group)
        values = {
            "uid": user.uid,
            "gid": user.primary_group or None,
            "home-dir": user.home_dir or None,
            "key": least_uid and f"UID_MIN={least_uid}",
        }
        options += [f"--{name}={value}" for name, value in values.items() if value is not None]
        _run("useradd", *options, "--", user.name)

    def add_group(self, name: str, gid: int | None, *, system: bool) -> None:
        _run("groupadd", *[f"--gid={gid}"] * (gid is not None), *["--system"] * system, "--", name)

    def change(self, kind: Kind, name: str, field: str, value: str) -> None:
        if field == "password":
            # Anyone on the host can read a program's arguments.
            program = "chpasswd" if kind == "user" else "chgpasswd"
            _run(program, "--encrypted", feed=f"{name}:{value}\n")
        elif field == "members":
            _run("gpasswd", f"--members={value}", "--", name)
        else:
            _run(f"{kind}mod", f"--{field}", value, "--", name)

    def delete(self, kind: Kind, name: str) -> None:
        # Without --force, a user could keep their account by keeping a process running.
        _run(f"{kind}del", *["--force"] * (kind == "user"), "--", name)


@dataclass(frozen=True)
class SandboxTools(Tools):
    """Edits the tables under a sandbox's root."""

    tree: Tree

    def read(self) -> Tables:
        return Tables(self.tree.get)

    def add_user(self, user: User, least_uid: int | None) -> None:
        with self._editing() as editor:
            editor.add_user(user, least_uid)
            _, _, uid, gid, _, home, _ = editor.tables.rows(PASSWD)[-1]
            home = resolve(home, self.tree.look, follow=True)
            if not user.no_create_home and self.tree.look(home) == ABSENT:
                self.tree.write(home, Directory(mode=0o700, uid=int(uid), gid=int(gid)))

    def add_group(self, name: str, gid: int | None, *, system: bool) -> None:
        with self._editing() as editor:
            editor.add_group(name, gid, system=system)

    def change(self, kind: Kind, name: str, field: str, value: str) -> None:
        with self._editing() as editor:
            if field == "uid" and (old := editor.tables.get(kind, name)):
                self._give(resolve(old["home"], self.tree.look), int(old["uid"]), int(value))
            editor.change(kind, name, field, value)

    def delete(self, kind: Kind, name: str) -> None:
        with self._editing() as editor:
            editor.delete(kind, name)

    def _give(self, path: str, old: int, new: int) -> None:
        """Change the owner of a user's home recursively, as usermod does when the UID changes."""
        entry = self.tree.look(path)
        if isinstance(entry, File | Directory) and entry.uid == old:
            data = self.tree.chunks(path) if isinstance(entry, File) else b""
            self.tree.write(path, replace(entry, uid=new), data)
            for name in self.tree.names(path):
                self._give(f"{path}/{name}", old, new)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Editor]:
        before, editor = self.read(), Editor(self.read())
        yield editor
        for path in FILES:
            if (text := editor.tables.text(path)) != before.text(path):
                self.tree.put(path, text, 0o644 if path in (PASSWD, GROUP) else 0o600)


def _run(*argv: str, feed: str = "") -> None:
    try:
        done = subprocess.run(
            argv,
            input=feed,
            env={**os.environ, "LC_ALL": "C"},
            capture_output=True,
            errors="replace",
            timeout=LIMIT_SECONDS,
            check=False,
        )
    except OSError as error:
        raise Failure(f"cannot run {argv[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise Failure(f"{argv[0]} did not finish in {LIMIT_SECONDS} s") from None
    if done.returncode:
        raise Failure(f"{argv[0]} exited with {done.returncode}: {' '.join(done.stderr.split())}")
