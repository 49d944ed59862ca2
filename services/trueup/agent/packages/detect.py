"""Finds out which package manager a host has. Every call blocks."""

import shutil
from pathlib import Path

from trueup.agent.images.sysroot import Sysroot
from trueup.agent.packages.apt import Apt
from trueup.agent.packages.dnf import Dnf
from trueup.agent.packages.manager import UpgradingManager
from trueup.agent.packages.workspace import FOLDER

NO_MANAGER = (
    "this host has neither apt nor dnf 4, or boots from an OS image; "
    "give the pool a MachineOSConfig, which builds packages into its image"
)


def detect() -> UpgradingManager | None:
    if (sysroot := Sysroot(Path("/"))).is_booted() or sysroot.is_composefs():
        return None
    # Either manager can be installed as a mere tool on a host of the other.
    if shutil.which("apt-get") and Path("/etc/debian_version").exists():
        return Apt(FOLDER)
    for program in filter(None, map(shutil.which, ("dnf", "dnf4", "dnf-3"))):
        # dnf 5 has other options, and prints other tables.
        if Path(program).resolve().name != "dnf5":
            return Dnf(FOLDER, program)
    return None
