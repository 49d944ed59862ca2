"""Finds the objects that a plan depends on. A write to any of them makes a saved plan stale.

They are the objects that the change writes or takes with it, and all that goes into the pools that
it touches. Status and nodes' reports are other records, so they never count.
"""

from collections import defaultdict
from collections.abc import Iterator

from trueup.api.rules.changes.proposal import Proposal
from trueup.builder.rules import layering
from trueup.core.domain.lookups import policies_for
from trueup.core.domain.membership import memberships
from trueup.core.domain.selectors import matches
from trueup.core.domain.steps import Address
from trueup.core.domain.view import View
from trueup.core.objects.deletion import is_terminating
from trueup.render.rules import inputs
from trueup_schemas import catalog
from trueup_schemas.core import Secret
from trueup_schemas.nodes import Node
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource
from trueup_schemas.settings import MachineConfiguration


def basis_of(proposal: Proposal) -> set[Address]:
    before, after = proposal.before, proposal.after
    touched = {*proposal.writes, *dependents_of(proposal)}
    found = set(touched)
    views = [(view, _nodes_by_pool(view)) for view in (before, after)]
    for name in before.all(MachineConfigPool).keys() | after.all(MachineConfigPool).keys():
        old, new = ({*map(_address, _inputs(view, name)), *nodes[name]} for view, nodes in views)
        if old != new or not old.isdisjoint(touched):
            found |= old | new
    return found


def _nodes_by_pool(view: View) -> defaultdict[str, list[Address]]:
    found = defaultdict[str, list[Address]](list)
    for name, member in memberships(view).items():
        found[member.pool].append((Node, name))
    return found


def _inputs(view: View, name: str) -> Iterator[Resource]:
    if not (pool := view.get(MachineConfigPool, name)):
        return
    yield pool
    yield from inputs.sources(view, pool)
    yield from policies_for(view, pool)
    yield from view.all(MachineConfiguration).values()
    selector = pool.spec.machine_config_selector
    yield from (
        it for it in view.all(PinnedImageSet).values() if matches(selector, it.metadata.labels)
    )
    secrets = [*layering.pull_secrets(view, name)]
    for config in layering.os_configs(view, name):
        yield config
        secrets += layering.secret_keys(config)
    yield from filter(None, (view.get(Secret, key) for key in secrets))


def dependents_of(proposal: Proposal) -> Iterator[Address]:
    """The objects that the deleted ones own, and those that these own in turn."""
    owners = {new.metadata.uid for new in proposal.writes.values() if is_terminating(new)}
    kinds = catalog.kinds().values() if owners else ()
    owned = [
        it for kind in kinds if not kind.api.made_by for it in proposal.before.all(kind).values()
    ]
    while found := [
        each
        for each in owned
        if each.metadata.uid not in owners
        if any(owner.uid in owners for owner in each.metadata.owner_references)
    ]:
        owners.update(each.metadata.uid for each in found)
        yield from map(_address, found)


def _address(resource: Resource) -> Address:
    return type(resource), resource.key
