"""Finds edits to an editor's own objects that could still affect other pools, now or later."""

from collections.abc import Iterable, Iterator, Set

from msgspec.structs import replace

from trueup.api.rules.access.reach import FLEET, Reach
from trueup.api.rules.access.selectors import requiring, terms, within
from trueup_schemas import names
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.generators import ContainerRuntimeConfig, KubeletConfig
from trueup_schemas.machines import MachineSet
from trueup_schemas.nodes import Node
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import LabelSelector, Requirement, Resource

Risk = tuple[str, Set[str]]
"""The start of a sentence, and the pools that complete it. The editor's own pools are no risk."""

_ALL = frozenset({FLEET})
_POOL_LABEL = f"pools.operator.{names.MCO_GROUP}/"


def risks(
    reach: Reach, old: Resource | None, new: Resource | None, pools: Set[str]
) -> Iterator[Risk]:
    """`reach` describes the store before the change."""
    match old, new:
        case MachineConfigPool(), None:
            yield "its deletion would affect", reach.with_heirs({old.key})
        case MachineConfigPool() | None, MachineConfigPool():
            yield from _pool(reach, old, new, pools)
        case Node(), Node():
            yield from _node(reach, old, new)
        case _, JoinToken():
            yield from _roles_to_come(reach, new.spec.node_labels.keys())
        case MachineSet() | None, MachineSet():
            if not old or old.spec.template != new.spec.template:
                yield "its template would be run with the cloud credentials of", _ALL
        case _, RolloutPolicy():
            yield from _gates(reach, new)
    if isinstance(new, RolloutPolicy | KubeletConfig | ContainerRuntimeConfig):
        selector = new.spec.machine_config_pool_selector
        was = old.spec.machine_config_pool_selector if isinstance(old, type(new)) else None
        if not (within(selector, was) or _names_own_pools(reach, selector, pools)):
            yield "unless it asks for a label of your pools, it could come to select", _ALL


def _pool(
    reach: Reach, old: MachineConfigPool | None, new: MachineConfigPool, pools: Set[str]
) -> Iterator[Risk]:
    was = old or MachineConfigPool(metadata=replace(new.metadata, labels={}, owner_references=()))
    configs = new.spec.machine_config_selector
    if (configs, new.metadata.labels) != (was.spec.machine_config_selector, was.metadata.labels):
        yield "its generated configs are also those of", reach.with_heirs({new.key})
    if not _selects_own_configs(configs, was.spec.machine_config_selector, pools):
        yield "its machineConfigSelector could take the configs of", _roles(configs) - pools or _ALL
    own_role = Requirement(key=names.NODE_ROLE_PREFIX + new.key, operator="Exists")
    nodes = new.spec.node_selector
    if not (within(nodes, was.spec.node_selector) or within(nodes, requiring(own_role))):
        roles = _node_roles(term.key for term in terms(nodes)) - pools
        yield "its nodeSelector could take the nodes of", roles or _ALL
    for key, value in sorted(new.metadata.labels.items() - was.metadata.labels.items()):
        stored = reach.view.all(MachineConfigPool).items()
        holders = {name for name, pool in stored if pool.metadata.labels.get(key) == value}
        if key.startswith(_POOL_LABEL):
            holders.add(key.removeprefix(_POOL_LABEL))
        yield f"the label {key} would share the policies of", holders
    if not {*new.metadata.owner_references} <= {*was.metadata.owner_references}:
        yield "an owner could take it along, and leave its nodes to", _ALL


def _selects_own_configs(
    new: LabelSelector | None, old: LabelSelector | None, pools: Set[str]
) -> bool:
    """Whether it selects only what it did before, and configs with the roles of these pools."""
    own = Requirement(key=names.ROLE_LABEL, operator="In", values=tuple(pools))
    widened = tuple(
        replace(term, values=(*term.values, *pools)) if _is_role_list(term) else term
        for term in terms(old)
    )
    return within(new, requiring(own)) or within(new, LabelSelector(match_expressions=widened))


def _is_role_list(term: Requirement) -> bool:
    return (term.key, term.operator) == (names.ROLE_LABEL, "In")


def _roles(selector: LabelSelector | None) -> set[str]:
    return {role for term in terms(selector) if _is_role_list(term) for role in term.values}


def _names_own_pools(reach: Reach, selector: LabelSelector, pools: Set[str]) -> bool:
    """Whether the selector can match a future pool only if that has a label of one of `pools`."""
    stored = reach.view.all(MachineConfigPool)
    held = {
        label for name in pools & stored.keys() for label in stored[name].metadata.labels.items()
    }
    for term in terms(selector):
        if term.operator in ("In", "Exists") and term.key in {_POOL_LABEL + it for it in pools}:
            return True
        if term.operator == "In" and {(term.key, value) for value in term.values} <= held:
            return True
    return False


def _node(reach: Reach, old: Node, new: Node) -> Iterator[Risk]:
    was, now = old.metadata.labels, new.metadata.labels
    yield from _roles_to_come(reach, now.keys() - was.keys())
    if old.spec.provider_id != new.spec.provider_id:
        yield "its providerID could claim any Machine of", _ALL
    for policy in reach.view.all(RolloutPolicy).values():
        zones = policy.spec.topology
        if zones and was.get(zones.key) != now.get(zones.key) and reach.of(policy) & reach.of(old):
            yield f"its label {zones.key} counts in the budgets of", reach.of(policy)


def _roles_to_come(reach: Reach, labels: Set[str]) -> Iterator[Risk]:
    """A host with a role that no pool asks for yet would be given that pool's files later."""
    pools = reach.view.all(MachineConfigPool).values()
    known = {term.key for pool in pools for term in terms(pool.spec.node_selector)}
    yield "its role would later put hosts into", _node_roles(labels - known)


def _node_roles(labels: Iterable[str]) -> set[str]:
    prefix = names.NODE_ROLE_PREFIX
    return {key.removeprefix(prefix) for key in labels if key.startswith(prefix)}


def _gates(reach: Reach, new: RolloutPolicy) -> Iterator[Risk]:
    """A gate is called from the control plane's network, so only one in use already is allowed."""
    known = [gate for it in reach.view.all(RolloutPolicy).values() for gate in it.spec.gates]
    if any(gate not in known for gate in new.spec.gates):
        yield "a gate that no policy has yet would be asked in the name of", _ALL
