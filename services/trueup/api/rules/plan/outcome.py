"""Compares the store before and after a change, as rollout and the agents would read it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from trueup.api.rules.changes.differences import agent_difference, contests, differences
from trueup.api.rules.plan.forecast import is_unbuilt
from trueup.api.rules.plan.pace import delays, is_stuck, waves
from trueup.builder.rules import following
from trueup.core.domain.lookups import settings_of
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import View
from trueup.core.domain.wording import few, listed, unrepeated
from trueup.core.ignition import variables
from trueup.core.ignition.changes import Changes, between
from trueup.core.ignition.disruption import choose, in_words
from trueup.render.rules import inputs
from trueup.render.rules.reconcilable import first_boot_gap, unreachable
from trueup.rollout.rules.assignments import why_unsupported
from trueup.rollout.rules.boot_fallback import Protection, protection, setting_of
from trueup.rollout.rules.budgets import budgets_by_pool
from trueup.rollout.rules.fleet import Pool, read_fleet
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.pool_settings import settings_for
from trueup_schemas.configs import RenderResult
from trueup_schemas.ignition import EMPTY, RenderedSpec
from trueup_schemas.plans import Cost, FallbackGroup, NodeGroup, PoolPlan
from trueup_schemas.targets import Target

_NOTHING = RenderedSpec(config=EMPTY)
_ASKED_REBOOT = Changes(os=frozenset({"the reboot that was asked for"}))


@dataclass
class Comparison:
    """Both views have had their results forecast, and `specs` has each target's spec by blob."""

    before: View
    after: View
    specs: Mapping[str, RenderedSpec]
    now: datetime
    show_private: bool = False

    def __post_init__(self) -> None:
        self._old, self._new = read_fleet(self.before), read_fleet(self.after)
        self._budgets = budgets_by_pool(self._new, is_stuck)
        self._unhindered = budgets_by_pool(self._new, lambda node: False)

    def pools(self) -> Iterator[PoolPlan]:
        for pool in self._new.pools.values():
            moving = list(filter(self._moves, pool.nodes))
            if moving or self._is_touched(pool):
                yield self._plan(pool, moving)

    def warnings(self) -> Iterator[str]:
        for name, pool in self._new.pools.items():
            yield from (f"pool {name}: {it.message}" for it in following.notices(self.after, name))
            former, new = self._old.pools.get(name), pool.goal.rendering
            if (
                former
                and former.target
                and pool.target
                and former.target.patches != pool.target.patches
            ):
                yield f"pool {name}: an upgrade of packages is not undone, by a rollback or an undo"
            if former and new and not pool.nodes:
                configs = inputs.selected(self.after, pool.resource)
                for problem in unreachable(self.after, former.goal.rendering, new, configs):
                    yield f"if pool {name} has nodes, this is refused: {problem}"
        nodes = self._new.nodes.values()
        drifted = [node.name for node in nodes if node.drifted and self._moves(node)]
        if drifted:
            yield f"{', '.join(few(drifted))}: an update also undoes drift, which may cost more"
        yield from self._unwatched_soaks()
        for name, node in self._new.nodes.items():
            was = self._old.nodes.get(name)
            if was and was.membership.pool and not node.membership.pool:
                pools = " and ".join(node.membership.contested)
                cause = f"be claimed by both {pools}" if pools else "match no pool"
                yield f"node {name} would {cause}, so it keeps what it has and gets no updates"
        yield from few([*filter(None, map(self._first_boot_gap, nodes))])

    def _unwatched_soaks(self) -> Iterator[str]:
        for pool in self._new.pools.values():
            old = [node.name for node in filter(self._moves, pool.nodes) if node.cannot_watch]
            if old and pool.has_checks and any(policy.spec.steps for policy in pool.policies):
                yield f"{listed(old)}: the agent is too old to repeat health checks in a soak"

    def _first_boot_gap(self, node: PoolNode) -> str:
        was = self._old.nodes.get(node.name)
        left = was.membership.pool if was else ""
        gap = first_boot_gap(self.before, left, self.after, node.membership.pool)
        return gap and f"node {node.name} would {gap}"

    def _is_touched(self, pool: Pool) -> bool:
        was = self._old.pools.get(pool.name)
        if was is None or (was.target, _errors(was)) != (pool.target, _errors(pool)):
            return True
        configs = inputs.selected(self.after, pool.resource)
        return configs != inputs.selected(self.before, was.resource)

    def _plan(self, pool: Pool, moving: Sequence[PoolNode]) -> PoolPlan:
        old, new = self._former_target(pool.name), pool.target
        before, after = self._spec(old), self._spec(new or old)
        changes = between(before, after, images=_images(old, new or old))
        groups, errors = self._groups(moving)
        settings = settings_for(self.after, pool)
        waits = delays(self._new, pool, self._budgets[pool.name], settings, self.now)
        refused = ((node.name, why_unsupported(node, settings)) for node in moving)
        errors += (f"{name} cannot apply its target: {why}" for name, why in refused if why)
        shown = differences(before, after, changes, show_private=self.show_private)
        return PoolPlan(
            name=pool.name,
            before=old.config if old else "",
            after=new.config if new else "",
            differences=(*shown, *agent_difference(old, new or old)),
            contests=tuple(contests(inputs.selected(self.after, pool.resource))),
            builds_image=bool(new and is_unbuilt(new) and not (old and old.image == new.image)),
            cost=self._cost(changes),
            nodes=groups,
            waves=waves(pool, moving, self._budgets[pool.name], self._unhindered[pool.name]),
            holds=unrepeated(waits) if moving else (),
            errors=few([*_errors(pool), *errors]),
            boot_fallback=_fallback_groups(pool, groups),
        )

    def _former_target(self, name: str) -> Target | None:
        """The pool's target before the change or, if it had none, the last one that it rendered."""
        was, result = self._old.pools.get(name), self.before.get(RenderResult, name)
        rendered = result.rendering.target if result and result.rendering else None
        return (was.target or was.progress.last_good or rendered) if was else None

    def _moves(self, node: PoolNode) -> bool:
        is_new = node.desired != self._starting_target(node)
        return node.desired is not None and (is_new or node.owes_reboot)

    def _starting_target(self, node: PoolNode) -> Target | None:
        """A node that has never reported, as in an offline plan, is taken to be up to date."""
        if node.report:
            return node.current
        was = self._old.nodes.get(node.name)
        return was.desired if was else None

    def _groups(self, moving: Sequence[PoolNode]) -> tuple[tuple[NodeGroup, ...], list[str]]:
        known: dict[str, Changes] = {}
        groups: dict[tuple[Changes, bool], list[str]] = {}
        errors = []
        for node in moving:
            old, new = self._starting_target(node), node.desired
            try:
                if (move := repr((old, new))) not in known:
                    specs = self._on_node(old), self._on_node(new)
                    known[move] = between(*specs, images=_images(old, new))
                changes = known[move] | _ASKED_REBOOT if node.owes_reboot else known[move]
                groups.setdefault((changes, _upgrades(node, old)), []).append(node.name)
            except Refused as refusal:
                errors.append(f"{node.name} cannot stage its target: {refusal}")
        found = (
            NodeGroup(
                names=tuple(names),
                files=tuple(sorted(changes.files)),
                units=tuple(sorted(changes.units)),
                users=tuple(sorted(changes.users)),
                packages=tuple(sorted(changes.packages)),
                cost=_with_upgrade(self._cost(changes)) if upgrades else self._cost(changes),
            )
            for (changes, upgrades), names in groups.items()
        )
        return tuple(found), errors

    def _spec(self, target: Target | None) -> RenderedSpec:
        return self.specs.get(target.blob, _NOTHING) if target else _NOTHING

    def _on_node(self, target: Target | None) -> RenderedSpec:
        return variables.substitute(self._spec(target), target.values if target else {})

    def _cost(self, changes: Changes) -> Cost:
        cost = choose(settings_of(self.after).node_disruption_policy, changes)
        actions = tuple(map(in_words, cost.actions))
        return Cost(reboot=cost.reboot, drain=cost.drain, actions=actions, cause=cost.cause)


