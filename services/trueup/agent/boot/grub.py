"""GRUB on Debian and its relatives, where update-grub generates the whole menu.

A trial is a second menu. A few lines at the end of grub.cfg switch to it once, and the default menu
is otherwise left as it is. An update-grub that the host runs for a new kernel drops those lines, so
the trial can never name a kernel that has been removed.
"""

import posixpath
import re
import shlex
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from trueup.agent.boot import grub_environment
from trueup.agent.boot.loader import (
    TRIAL_ARGUMENTS,
    Arguments,
    BootLoader,
    TrialEntry,
    flush,
    without,
)
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.programs import run
from trueup.core.ignition.changes import kernel_arguments

DROP_IN = "/etc/default/grub.d/zz-trueup.cfg"
VARIABLE = "GRUB_CMDLINE_LINUX_DEFAULT"
"""This variable comes last on the command line, and the recovery entries leave it out."""

_FOLDER = "/boot/grub"
_MENU, _NEW_MENU = f"{_FOLDER}/grub.cfg", f"{_FOLDER}/trueup-new.cfg"
_TRIAL_MENU, _TRIAL_STATE = f"{_FOLDER}/trueup-trial.cfg", f"{_FOLDER}/trueup-trial.env"
_TRIAL_DROP_IN = "/etc/default/grub.d/zz-trueup.trial.cfg"
_KERNEL_DROP_IN = "/etc/default/grub.d/zz-trueup.kernel.cfg"
_SWITCH = b"""
### BEGIN trueup's trial boot ###
if [ -s $prefix/trueup-trial.env ]; then
  load_env -f $prefix/trueup-trial.env trueup_trial
  if [ "$trueup_trial" = pending ]; then
    set trueup_trial=started
    if save_env -f $prefix/trueup-trial.env trueup_trial; then
      configfile $prefix/trueup-trial.cfg
    fi
  fi
fi
### END trueup's trial boot ###
"""
_PRINT_OWN = """
for file in "$0/etc/default/grub" "$0"/etc/default/grub.d/*.cfg; do
    case $file in */zz-trueup.*) ;; *) [ ! -e "$file" ] || . "$file" >&2 ;; esac
done
echo "$GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT"
"""


