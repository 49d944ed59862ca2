"""Kernel arguments: an ordered list after the host's own, set through whatever boots the host."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from anyio.to_thread import run_sync
from msgspec.structs import replace

from trueup.agent.boot.loader import (
    TRIAL_ARGUMENTS,
    TRIAL_MARK,
    Arguments,
    BootLoader,
    TrialEntry,
    name_of,
    without,
)
from trueup.agent.files.state import StateFiles
from trueup.agent.files.tree import Tree
from trueup.core.domain.failure import Failure
from trueup.core.ignition.changes import kernel_arguments
from trueup_schemas.base import Struct

_RECORD = "/kernel-arguments.json"
_GENERATED = ("ro", "rw")
"""update-grub adds one of these by itself, so its presence says nothing about a change."""


class _Record(Struct):
    added: Arguments = ()
    own: Arguments | None = None
    """The host's own arguments. They are kept only during a change, when ours may be mixed in."""
    trial: Arguments | None = None
    """What is added in a trial's entry. The default entry has `added` meanwhile."""
    removed: Arguments = ()
    """What the last change took away, except for any that the host has as its own."""

    @property
    def wanted(self) -> Arguments:
        return self.added if self.trial is None else self.trial


@dataclass(frozen=True)
class KernelArguments:
    loader: BootLoader
    state: Tree
    running: Callable[[], str | None] = lambda: None
    """The kernel's command line, unless another host's boot loader set it."""

    def differ(self, added: Arguments) -> bool:
        record = self._load()
        return record.own is not None or record.wanted != added or bool(self.missing())

    def missing(self) -> list[str]:
        """The names of the arguments that trueup set and the running kernel lacks."""
        wanted = self._load().wanted
        line = self.running() if wanted else None
        return [] if line is None else lacking(line, wanted)

    def lingering(self) -> list[str]:
        """The names of the arguments that the last change removed and the running kernel has."""
        removed = self._load().removed
        if (line := self.running() if removed else None) is None:
            return []
        words = without(kernel_arguments([line]), TRIAL_ARGUMENTS if TRIAL_MARK in line else ())
        return [name_of(word) for word in removed if _unquoted(word) in map(_unquoted, words)]

    def forget_removed(self) -> None:
        """Call this once a removal is verified, so that the host may add those arguments itself."""
        if (record := self._load()).removed:
            self._save(replace(record, removed=()))

    def on_trial(self) -> Arguments | None:
        return self._load().trial

    async def set(self, added: Arguments) -> None:
        """Set the arguments of the default entry, unless they are the ones that are on trial."""
        if await run_sync(self.on_trial) == added:
            return
        await self.end_trial(keep=False)
        if await run_sync(self.differ, added):
            await self._write(await run_sync(self._load), added)

    async def try_once(self, added: Arguments, *, newest_kernel: bool = False) -> None:
        record = await run_sync(self._load)
        own = await self._own(record)
        removed = _removed(record.added, own, added)
        await run_sync(self._save, replace(record, trial=added, removed=removed))
        entry = TrialEntry(own, (*added, *TRIAL_ARGUMENTS), record.added, newest_kernel)
        await self.loader.try_once(entry)

    async def end_trial(self, *, keep: bool) -> None:
        record = await run_sync(self._load)
        if record.trial is None:
            return
        await self.loader.end_trial(keep=keep)
        if keep and (record.trial != record.added or record.own is not None):
            await self._write(record, record.trial)
        else:
            await run_sync(self._save, replace(record, trial=None, removed=()))

    async def _write(self, record: _Record, added: Arguments) -> None:
        own = await self._own(record)
        await run_sync(self._save, replace(record, own=own))
        await self.loader.write(own, added)
        removed = _removed(record.added, own, added) if record.trial is None else ()
        await run_sync(self._save, _Record(added=added, removed=removed))

    async def _own(self, record: _Record) -> Arguments:
        return await self.loader.own(record.added) if record.own is None else record.own

    def is_recorded(self) -> bool:
        return StateFiles(self.state).get(_RECORD) is not None

    def lost(self) -> Failure:
        return Failure(
            f"{self.state.root}{_RECORD} is damaged or missing, so the agent cannot tell which "
            "kernel arguments it added; restore it, or write {} to it to keep them as the host's"
        )

    def _load(self) -> _Record:
        stored = StateFiles(self.state).get(_RECORD)
        try:
            return _Record() if stored is None else msgspec.json.decode(stored, type=_Record)
        except msgspec.DecodeError:
            raise self.lost() from None

    def _save(self, record: _Record) -> None:
        StateFiles(self.state).put(_RECORD, msgspec.json.encode(record))


def lacking(command_line: str, added: Arguments) -> list[str]:
    """The names of the arguments that a running kernel lacks."""
    running = set(map(_unquoted, kernel_arguments([command_line])))
    return [name_of(word) for word in added if _unquoted(word) not in running]


def _removed(before: Arguments, own: Arguments, after: Arguments) -> Arguments:
    staying = set(map(_unquoted, (*own, *after, *_GENERATED)))
    return tuple(word for word in before if _unquoted(word) not in staying)


def _unquoted(argument: str) -> str:
    """Drop the quotes for a comparison, as boot loaders move them within an argument."""
    return argument.replace('"', "")
