"""Warns of writes that are allowed but will not do what they seem to, given what is stored.

They are not refused, because the next write may add the pool or the config that they need.
"""

from collections.abc import Iterable, Iterator

from trueup.api.rules.joining import token_membership
from trueup.builder.rules import layering
from trueup.core.domain.lookups import last_rendering
from trueup.core.domain.membership import membership
from trueup.core.domain.refusal import AdmissionWarning
from trueup.core.domain.selectors import matches
from trueup.core.domain.view import Draft, View
from trueup.render.rules import host_configs
from trueup.render.rules.generated import configs as generated
from trueup.render.rules.generated.kubelet import SETTINGS
from trueup.render.rules.reconcilable import first_boot_gap
from trueup_schemas.configs import MachineConfig
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.generators import KubeletConfig
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.names import PATCH
from trueup_schemas.nodes import Node
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.policies import RolloutPolicy, RolloutPolicySpec
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource


def warnings_for(view: View, new: Resource) -> Iterator[AdmissionWarning]:
    pools = view.all(MachineConfigPool).values()
    labels = isinstance(new, MachineConfig | HostConfig | PinnedImageSet) and new.metadata.labels
    if labels and not any(matches(pool.spec.machine_config_selector, labels) for pool in pools):
        remedy = "check the role, or add a pool whose machineConfigSelector matches"
        yield AdmissionWarning("metadata.labels", "are selected by no pool", remedy)
    if isinstance(new, MachineConfig):
        yield from _clashes_with_generated(view, new)
    if isinstance(new, HostConfig):
        missing = host_configs.as_machine_config(view, new).missing
        yield from (AdmissionWarning(it.path, it.message, it.remedy) for it in missing)
    if isinstance(new, MachineConfigPool) and PATCH in new.metadata.annotations:
        yield from _patches_an_image(view, f"metadata.annotations[{PATCH}]", [new])
    if isinstance(new, JoinToken):
        yield from _token_without_pool(view, new)
    if isinstance(new, Node) and (old := view.get(Node, new.key)):
        left, joined = membership(old, pools).pool, membership(new, pools).pool
        if gap := first_boot_gap(view, left, view, joined):
            yield AdmissionWarning("", f"node {new.key} would {gap}")
    if isinstance(new, RolloutPolicy):
        yield from _policy_warnings(view, new.spec)
    if isinstance(new, generated.Source) and (problem := generated.failure(view, new)):
        yield AdmissionWarning(problem.path, problem.message, problem.remedy)
    if isinstance(new, KubeletConfig) and (bare := generated.replaces_kubelet_conf(view, new)):
        yield AdmissionWarning(
            "spec",
            f"in pool {', '.join(bare)}, this replaces the host's whole {SETTINGS}, "
            "which on a kubeadm node is the kubelet's kubeconfig",
            "do not use it on such nodes; on others, ship the base file in a MachineConfig",
        )


def _policy_warnings(view: View, spec: RolloutPolicySpec) -> Iterator[AdmissionWarning]:
    pools, selector = view.all(MachineConfigPool), spec.machine_config_pool_selector
    if not any(matches(selector, pool.metadata.labels) for pool in pools.values()):
        message = "matches no pool, so this policy protects nothing"
        remedy = "see `kubectl get mcp --show-labels`"
        yield AdmissionWarning("spec.machineConfigPoolSelector", message, remedy)
    if spec.patching:
        selected = (pool for pool in pools.values() if matches(selector, pool.metadata.labels))
        yield from _patches_an_image(view, "spec.patching", selected)
    if spec.after and spec.after.pool not in pools:
        message = "names a pool that does not exist, so every change would wait"
        yield AdmissionWarning("spec.after.pool", message, "see `kubectl get mcp`")
    nodes = view.all(Node).values()
    remedy = "see `kubectl get nodes --show-labels`"
    if nodes and spec.topology and not any(spec.topology.key in it.metadata.labels for it in nodes):
        message = "is a label of no node, so all nodes are in one zone"
        yield AdmissionWarning("spec.topology.key", message, remedy)
    for index, step in enumerate(spec.steps if nodes else ()):
        labels = (node.metadata.labels for node in nodes)
        if step.node_selector and not any(matches(step.node_selector, own) for own in labels):
            message = "selects no node, so every change would wait"
            yield AdmissionWarning(f"spec.steps[{index}].nodeSelector", message, remedy)


def _patches_an_image(
    view: View, path: str, pools: Iterable[MachineConfigPool]
) -> Iterator[AdmissionWarning]:
    for pool in pools:
        rendering = last_rendering(view, view.get(MachineConfigPool, pool.key) or pool)
        if layering.os_config(view, pool.key) or (rendering and rendering.target.image):
            message = f"has no effect on pool {pool.key}, whose packages are in its OS image"
            yield AdmissionWarning(path, message, "rebuild the image, or set imageUpdates")


def _token_without_pool(view: View, token: JoinToken) -> Iterator[AdmissionWarning]:
    if not token_membership(view, token).matched:
        remedy = "check the role, or add a pool whose nodeSelector matches"
        yield AdmissionWarning(
            "spec.nodeLabels", "put a node in no pool, so it gets no config", remedy
        )


def _clashes_with_generated(view: View, config: MachineConfig) -> Iterator[AdmissionWarning]:
    if not (sources := [source for kind in generated.READS for source in view.all(kind).values()]):
        return
    after = Draft(view, [config])
    for source in sources:
        problem = generated.failure(after, source)
        if problem and problem != generated.failure(view, source):
            message = f"clashes with {type(source).__name__} {source.key}: {problem.message}"
            yield AdmissionWarning("spec.config", message, problem.remedy)