def _upgrades(node: PoolNode, current: Target | None) -> bool:
    previous = node.report.previous if node.report else None
    return bool(node.desired and node.desired.asks_for_upgrade(current, previous))


def _with_upgrade(cost: Cost) -> Cost:
    """Only the node can tell whether it has anything to install, or will need a reboot."""
    if cost.reboot:
        return replace(cost, actions=("upgrade packages", *cost.actions))
    actions = "drain", "upgrade packages", *cost.actions, "reboot if the host needs it"
    return replace(cost, drain=True, actions=tuple(dict.fromkeys(actions)), cause="a patch run")


def _fallback_groups(pool: Pool, groups: Sequence[NodeGroup]) -> tuple[FallbackGroup, ...]:
    rebooting = {name for group in groups if group.cost.reboot for name in group.names}
    setting, found = setting_of(pool.policies), dict[Protection, list[str]]()
    for node in pool.nodes:
        if node.name in rebooting and node.report and node.report.facts.host != "sandbox":
            found.setdefault(protection(node.report.facts, setting), []).append(node.name)
    return tuple(
        FallbackGroup(names=tuple(names), level=level, limit=limit)
        for (level, limit), names in found.items()
    )


def _images(old: Target | None, new: Target | None) -> tuple[str, str]:
    return old.image if old else "", new.image if new else ""


def _errors(pool: Pool) -> list[str]:
    own = pool.no_target.message.splitlines() if pool.no_target else []
    return own + [node.missing_values for node in pool.nodes if node.missing_values]
