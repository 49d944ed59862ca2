"""Asking systemd about units, and starting and stopping them."""

from collections.abc import Collection
from dataclasses import dataclass

import anyio

from trueup.agent.hosts.programs import run
from trueup.core.domain.failure import Failure

STEADY_SECONDS = 2
"""systemd counts a simple service as started once it is forked, so it must also stay up."""
START_SECONDS = 600
POLL_SECONDS = 0.25

_PROPERTIES = "LoadState,ActiveState,SubState,Result,ExecMainStatus,Job,NRestarts"


@dataclass(frozen=True)
class Unit:
    name: str
    facts: dict[str, str]

    @property
    def present(self) -> bool:
        return self.facts["LoadState"] not in ("not-found", "masked")

    @property
    def active(self) -> bool:
        return self.facts["ActiveState"] in ("active", "reloading")

    @property
    def busy(self) -> bool:
        moving = self.facts["ActiveState"] in ("activating", "deactivating", "reloading")
        return self.present and (moving or bool(self.facts.get("Job")))

    def error(self) -> str:
        facts, hint = self.facts, f"see `journalctl -u {self.name}` on the node"
        if facts["LoadState"] in ("bad-setting", "error"):
            return f"{self.name} has a setting that systemd refuses; {hint}"
        crashed = facts["SubState"].startswith("auto-restart") and facts["Result"] != "success"
        if self.present and (crashed or facts["ActiveState"] == "failed"):
            status = facts.get("ExecMainStatus", "0")
            how = facts.get("Result", "") + (f", status {status}" if status != "0" else "")
            return f"{self.name} failed ({how}); {hint}"
        return ""


async def settle(units: Collection[str]) -> None:
    # A template is not a unit, and systemd has nothing to say of it.
    names = [name for name in units if "@." not in name]
    start = steady_since = anyio.current_time()
    first: dict[str, Unit] = {}
    while names:
        shown, now = [await show(name) for name in names], anyio.current_time()
        for unit in shown:
            if error := unit.error() or _restart_error(first.setdefault(unit.name, unit), unit):
                raise Failure(error)
        if busy := [unit.name for unit in shown if unit.busy]:
            steady_since = now
            if now - start > START_SECONDS:
                raise Failure(f"{busy[0]} was still starting after {START_SECONDS} s")
        elif now - steady_since >= STEADY_SECONDS or not any(unit.present for unit in shown):
            return
        await anyio.sleep(POLL_SECONDS)


async def show(name: str) -> Unit:
    lines = (await run("systemctl", "show", f"--property={_PROPERTIES}", "--", name)).splitlines()
    return Unit(name, {key: value for key, _, value in (line.partition("=") for line in lines)})


async def command(verb: str, unit: Unit) -> None:
    # A unit that has hit its start limit would refuse even the config that fixes it.
    if unit.facts["ActiveState"] not in ("active", "inactive"):
        await run("systemctl", "reset-failed", "--", unit.name)
    try:
        await run("systemctl", verb, unit.name)
    except Failure as error:
        raise Failure((await show(unit.name)).error() or str(error)) from None


async def stop(unit: Unit) -> None:
    if unit.facts["ActiveState"] != "failed":
        await run("systemctl", "stop", "--", unit.name)
    if (await show(unit.name)).facts["ActiveState"] == "failed":
        await run("systemctl", "reset-failed", "--", unit.name)


def _restart_error(first: Unit, unit: Unit) -> str:
    """Compare the restart counters, as a quick restart can happen between two polls."""
    if int(unit.facts.get("NRestarts") or 0) > int(first.facts.get("NRestarts") or 0):
        return f"{unit.name} keeps restarting; see `journalctl -u {unit.name}` on the node"
    return ""
