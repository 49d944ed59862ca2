"""Who is using each budget: a pool's own, and those that RolloutPolicies share between pools."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trueup.domain import budget
from trueup.domain.standing import Trouble
from trueup.domain.survey import Fleet, Member, Pool

HOLDERS_NAMED = 3


@dataclass
class Account:
    owner: str
    limit: int
    out: dict[str, Member]
    _refusal: Trouble | None = None

    def refusal(self) -> Trouble | None:
        if len(self.out) >= self.limit and not self._refusal:
            self._refusal = self._full()
        return self._refusal

    def _full(self) -> Trouble:
        busy = Trouble("Updating", "is updating")
        outages = [(name, each.outage() or busy) for name, each in self.out.items()]
        outages.sort(key=lambda each: (each[1].reason == "Updating", each[0]))
        named = [f"{name} {each.message}" for name, each in outages[:HOLDERS_NAMED]]
        if more := len(outages) - len(named):
            named.append(f"{more} more")
        message = f"the budget of {self.owner} ({self.limit}) is in use: {'; '.join(named)}"
        name, worst = outages[0]
        return Trouble("BudgetInUse", message, worst.since, about=name)


def accounts(fleet: Fleet) -> dict[str, list[Account]]:
    """By pool: its own budget, and those that it shares."""
    out: dict[str, dict[str, Member]] = {name: {} for name in fleet.pools}
    for member in fleet.members.values():
        for name in _charged_to(member):
            if name in out:
                out[name][member.name] = member

    def made(owner: str, written: int | str | None, pools: Sequence[Pool]) -> Account:
        size = sum(len(each.members) for each in pools)
        taken = {name: member for each in pools for name, member in out[each.name].items()}
        return Account(owner, budget.share(written, size), taken)

    budgets = {
        name: [made(f"pool {name}", pool.resource.spec.max_unavailable, [pool])]
        for name, pool in fleet.pools.items()
    }
    policies = {each.key: each for pool in fleet.pools.values() for each in pool.policies}
    for name, policy in policies.items():
        if policy.spec.max_unavailable is not None:
            sharing = [pool for pool in fleet.pools.values() if policy in pool.policies]
            shared = made(f"RolloutPolicy {name}", policy.spec.max_unavailable, sharing)
            for pool in sharing:
                budgets[pool.name].append(shared)
    return budgets


def _charged_to(member: Member) -> Iterator[str]:
    if member.unavailable:
        yield member.membership.pool
        if member.slot and member.holds:
            yield member.slot.pool
