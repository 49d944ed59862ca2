"""Decides which packages to install and which to take back, and what an undo must remember.

A version of "" stands for a package that is not installed, or for any version in what is wanted.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Self

from msgspec.structs import replace

from trueup_schemas.base import Struct

Versions = dict[str, str]
Installed = Mapping[str, tuple[str, ...]]
"""Each package's versions, newest last. One that is only partly installed has none."""
Matches = Callable[[str, str], bool]
"""Whether a version is the one that a config gives."""


class Touched(Struct):
    """A package that trueup has installed, or has given another version."""

    earlier: str
    """The version that the host had before trueup changed it."""
    version: str
    needed_by: tuple[str, ...]
    """The config's packages that needed this change, including this one if a config named it."""


class Holdings(Struct):
    """The packages that the config asks for, and those that trueup has changed for them."""

    wanted: Versions = {}
    touched: dict[str, Touched] = {}

    @property
    def dependencies(self) -> set[str]:
        """What trueup has added to the host, though no config named it."""
        items = self.touched.items()
        return {name for name, it in items if not (it.earlier or name in it.needed_by)}

    def without(self, names: Collection[str]) -> Self:
        return replace(self, touched={n: it for n, it in self.touched.items() if n not in names})


class Plan(Struct):
    before: Holdings
    after: Holdings
    install: Versions = {}
    undo: Versions = {}
    """The versions to go back to. One is skipped if it is unavailable or would remove others."""
    back: Versions = {}
    """The versions that the host had of the packages in `install` and `undo`, before the plan."""

    @property
    def during(self) -> Holdings:
        """The holdings to record while the plan runs, which cover a crash at any point in it."""
        return replace(self.after, touched=self.before.touched | self.after.touched)

    @property
    def removable(self) -> set[str]:
        return {name for name, version in self.undo.items() if not version}

    def reversed(self) -> "Plan":
        return Plan(before=self.after, after=self.before, undo=self.back)

    def leaving(self, upgraded: Versions) -> Self:
        """The plan without any return to an earlier version of what a patch run upgrades."""

        def others(versions: Versions) -> Versions:
            return {name: to for name, to in versions.items() if not (to and name in upgraded)}

        items = self.after.touched.items()
        after = self.after.without({name for name, it in items if it.earlier and name in upgraded})
        return replace(self, after=after, undo=others(self.undo), back=others(self.back))

    def moves_any(self, installed: Installed) -> bool:
        goals = (self.install | self.undo).items()
        return any(to not in installed.get(name, ("",)) for name, to in goals)

    def outcome(self, installed: Installed) -> Holdings:
        """The holdings after the plan has run.

        They include any package that could not be removed, so that a later change tries again.
        """
        during = self.during.touched
        stayed = {name: during[name] for name in self.removable & installed.keys() & during.keys()}
        return replace(self.after, touched=self.after.touched | stayed)


def unmet(wanted: Versions, installed: Installed, matches: Matches) -> Versions:
    return {
        name: pin
        for name, pin in wanted.items()
        if not any(not pin or matches(version, pin) for version in installed.get(name, ()))
    }


def newest(installed: Installed, name: str) -> str:
    return (installed.get(name) or ("",))[-1]


def plan(before: Holdings, installed: Installed, wanted: Versions, install: Versions) -> Plan:
    """`install` is what the package manager would install for the wanted packages."""
    # A version that someone else has since replaced is no longer trueup's to take back.
    touched = {
        name: it
        for name, it in before.touched.items()
        if name in installed and (not it.earlier or it.version in (installed[name] or [it.version]))
    }
    # The host's own package is never removed, even if it is only partly installed.
    unfinished = {name: it.version for name, it in touched.items() if it.earlier}
    for name, version in install.items():
        old = touched.get(name, Touched(earlier=newest(installed, name), version="", needed_by=()))
        causes = {name} if name in wanted else wanted.keys() & install.keys()
        needed_by = tuple(sorted(causes.union(old.needed_by)))
        touched[name] = replace(old, version=version, needed_by=needed_by)
    for name in wanted.keys() & touched.keys():
        needed_by = tuple(sorted({name, *touched[name].needed_by}))
        touched[name] = replace(touched[name], needed_by=needed_by)
    undo = {
        name: it.earlier
        for name, it in touched.items()
        if wanted != before.wanted and not wanted.keys() & {name, *it.needed_by}
    }
    kept = {name: it for name, it in touched.items() if name not in undo}
    return Plan(
        before=before,
        after=Holdings(wanted=wanted, touched=kept),
        install=install,
        undo=undo,
        back={name: newest(installed, name) or unfinished.get(name, "") for name in install | undo},
    )
