"""What trueup needs from a boot loader. A crash may cut any call short, and it is then repeated."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trueup.agent.control import Unsupported
from trueup.agent.hosts.programs import run

Arguments = tuple[str, ...]

TRIAL_MARK = "trueup.trial"
PANIC_SECONDS = 7
"""It is an unusual number, so that trueup can tell it from one that the host has set since."""
TRIAL_ARGUMENTS = (
    f"panic={PANIC_SECONDS}",
    # On a failure dracut would wait in a shell. initramfs-tools goes by `panic=`.
    "rd.shell=0",
    "rd.emergency=reboot",
    # This starts the guard even if the change names another target than the usual one.
    "systemd.wants=trueup-trial.service",
    TRIAL_MARK,
)


@dataclass(frozen=True)
class TrialEntry:
    """The kernel arguments of an entry that is booted once."""

    own: Arguments
    """The host's own arguments, which come first."""
    added: Arguments
    """What follows them in the trial: the config's arguments, and then TRIAL_ARGUMENTS."""
    known_good: Arguments
    """What follows them in the default entry, which must stay as it is."""
    newest_kernel: bool = False
    """Whether to boot the kernel that would be the default without `hold_kernel`."""


class BootLoader(Protocol):
    def files(self, added: Arguments) -> Mapping[str, bytes]:
        """The files that must be in place before `write` or `try_once`. Raises `Unsupported`."""
        return {}

    async def read(self) -> Arguments:
        """The arguments of the default entry, as far as `write` replaces them."""
        return ()

    async def own(self, added: Arguments) -> Arguments:
        """The host's own arguments, given those that trueup has added to the default entry."""
        return without(await self.read(), added)

    async def write(self, own: Arguments, added: Arguments) -> None:
        """Set the arguments of the default entry, and of kernels that the host installs later."""

    async def obstacle(self) -> str:
        """Why no entry can be booted just once on this host, or "" if one can.

        The methods below, except for `end_trial`, are called only if there is no obstacle.
        """
        return "trueup knows no way to make this host's boot loader try an entry once"

    async def try_once(self, entry: TrialEntry) -> None:
        """Make the next boot, and no later one, run the written change with these arguments."""
        raise Unsupported(await self.obstacle())

    async def has_chosen_kernel(self) -> bool:
        """Whether the default stays as it is when a kernel is installed."""
        return False

    async def hold_kernel(self, version: str) -> None:
        """Keep this kernel as the default, whichever others are installed."""
        return

    async def release_kernel(self) -> None:
        return

    async def was_tried(self) -> bool:
        """Whether the boot loader has used up the one boot that `try_once` asked for."""
        return False

    async def trial_root(self) -> Path | None:
        """The root that the trial boots, if that may have another /etc than the default entry."""
        return None

    async def failure(self) -> str:
        """What the host itself has recorded about a trial that did not boot, if anything."""
        return ""

    async def end_trial(self, *, keep: bool) -> None:
        """Remove what `try_once` made, if anything. `write` follows if the arguments changed.

        If `keep`, the change has been verified, and what was booted becomes the default.
        """
        return


class NoBootLoader(BootLoader):
    def files(self, added: Arguments) -> Mapping[str, bytes]:
        if added:
            raise Unsupported(
                "kernel arguments need ostree, systemd-boot, grubby or update-grub on the host"
            )
        return {}

    async def write(self, own: Arguments, added: Arguments) -> None:
        """No argument can have been added, so there is none to remove."""


def without(arguments: Arguments, added: Arguments) -> Arguments:
    """Remove the last copy of each added argument, so that the host's own copy keeps its place."""
    rest = list(reversed(arguments))
    for word in added:
        if word in rest:
            rest.remove(word)
    return tuple(reversed(rest))


def name_of(argument: str) -> str:
    return argument.partition("=")[0]


async def flush(folder: Path) -> None:
    """Write out a whole file system. Boot loaders replay no journal, so fsync is not enough."""
    await run("sync", "--file-system", str(folder))
