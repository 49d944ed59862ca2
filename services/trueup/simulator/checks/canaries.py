"""Checks the promise canary-first at each grant. A simulated policy has one step, of one node.

A change may go to a second node only once a soak's time has passed since it reached the first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from trueup.core.domain.view import View
from trueup.core.runtime.store import Entry
from trueup.simulator.checks import expected
from trueup.simulator.checks.expected import Contents, contents, has_steps
from trueup.simulator.parts.hosts import FakeHost
from trueup.simulator.world import World
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.base import Record
from trueup_schemas.ledger import Ledger
from trueup_schemas.nodes import Node
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.targets import Target


@dataclass(frozen=True)
class _Grant:
    target: Target
    pool: str
    as_of: int
    """The revision of the store that rollout had seen."""
    only_values: bool


@dataclass
class Canaries:
    """Observes every write to the store."""

    world: World
    hosts: Mapping[str, FakeHost]
    _soaks: list[tuple[float, timedelta]] = field(default_factory=lambda: [(0, timedelta())])
    """Each soak that the policy has had, and from when. With no steps it is zero."""
    _first_run: dict[Contents, float] = field(default_factory=dict)
    _first_new_values: dict[Contents, float] = field(default_factory=dict)
    """When a node that ran these was first granted other per-node values for them."""
    _grants: dict[str, _Grant] = field(default_factory=dict)
    """Each node's last grant, by the Node's uid."""
    _decided: dict[str, int] = field(default_factory=dict)
    """By node, the revision that rollout had seen when it put its last grant in the ledger."""

    def __call__(self, entry: Entry, before: Record | None, after: Record | None) -> None:
        now = self.world.loop.time()
        if entry.kind == RolloutPolicy.__name__ and entry.key == expected.STEPS_POLICY:
            steps = after.spec.steps if isinstance(after, RolloutPolicy) else ()
            self._soaks.append((now, steps[0].soak_time if steps else timedelta()))
        elif isinstance(after, Ledger):
            had = before.slots if isinstance(before, Ledger) else {}
            for name, slot in after.slots.items():
                if name not in had or had[name].granted != slot.granted:
                    self._decided[name] = entry.provenance.as_of
        elif isinstance(after, Report) and after.current:
            self._first_run.setdefault(contents(after.current), now)
        elif isinstance(after, Assignment) and after.granted and after.target:
            granted = isinstance(before, Assignment) and before.granted and before.target
            if granted != after.target:
                self._check(after, after.target, entry.provenance.as_of)

    def _check(self, assignment: Assignment, target: Target, as_of: int) -> None:
        seen, name = self.world.records.at(as_of), assignment.name
        node, report = seen.all(Node)[name], seen.get(Report, name)
        current = report.current if report else None
        only_values = bool(current and contents(current) == contents(target))
        # Two pools may give the same contents and values under different names.
        same_values = current and current.values == target.values
        nothing_new = only_values and report and (same_values or target == report.previous)
        if only_values and not nothing_new:
            self._first_new_values.setdefault(contents(target), self.world.loop.time())
        # A node that is out of service or has failed may be fixed without waiting for a canary.
        # It may still be the canary itself, so its soak has been started above.
        if expected.known_to_be_out(seen, node) or (report and report.failure):
            self._grants.pop(node.metadata.uid, None)
            return
        if nothing_new:
            return
        earlier = self._grants.get(node.metadata.uid)
        grant = _Grant(target, assignment.pool, as_of, only_values)
        self._grants[node.metadata.uid] = grant
        again = earlier and contents(earlier.target) == contents(target)
        if again and earlier and earlier.only_values == only_values:
            return
        # It is taking this already, under a grant from before another target came and went.
        pending = report.pending if report and report.phase.disrupting else None
        if pending and contents(pending) == contents(target) and not only_values:
            return
        # A grant that was in the ledger before there were steps may be sent again, if it was lost.
        decided = seen if only_values else self.world.records.at(self._decided.get(name, as_of))
        if has_steps(seen) and has_steps(decided):
            self.world.tally["grants under canary steps"] += 1
            self._check_label(node, grant, seen, decided)
            for other in expected.members(seen, assignment.pool):
                is_rival = not _selects_canaries(seen) or expected.CANARY in other.metadata.labels
                if is_rival and other is not node and self._is_still_the_canary(other, grant):
                    what = "new values" if only_values else target.config
                    message = f"{name} was granted {what} before {other.key} had soaked"
                    self.world.broke("canary-first", message)

    def _check_label(self, node: Node, grant: _Grant, *views: View) -> None:
        if grant.only_values or not all(map(_selects_canaries, views)):
            return
        self.world.tally["grants under a step's selector"] += 1
        was_labelled = any(
            expected.CANARY in view.all(Node).get(node.key, node).metadata.labels for view in views
        )
        if not (was_labelled or self._has_soaked(self._first_run.get(contents(grant.target)))):
            self.world.broke("canary-first", f"{node.key} went first, and has no canary's label")

    def _is_still_the_canary(self, node: Node, grant: _Grant) -> bool:
        first = self._grants.get(node.metadata.uid)
        if not first or first.as_of > grant.as_of or not self._has_or_may_take(node, first.target):
            return False
        if contents(first.target) != contents(grant.target):
            return False
        if grant.only_values:
            same_change = first.only_values and first.pool == grant.pool
            return same_change and not self._has_soaked(
                self._first_new_values[contents(grant.target)]
            )
        return not self._has_soaked(self._first_run.get(contents(grant.target)))

    def _has_or_may_take(self, node: Node, target: Target) -> bool:
        grant = expected.open_grant(self.world.records, node.key)
        host = self.hosts[node.key]
        # An upgrade writes nothing, so the host's agent counts in place of the written target's.
        has = host.written
        if has and (target.agent or has.agent):
            has = replace(has, agent=target.agent and host.builds.chosen)
        return bool(grant and grant.target == target) or has == target

    def _has_soaked(self, since: float | None) -> bool:
        """Whether the shortest soak that has been in force since then has passed."""
        if since is None:
            return False
        soaks = [soak for start, soak in self._soaks if start <= since][-1:]
        soaks += [soak for start, soak in self._soaks if start > since]
        return self.world.loop.time() >= since + min(soaks).total_seconds()


def _selects_canaries(view: View) -> bool:
    return bool(view.all(RolloutPolicy)[expected.STEPS_POLICY].spec.steps[0].node_selector)
