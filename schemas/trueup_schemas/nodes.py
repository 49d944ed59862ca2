"""Nodes and MachineConfigNodes. Their status is derived from the node's report."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import field

from trueup_schemas.assignments import Drift
from trueup_schemas.base import Json, Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at, condition
from trueup_schemas.names import MCO_GROUP, NODE_ROLE_PREFIX
from trueup_schemas.patching import PendingUpdates
from trueup_schemas.resource import Api, Condition, NameReference, Resource


class Taint(Struct):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""
    time_added: datetime | None = None


class NodeSpec(Struct):
    """The settings of a node that operators control."""

    unschedulable: Annotated[
        bool, doc("If true, the node is not updated, and counts as unavailable.")
    ] = False
    provider_id: Annotated[str, doc("Its Machine's ID.")] = field(default="", name="providerID")
    taints: tuple[Taint, ...] = ()

    def problems(self) -> Iterable[Problem]:
        if self.taints:
            yield Problem("spec.taints", "trueup schedules no pods", "taint it in its cluster")


_Unknown = Annotated[str | None, doc("Always empty. Kubernetes' typed clients require it.")]


class NodeInfo(Struct):
    boot_id: Annotated[str, doc("Changes exactly when the node reboots.")] = field(name="bootID")
    host: Annotated[str, doc("The kind of host: systemd for a real machine, or sandbox.")]
    architecture: str
    operating_system: str
    os_image: str
    kernel_version: str
    agent_version: str
    desired_agent_version: Annotated[str, doc("The version that its target names, if any.")] = ""
    agent_capabilities: Annotated[tuple[str, ...], doc("What the agent states it can do.")] = ()
    machine_id: _Unknown = field(default=None, name="machineID")
    system_uuid: _Unknown = field(default=None, name="systemUUID")
    container_runtime_version: _Unknown = None
    kubelet_version: _Unknown = None
    kube_proxy_version: _Unknown = None
    boot_fallback: Annotated[
        str, doc("What the node undoes by itself after a failed boot: Full, FilesOnly or None.")
    ] = ""
    boot_fallback_limit: Annotated[str, doc("Why bootFallback is not Full.")] = ""


class NodeAddress(Struct):
    type: Literal["InternalIP", "Hostname"]
    address: str


class NodeStatus(Struct):
    """The state of the node, as its agent reports it."""

    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo | None = None
    addresses: tuple[NodeAddress, ...] = ()
    updates: Annotated[PendingUpdates | None, doc("What a patch run would do.")] = None


def _readiness(node: Json) -> str:
    state = "Ready" if condition("Ready").cell(node) == "True" else "NotReady"
    return f"{state},SchedulingDisabled" if at("spec", "unschedulable")(node) else state


def _address(node: Json) -> str:
    addresses = at("status", "addresses")(node) or ()
    return next((str(it["address"]) for it in addresses if it["type"] == "InternalIP"), "<none>")


def _updates(node: Json) -> str:
    if (updates := at("status", "updates")(node)) is None:
        return "<unknown>"
    return f"{updates.get('count', 0)}{',RebootNeeded' * updates.get('rebootNeeded', False)}"


def _roles(node: Json) -> str:
    labels = sorted(at("metadata", "labels")(node) or ())
    roles = [
        key.removeprefix(NODE_ROLE_PREFIX) for key in labels if key.startswith(NODE_ROLE_PREFIX)
    ]
    return ",".join(roles) or "<none>"


class Node(Resource):
    """A machine that runs the agent. Deleting it revokes its credential."""

    api: ClassVar[Api] = Api(
        "",
        "nodes",
        short_names=("no",),
        status=NodeStatus,
        made_by="gateway",
        selectable=("spec.unschedulable",),
        columns=(
            Column("Status", _readiness),
            Column("Roles", _roles),
            AGE,
            Column("Version", at("status", "nodeInfo", "agentVersion")),
            Column("Host", at("status", "nodeInfo", "host"), wide=True),
            Column("OS-Image", at("status", "nodeInfo", "osImage"), wide=True),
            Column("Kernel-Version", at("status", "nodeInfo", "kernelVersion"), wide=True),
            Column("Boot-Fallback", at("status", "nodeInfo", "bootFallback"), wide=True),
            Column("Internal-IP", _address, wide=True),
            Column("Updates", _updates, wide=True),
        ),
    )

    spec: NodeSpec = NodeSpec()

    def problems(self) -> Iterable[Problem]:
        return self.spec.problems()


class Versions(Struct):
    desired: str
    current: str = ""


class Images(Struct):
    desired_image: str = ""
    current_image: str = ""


class MachineConfigNodeSpec(Struct):
    """What the node has been told to run."""

    node: NameReference
    pool: NameReference
    config_version: Versions
    config_image: Images | None = None


class PinnedSetStatus(Struct):
    name: str
    desired_generation: int
    current_generation: int = 0
    last_failed_generation: int = 0
    last_failed_generation_error: str = ""


class MachineConfigNodeStatus(Struct):
    """The progress of the node's update."""

    observed_generation: int
    config_version: Versions
    conditions: tuple[Condition, ...]
    config_image: Images | None = None
    pinned_image_sets: tuple[PinnedSetStatus, ...] = ()
    drift: Annotated[tuple[Drift, ...], doc("Managed paths that were changed on the host.")] = ()


class MachineConfigNode(Resource):
    """One node's progress through an update. Read-only."""

    api: ClassVar[Api] = Api(
        MCO_GROUP,
        "machineconfignodes",
        status=MachineConfigNodeStatus,
        made_by="rollout",
        columns=(
            Column("PoolName", at("spec", "pool", "name")),
            Column("DesiredConfig", at("spec", "configVersion", "desired")),
            Column("CurrentConfig", at("status", "configVersion", "current")),
            condition("Updated"),
            AGE,
            condition("UpdatePrepared", wide=True),
            condition("UpdateExecuted", wide=True),
            condition("UpdatePostActionComplete", wide=True),
            condition("UpdateComplete", wide=True),
            condition("Resumed", wide=True),
            condition("AppliedFilesAndOS", name="UpdatedFilesAndOS", wide=True),
            condition("Cordoned", name="CordonedNode", wide=True),
            condition("Drained", name="DrainedNode", wide=True),
            condition("RebootedNode", wide=True),
            condition("Uncordoned", name="UncordonedNode", wide=True),
        ),
    )

    spec: MachineConfigNodeSpec
