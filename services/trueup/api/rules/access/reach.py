"""The pools that an object affects. It is an editor's own if it affects only that editor's pools.

This uses the selectors and the membership that render and rollout use. An object of a kind that
is not listed here affects the whole fleet.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from functools import cached_property

from trueup.api.rules.access.references import reads
from trueup.api.rules.access.selectors import within
from trueup.api.rules.joining import token_membership, token_node
from trueup.builder.rules import mounts
from trueup.core.domain.membership import membership
from trueup.core.domain.selectors import matches
from trueup.core.domain.steps import Address
from trueup.core.domain.view import View
from trueup.core.objects.deletion import is_terminating
from trueup.core.versions.newer import is_newer
from trueup.machines.rules.machinesets import node_metadata
from trueup_schemas import catalog, names
from trueup_schemas.bootimages import STREAM_KEY
from trueup_schemas.builds import Build
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.generators import ContainerRuntimeConfig, KubeletConfig
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.machines import Machine, MachineSet
from trueup_schemas.nodes import Node
from trueup_schemas.os_images import MachineOSBuild, MachineOSConfig
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta, Resource

READS = (Build,)

FLEET = "*"
"""Stands for every pool, including pools that are created later."""

CONFIGS = (MachineConfig, HostConfig, PinnedImageSet)
"""The kinds that a pool selects by their labels."""
GENERATORS = (KubeletConfig, ContainerRuntimeConfig)
DATA = (Secret, ConfigMap)
BY_POOL: tuple[type[Resource], ...] = (
    *(*CONFIGS, *GENERATORS, *DATA),
    *(MachineConfigPool, RolloutPolicy, MachineOSConfig, MachineOSBuild),
    *(Node, JoinToken, MachineSet, Machine),
)

_FLEETS_NAMESPACES = (names.CONFIG_NAMESPACE, names.MACHINE_NAMESPACE)
"""Objects here, such as the pull secret and cloud credentials, are found by name alone."""


class Reach:
    """Finds the pools that objects affect. It caches, so it is valid only while the view is."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._pools = view.all(MachineConfigPool)

    def is_within(self, resource: Resource, pools: Set[str]) -> bool:
        return bool(reached := self.of(resource)) and reached <= pools

    def of(self, resource: Resource) -> set[str]:
        if is_newer(resource):
            return {FLEET}
        match resource:
            case MachineConfigPool():
                return {resource.key}
            case _ if isinstance(resource, CONFIGS):
                return self._of_config(resource.metadata.labels)
            case KubeletConfig() | ContainerRuntimeConfig():
                return self.with_heirs(self._selected_by(resource))
            case RolloutPolicy():
                return self._selected_by(resource)
            case MachineOSConfig():
                return {resource.spec.machine_config_pool.name} | ({resource.key} & {*self._pools})
            case MachineOSBuild():
                build = self.view.get(Build, resource.key)
                return {build.recipe.pool} if build else set()
            case Secret() | ConfigMap():
                return self._of_data(resource)
        return self._of_hosts(resource)

    def with_heirs(self, pools: Set[str]) -> set[str]:
        """A pool that selects another's role also gets the configs that are generated for it."""
        return {*pools} | {
            name
            for name, heir in self._pools.items()
            for role in pools
            if matches(heir.spec.machine_config_selector, {names.ROLE_LABEL: role})
        }

    @cached_property
    def readers(self) -> Mapping[Address, list[Resource]]:
        """The objects that read each Secret or ConfigMap, whether or not that exists."""
        found = defaultdict[Address, list[Resource]](list)
        for kind in catalog.kinds().values():
            for resource in self.view.all(kind).values():
                for read in reads(self.view, resource):
                    found[read.kind, read.key].append(resource)
        return found

    def _of_config(self, labels: Mapping[str, str]) -> set[str]:
        """A config that no pool selects is for the pool that its role names, once that exists."""
        selecting = {
            name
            for name, pool in self._pools.items()
            if matches(pool.spec.machine_config_selector, labels)
        }
        role = labels.get(names.ROLE_LABEL)
        return self.with_heirs(selecting or ({role} if role else set()))

    def _selected_by(
        self, resource: KubeletConfig | ContainerRuntimeConfig | RolloutPolicy
    ) -> set[str]:
        selector = resource.spec.machine_config_pool_selector
        return {name for name, it in self._pools.items() if matches(selector, it.metadata.labels)}

    def _of_data(self, data: Secret | ConfigMap) -> set[str]:
        reached = {*filter(None, data.metadata.annotations.get(names.POOLS, "").split(","))}
        if data.metadata.namespace in _FLEETS_NAMESPACES or data.key == STREAM_KEY:
            reached.add(FLEET)
        # Builds mount these by name. Most are for every pool, but a pool's own entitlement has a
        # name that ends with the pool's.
        if any(data.key in keys for keys in mounts.secret_keys("").values()):
            reached.add(FLEET)
        elif data.key.startswith(mounts.POOL_ENTITLEMENT):
            reached.add(data.key.removeprefix(mounts.POOL_ENTITLEMENT))
        for reader in self.readers.get((type(data), data.key), ()):
            # A MachineSet's user data may hold a join token for any pool.
            reached |= {FLEET} if isinstance(reader, MachineSet) else self.of(reader) or {FLEET}
        return reached

    def _of_hosts(self, resource: Resource) -> set[str]:
        match resource:
            case Node():
                return self._of_node(resource.metadata.labels)
            case JoinToken():
                return self._of_token(resource)
            case Machine():
                node = self.view.get(Node, resource.metadata.name)
                joined = (self.of(node) or {FLEET}) if node else set()
                return self._of_node(node_metadata(resource).labels) | joined
            case MachineSet():
                return self._of_machine_set(resource)
        return {FLEET}

    def _of_node(self, labels: Mapping[str, str]) -> set[str]:
        """The pool of a node with these labels, and its next pool if that one is being deleted."""
        lasting = [pool for pool in self._pools.values() if not is_terminating(pool)]
        found = (membership(_node(labels), pools) for pools in (self._pools.values(), lasting))
        return {name for each in found for name in each.contested or (each.pool,) if name}

    def _of_token(self, token: JoinToken) -> set[str]:
        # The machines service finds its tokens by name, and the gateway finds one by its key.
        if token.spec.provider_id or token.key.startswith("machine-"):
            return {FLEET}
        others = (it for it in self.view.all(JoinToken).values() if it.key != token.key)
        alike = [token, *(it for it in others if it.spec.public_key == token.spec.public_key)]
        return {name for each in alike for name in self._opened_by(each)}

    def _opened_by(self, token: JoinToken) -> set[str]:
        """A token also fetches the Ignition config of every other pool that its labels match."""
        joined = token_membership(self.view, token)
        own = self._pools[joined.pool].spec.machine_config_selector if joined.pool else None
        return self._of_node(token_node(token).metadata.labels) | {
            name
            for name in joined.matched
            if not within(self._pools[name].spec.machine_config_selector, own)
        }

    def _of_machine_set(self, machine_set: MachineSet) -> set[str]:
        template, uid = machine_set.spec.template, machine_set.metadata.uid
        metadata = ObjectMeta(name=machine_set.metadata.name, labels=template.metadata.labels)
        reached = self._of_node(
            node_metadata(Machine(metadata=metadata, spec=template.spec)).labels
        )
        machines: Iterable[Machine] = self.view.all(Machine).values()
        owned = (it for it in machines if uid in (by.uid for by in it.metadata.owner_references))
        return reached.union(*map(self.of, owned))


def _node(labels: Mapping[str, str]) -> Node:
    return Node(metadata=ObjectMeta(name="any", labels=dict(labels)))
