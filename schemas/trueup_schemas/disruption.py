"""Node disruption policies: which changes need a reload, a restart or a reboot."""

from collections.abc import Iterable
from typing import Annotated, Literal

from trueup_schemas.base import Problem, Struct, doc


class ServiceReference(Struct):
    service_name: Annotated[str, doc("A unit, with its suffix.", max_length=255)]


class Action(Struct):
    """What a node does to make a change take effect."""

    type: Literal["None", "DaemonReload", "Reload", "Restart", "Drain", "Reboot", "Special"]
    reload: ServiceReference | None = None
    restart: ServiceReference | None = None


Actions = Annotated[tuple[Action, ...], doc("Run in order.", min_length=1, max_length=10)]


class FilePolicy(Struct):
    path: Annotated[str, doc("A file, or a directory for all that is in it.")]
    actions: Actions


class UnitPolicy(Struct):
    name: Annotated[str, doc("A unit. Its drop-ins count as the unit.", max_length=255)]
    actions: Actions


class KeyPolicy(Struct):
    actions: Actions


class DisruptionPolicy(Struct):
    """What each change costs a node. A change that no entry covers reboots it."""

    files: Annotated[tuple[FilePolicy, ...], doc("By path; the longest wins.", max_length=50)] = ()
    units: Annotated[tuple[UnitPolicy, ...], doc("By unit name.", max_length=50)] = ()
    sshkey: Annotated[KeyPolicy | None, doc("For users' keys and passwords.")] = None

    def problems(self, path: str) -> Iterable[Problem]:
        return ()
