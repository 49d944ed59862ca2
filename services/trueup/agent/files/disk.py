"""Making a root match a layout. Both hosts do their file work here, and every call blocks.

There is no undo log. `write` goes from any state to the layout, so a rollback, a repair and
carrying on after a crash are all the same call.
"""

import contextlib
import errno
import fcntl
import time
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from msgspec.structs import replace

from trueup.agent.files import key_access, keys
from trueup.agent.files.accounts import SHADOW, hashes, with_hashes
from trueup.agent.files.entries import ABSENT, Directory, Entry, File, HardLink, resolve
from trueup.agent.files.layout import Cause, Claim, Layout
from trueup.agent.files.originals import Inventory, LostOriginal, Originals, Password
from trueup.agent.files.placement import KERNEL_ARGUMENTS, NEW_DIRECTORY
from trueup.agent.files.tree import KERNEL_TREES, Tree
from trueup.core.domain.digests import of_bytes
from trueup.core.domain.failure import Failure
from trueup.core.ignition.changes import Changes
from trueup_schemas.assignments import Drift

LOCK_SECONDS = 15
"""This is how long `passwd` and `useradd` wait for the same lock."""
_ACCOUNTS_LOCK = "/etc/.pwd.lock"


class Disk:
    def __init__(self, tree: Tree, originals: Originals) -> None:
        self.tree, self.originals = tree, originals

    def preview(self, layout: Layout) -> Changes:
        """Return what `write` would change, and add what it could not to the layout's problems."""
        inventory, causes = self.originals.inventory, set[Cause]()
        claims = inventory.claims | layout.claims
        for path, entry in self._steps(layout):
            if not self._difference(path, entry, layout.claims.get(path)):
                continue
            needed = path in layout.claims or entry != ABSENT
            if needed and (obstacle := self._obstacle(path, entry)):
                layout.problems.append(f"{path} {obstacle}")
            if path not in layout.claims and isinstance(entry, File):
                with layout.part("a file cannot be put back"):
                    self.originals.chunks(path)
            if path in claims:
                causes.add(claims[path].cause)
        wrong = self._wrong_passwords(self._hashes(layout))
        causes.update(Cause(kind="users", name=name) for name in wrong)
        files, units, users, os = (
            frozenset(cause.name for cause in causes if cause.kind == kind)
            for kind in ("files", "units", "users", "os")
        )
        return Changes(files, units, users, os)

    def to_change(self, layout: Layout) -> list[str]:
        """The paths that `write` would change and that could affect a boot."""
        claims = self.originals.inventory.claims | layout.claims
        # The boot loader's files have a way back of their own, and SSH keys cannot stop a boot.
        exempt = {
            p for p, claim in claims.items() if claim.lines or claim.cause == KERNEL_ARGUMENTS
        }
        steps = ((path, entry) for path, entry in self._steps(layout) if path not in exempt)
        return [p for p, entry in steps if self._difference(p, entry, layout.claims.get(p))]

    def expect_changes(self) -> None:
        """Note that the guard or a package replaced files, so that they do not count as edits."""
        self.originals.save(replace(self.originals.inventory, writing=True))

    def drop_spare_originals(self) -> None:
        if (inventory := self.originals.inventory).spare:
            kept = {p: old for p, old in inventory.originals.items() if p not in inventory.spare}
            self.originals.save(replace(inventory, originals=kept, spare=()))

    def write(self, layout: Layout, *, on_trial: bool = False) -> None:
        before = self.originals.inventory
        originals, passwords = self.originals.take(layout), self._passwords(layout)
        # Until the work is done, the inventory must cover both the old layout and the new.
        both = Inventory(
            originals=originals,
            claims=layout.claims | before.claims,
            passwords=passwords | before.passwords,
            writing=True,
        )
        self.originals.save_edits()
        self.originals.save(both)
        errors: list[OSError | LostOriginal] = []
        for path, entry in self._steps(layout):
            # One path that fails must not keep a rollback from all the others.
            try:
                self._write(layout, path, entry)
            except (OSError, LostOriginal) as error:
                errors.append(error)
        self._set_hashes(self._hashes(layout))
        # What a killed write left looks right, but may not have reached the disk.
        self.tree.sync(originals if before.writing else ())
        if errors:
            raise errors[0]
        kept = self.originals.keep(layout)
        spare = {path: old for path, old in originals.items() if on_trial and path not in kept}
        self.originals.save(
            Inventory(
                originals=kept | spare,
                spare=tuple(sorted(spare)),
                claims=layout.claims,
                passwords=passwords,
                key_owners=layout.key_owners,
            )
        )

    def drift(self) -> Iterator[Drift]:
        inventory = self.originals.inventory
        for path, claim in sorted(inventory.claims.items()):
            if difference := self._difference(path, claim.entry, claim):
                yield Drift(path=path, difference=difference)
        for path, owner in inventory.key_owners.items():
            if why := key_access.obstacle(path, owner, self.tree.look, self.tree.attributes):
                yield Drift(path=path, difference=f"sshd ignores it, as {why}")
        wanted = {name: password.wanted for name, password in inventory.passwords.items()}
        for name in self._wrong_passwords(wanted):
            yield Drift(path=SHADOW, difference=f"password mismatch for {name}")

    def watched(self) -> set[str]:
        inventory = self.originals.inventory
        return {*inventory.claims, *([SHADOW] if inventory.passwords else [])}

    def _difference(self, path: str, entry: Entry, claim: Claim | None) -> str:
        if claim and claim.lines and isinstance(self.tree.look(path), File):
            held = of_bytes(keys.ours(self.tree.read(path))) == claim.lines
            return "" if held else "keys mismatch"
        return self.tree.difference(path, entry)

    def _steps(self, layout: Layout) -> Iterator[tuple[str, Entry]]:
        """Yield what belongs at each path: removals bottom up, and then new entries top down."""
        inventory, claims = self.originals.inventory, layout.claims
        wanted = {path: claim.entry for path, claim in claims.items() if claim.entry != ABSENT}
        going = (inventory.originals.keys() | claims) - wanted.keys() - layout.new_parents
        for path in sorted(going, reverse=True):
            yield path, ABSENT if path in claims else self.originals.look(path)
        for path in sorted(layout.new_parents):
            # No config gives it a mode, so one that the host's operator has set is left alone.
            if path in inventory.claims or not isinstance(self.tree.look(path), Directory):
                wanted[path] = NEW_DIRECTORY
        yield from sorted(wanted.items(), key=lambda item: (isinstance(item[1], HardLink), item[0]))

    def _write(self, layout: Layout, path: str, entry: Entry) -> None:
        if not (
            self._difference(path, entry, layout.claims.get(path)) and self.tree.writable(path)
        ):
            return
        if path not in layout.claims and path not in layout.new_parents:
            self._restore(path, entry)
        elif isinstance(entry, File):
            self.tree.write(path, entry, layout.contents[entry.digest]())
        else:
            self.tree.write(path, entry)

    def _restore(self, path: str, entry: Entry) -> None:
        contents = self.originals.chunks(path) if isinstance(entry, File) else ()
        try:
            self.tree.write(path, entry, contents)
        except NotADirectoryError:
            # Someone has replaced a directory above it, so there is no place to put it back.
            if isinstance(entry, File):
                self.originals.set_aside(path, contents)
        except OSError as error:
            # A directory that others have put files in is now theirs.
            if error.errno != errno.ENOTEMPTY or entry != ABSENT:
                raise

    def _obstacle(self, path: str, entry: Entry) -> str:
        if not self.tree.writable(path):
            if path.startswith(KERNEL_TREES):
                return "belongs to the kernel; set it from /etc/sysctl.d or /etc/tmpfiles.d"
            return "is on a read-only file system; ship it in the OS image"
        if not isinstance(entry, Directory) and self._has_foreign_files(path):
            return "is a directory with files that are not trueup's; move them away"
        return ""

    def _has_foreign_files(self, directory: str) -> bool:
        todo = [directory]
        while todo:
            here = todo.pop()
            inside = [f"{here}/{name}" for name in self.tree.names(here)]
            if any(self.originals.look(path) != ABSENT for path in inside):
                return True
            todo += inside
        return False

    def _passwords(self, layout: Layout) -> dict[str, Password]:
        recorded = self.originals.inventory.passwords
        own = hashes(self.tree.get(SHADOW) or b"") if layout.passwords else {}
        own |= {name: password.original for name, password in recorded.items()}
        return {
            name: Password(original=own[name], wanted=wanted)
            for name, wanted in layout.passwords.items()
        }

    def _hashes(self, layout: Layout) -> dict[str, str]:
        recorded = self.originals.inventory.passwords
        return {name: password.original for name, password in recorded.items()} | layout.passwords

    def _wrong_passwords(self, wanted: Mapping[str, str]) -> list[str]:
        found = hashes(self.tree.get(SHADOW) or b"") if wanted else {}
        return [name for name, value in wanted.items() if found.get(name) != value]

    def _set_hashes(self, wanted: Mapping[str, str]) -> None:
        if not self._wrong_passwords(wanted):
            return
        with self._accounts_locked():
            entry = self.tree.look(path := resolve(SHADOW, self.tree.look, follow=True))
            if isinstance(entry, File):
                entry = replace(entry, attributes=self.tree.attributes(path))
                self.tree.write(path, entry, with_hashes(self.tree.read(path), wanted))

    @contextlib.contextmanager
    def _accounts_locked(self) -> Iterator[None]:
        """Hold the lock that `passwd` and `useradd` take, on a host where they have ever run."""
        with contextlib.ExitStack() as stack:
            if isinstance(self.tree.look(_ACCOUNTS_LOCK), File):
                lock = stack.enter_context((self.tree.root / _ACCOUNTS_LOCK[1:]).open("r+b"))
                _lock(lock)
            yield


def _lock(lock: BinaryIO) -> None:
    """Wait only a limited time, as `vipw` holds the lock for as long as its editor is open."""
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError, PermissionError):
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(LOCK_SECONDS / 100)
    raise Failure(f"another program held {_ACCOUNTS_LOCK} for {LOCK_SECONDS} s; end it")
