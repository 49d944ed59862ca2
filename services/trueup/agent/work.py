"""Works out which drain, reboot or unit actions a change needs in order to take effect."""

import posixpath
import re
from collections.abc import Iterable

from trueup.agent.control import Host, Unsupported
from trueup.agent.rules.states import Work
from trueup.core.ignition import disruption
from trueup.core.ignition.changes import Changes, entries
from trueup_schemas.disruption import Action, DisruptionPolicy
from trueup_schemas.ignition import Config

_DAEMON_RELOAD = Action(type="DaemonReload")


async def work_for(
    host: Host, config: Config, changes: Changes, policy: DisruptionPolicy, *, force: bool
) -> Work:
    """Raises `Unsupported` if the policy names a unit that the host will not have."""
    cost = disruption.choose(policy, changes)
    if force or cost.reboot:
        return Work(units=tuple(sorted(changes.units)), drain=True, reboot=True)
    # Whatever the policy, systemd must not keep using unit files that have changed on disk.
    listed = [_DAEMON_RELOAD] * bool(changes.units) + list(cost.actions)
    actions = tuple(action for action in dict.fromkeys(listed) if action.type != "Drain")
    units = tuple(sorted(_services(actions)))
    needed = _needed(config, changes, policy) if units else []
    awaited = [unit for unit in needed if await host.lacks(unit)]
    # After the policy's own reload, a generator may make any unit of a file, as Quadlet does.
    # A package may bring any unit too.
    if _DAEMON_RELOAD not in cost.actions and not changes.packages:
        await require_units(host, (unit for unit in awaited if not _provides(config, unit)))
    return Work(actions=actions, units=units, awaited=tuple(awaited), drain=cost.drain)


async def require_units(host: Host, units: Iterable[str]) -> None:
    for unit in units:
        if await host.lacks(unit):
            raise Unsupported(
                f"the nodeDisruptionPolicy names {unit}, which this host lacks; "
                "install it, or correct the MachineConfiguration cluster"
            )


def _needed(config: Config, changes: Changes, policy: DisruptionPolicy) -> list[str]:
    """The units that must exist. Those of the default policy, and of removed paths, need not."""
    kept = Changes(
        files=changes.files.intersection(entries(config)),
        units=changes.units & {unit.name for unit in config.systemd.units},
        users=changes.users & {user.name for user in config.passwd.users},
    )
    rules = (*policy.files, *policy.units, policy.sshkey)
    written = _services(action for rule in rules if rule for action in rule.actions)
    return sorted(_services(disruption.choose(policy, kept).actions) & written)


def _provides(config: Config, unit: str) -> bool:
    names = {given.name for given in config.systemd.units if given.contents or given.mask}
    names.update(map(posixpath.basename, entries(config)))
    template = re.sub(r"@.*\.", "@.", unit)
    return unit in names or template in names


def _services(actions: Iterable[Action]) -> set[str]:
    services = (action.reload or action.restart for action in actions)
    return {service.service_name for service in services if service}
