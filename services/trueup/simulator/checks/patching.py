"""Checks that a node upgrades its packages only for a new patch run, and only in its turn."""

from dataclasses import dataclass, field

from trueup.simulator.parts.hosts import FakeHost
from trueup.simulator.world import World
from trueup_schemas.assignments import Delivery, Report
from trueup_schemas.targets import Target


@dataclass
class Patching:
    """Goes by what each host has itself heard and said, as a grant may be withdrawn on its way."""

    world: World
    _granted: dict[str, list[Target | None]] = field(default_factory=dict)
    _current: dict[str, Target | None] = field(default_factory=dict)

    def on_delivery(self, host: FakeHost, delivery: Delivery) -> None:
        if delivery.assignment and delivery.assignment.granted:
            self._granted.setdefault(host.name, []).append(delivery.assignment.target)

    def on_report(self, host: FakeHost, report: Report) -> None:
        self._current[host.name] = report.current

    def on_upgrade(self, host: FakeHost, target: Target) -> None:
        if target not in self._granted.get(host.name, ()):
            self.world.broke("budget", f"{host.name} upgraded its packages outside a grant")
        current = self._current.get(host.name)
        if current is None or set(target.patches) <= set(current.patches):
            self.world.broke("quiet", f"{host.name} upgraded its packages with no new patch run")
