"""Finds the settings that a host cannot apply, and raises `Unsupported` for a list of problems."""

from collections.abc import Iterator

from trueup.agent.control import Goal, Unsupported
from trueup.core.domain.paths import AGENT_UNIT

MAX_LISTED = 20
"""The most drifted paths or problems that are listed. A report is stored, so it must stay small."""


def refuse(problems: list[str]) -> None:
    if problems:
        raise Unsupported("; ".join(problems[:MAX_LISTED]))


def of_settings(goal: Goal, *, in_fips_mode: bool) -> Iterator[str]:
    spec, remedy = goal.spec, "needs an OS image that has it; give the pool a MachineOSConfig"
    if not goal.target.layered:
        yield from (f"the extension {name} {remedy}" for name in spec.extensions)
        if spec.kernel_type != "default":
            yield f"the kernel type {spec.kernel_type} {remedy}"
    for unit in spec.config.systemd.units:
        if unit.name == AGENT_UNIT and (unit.mask or unit.enabled is False):
            yield f"unit {unit.name} must stay enabled, or no later config could reach the node"
    if spec.fips and not in_fips_mode:
        yield "FIPS mode is off on this host, and can be set only when it is installed"