@dataclass(frozen=True)
class GrubDropIn(BootLoader):
    tree: Tree

    def files(self, added: Arguments) -> Mapping[str, bytes]:
        line = f'{VARIABLE}="${VARIABLE} "{_for_shell(added)}\n'
        return {DROP_IN: line.encode()} if added else {}

    async def own(self, added: Arguments) -> Arguments:
        # The shell repeats the words that it trips on, and these files may hold a password.
        return kernel_arguments([await run("sh", "-c", _PRINT_OWN, self._at("/"), quote=False)])

    async def write(self, own: Arguments, added: Arguments) -> None:
        await self._replace_menu(await self._generate())

    async def obstacle(self) -> str:
        if not await anyio.Path(self._at(_MENU)).exists():
            return f"the host has no {_MENU}"
        return await grub_environment.obstacle(self.tree, "grub-probe", _FOLDER)

    async def try_once(self, entry: TrialEntry) -> None:
        added = without(entry.added, TRIAL_ARGUMENTS)
        menu = default = await self._default_menu()
        if added != entry.known_good:
            await run_sync(self.tree.put, _TRIAL_DROP_IN, _hold_back(added, entry.known_good))
        if added != entry.known_good or entry.newest_kernel:
            newest = "yes" * entry.newest_kernel
            menu = await self._generate({"TRUEUP_TRIAL": "yes", "TRUEUP_NEWEST_KERNEL": newest})
        marks = " ".join(TRIAL_ARGUMENTS).encode()
        menu = re.sub(rb"(?m)^[ \t]*linux(16|efi)?[ \t].*", lambda m: m[0] + b" " + marks, menu)
        await run_sync(self.tree.put, _TRIAL_MENU, menu, 0o600)
        await run("grub-editenv", self._at(_TRIAL_STATE), "set", "trueup_trial=pending")
        await self._replace_menu(default + _SWITCH)

    async def hold_kernel(self, version: str) -> None:
        menu = (await self._default_menu()).decode(errors="replace")
        submenu = re.findall(r"'(gnulinux-advanced-[\w/.-]+)'", menu)[:1]
        if own := re.findall(rf"'(gnulinux-{re.escape(version)}-advanced-[\w/.-]+)'", menu)[:1]:
            entry = ">".join(submenu + own)
            await run_sync(
                self.tree.put, _KERNEL_DROP_IN, _prefer(entry, self._at(f"/lib/modules/{version}"))
            )
            if f'set default="{entry}"' not in menu:
                await self._replace_menu(await self._generate())

    async def release_kernel(self) -> None:
        await run_sync(self.tree.remove, _KERNEL_DROP_IN)
        await self._replace_menu(await self._generate())

    async def was_tried(self) -> bool:
        return b"\ntrueup_trial=started\n" in (await run_sync(self.tree.get, _TRIAL_STATE) or b"")

    async def end_trial(self, *, keep: bool) -> None:
        for path in (_TRIAL_STATE, _TRIAL_MENU, _TRIAL_DROP_IN):
            await run_sync(self.tree.remove, path)
        await self._replace_menu(await self._default_menu())

    async def _default_menu(self) -> bytes:
        return (await run_sync(self._read, _MENU)).replace(_SWITCH, b"")

    async def _generate(self, env: Mapping[str, str] | None = None) -> bytes:
        """Generate a menu in a separate file, as a power cut could leave half of it written."""
        await run("update-grub", "-o", self._at(_NEW_MENU), env=env, quote=False)
        menu = await run_sync(self._read, _NEW_MENU)
        await run_sync(self.tree.remove, _NEW_MENU)
        return menu

    async def _replace_menu(self, menu: bytes) -> None:
        old = await anyio.Path(self._at(_MENU)).resolve()
        new = old.with_name(posixpath.basename(_NEW_MENU))
        public = await old.exists() and not re.search(rb"(?m)^password", menu)
        mode = stat.S_IMODE((await old.stat()).st_mode) if public else 0o600
        await run_sync(Tree(Path(old.parent)).put, f"/{new.name}", menu, mode)
        await flush(Path(old.parent))
        await new.replace(old)
        await flush(Path(old.parent))

    def _read(self, path: str) -> bytes:
        return Path(self._at(path)).read_bytes()

    def _at(self, path: str) -> str:
        return str(self.tree.root / path[1:])


def _hold_back(added: Arguments, known_good: Arguments) -> bytes:
    """A drop-in that keeps the new arguments out of a menu that the host generates meanwhile."""
    return f"""\
if [ -z "${{TRUEUP_TRIAL-}}" ]; then
    trueup_new={_for_shell(added)}
    {VARIABLE}="${{{VARIABLE}%"$trueup_new"}} "{_for_shell(known_good)}
fi
""".encode()


def _prefer(entry: str, modules: str) -> bytes:
    return f"""\
# trueup keeps this kernel as the default until a patch run has booted a newer one.
if [ -z "${{TRUEUP_NEWEST_KERNEL-}}" ] && [ -d {shlex.quote(modules)} ]; then
    GRUB_DEFAULT={shlex.quote(entry)}
fi
""".encode()


def _for_shell(added: Arguments) -> str:
    # The shell reads a drop-in, and then GRUB's own language reads what the shell made of it.
    return shlex.quote(for_grub(added))


def for_grub(arguments: Arguments) -> str:
    """Write arguments so that GRUB's `linux` command passes them on as they are."""
    return " ".join(re.sub(r'"[^"]*"|[^"]+', _escape_for_grub, word) for word in arguments)


def _escape_for_grub(part: re.Match[str]) -> str:
    special = r"[$\\]" if part[0].startswith('"') else r"[$\\;&|<>{}'#]"
    return re.sub(special, r"\\\g<0>", part[0])
