"""MachineConfigPools: which configs go to which nodes, and how far they have got."""

import re
from collections.abc import Iterable
from typing import Annotated, ClassVar

from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at, condition
from trueup_schemas.merge_markers import keyed_by
from trueup_schemas.names import MCO_GROUP, ROLE_LABEL
from trueup_schemas.resource import (
    Api,
    Condition,
    LabelSelector,
    NameReference,
    ObjectReference,
    Resource,
    Status,
)


class Configuration(ObjectReference):
    """A rendered config and the MachineConfigs that went into it."""

    source: tuple[ObjectReference, ...] = ()


class PoolSpec(Struct):
    """Which configs go to which nodes, and how fast."""

    machine_config_selector: Annotated[
        LabelSelector | None, doc("Selects the MachineConfigs to merge.")
    ] = None
    node_selector: Annotated[LabelSelector | None, doc("Selects the pool's nodes.")] = None
    paused: Annotated[bool | None, doc("While true, no further node starts an update.")] = None
    max_unavailable: Annotated[
        int | str | None,
        doc("How many nodes may be out of service at once: a number or a percentage. Default 1."),
    ] = None
    configuration: Annotated[Configuration | None, doc("The latest rendering. Read-only.")] = None
    pinned_image_sets: Annotated[
        tuple[NameReference, ...], doc("The sets in use. Read-only."), keyed_by("name")
    ] = ()
    os_image_stream: Annotated[
        NameReference | None, doc("The OS stream to use instead of the default one.")
    ] = None


class Synchronizer(Struct):
    """The progress of the pool's nodes with work that needs no update, such as pinning images."""

    pool_synchronizer_type: str
    machine_count: int
    updated_machine_count: int
    ready_machine_count: int
    available_machine_count: int
    unavailable_machine_count: int


class PoolStatus(Status):
    """The progress of the pool's nodes towards its newest rendered config."""

    observed_generation: int
    configuration: Annotated[Configuration, doc("The last config that reached every node.")]
    machine_count: Annotated[int, doc("The number of nodes in the pool.")]
    updated_machine_count: Annotated[int, doc("The number of nodes that run the pool's target.")]
    ready_machine_count: Annotated[int, doc("The number of updated nodes that are ready.")]
    unavailable_machine_count: Annotated[int, doc("The number of nodes updating or not ready.")]
    degraded_machine_count: Annotated[int, doc("The number of nodes that failed or drifted.")]
    conditions: tuple[Condition, ...]
    pool_synchronizers_status: tuple[Synchronizer, ...] = ()
    os_image_stream: Annotated[
        NameReference | None, doc("The stream that the nodes run, while the pool is updated.")
    ] = None


class MachineConfigPool(Resource):
    """A group of nodes that run the same rendered config."""

    api: ClassVar[Api] = Api(
        MCO_GROUP,
        "machineconfigpools",
        short_names=("mcp",),
        status=PoolStatus,
        columns=(
            Column("Config", at("status", "configuration", "name")),
            condition("Updated"),
            condition("Updating"),
            condition("Degraded"),
            Column("MachineCount", at("status", "machineCount"), "integer"),
            Column("ReadyMachineCount", at("status", "readyMachineCount"), "integer"),
            Column("UpdatedMachineCount", at("status", "updatedMachineCount"), "integer"),
            Column("DegradedMachineCount", at("status", "degradedMachineCount"), "integer"),
            AGE,
        ),
    )

    spec: PoolSpec = PoolSpec()

    def problems(self) -> Iterable[Problem]:
        configs, nodes = self.spec.machine_config_selector, self.spec.node_selector
        if configs is None or configs == LabelSelector():
            remedy = f"match the label {ROLE_LABEL}"
            yield Problem("spec.machineConfigSelector", "selects no configs", remedy)
        else:
            yield from configs.problems("spec.machineConfigSelector")
        if nodes:
            yield from nodes.problems("spec.nodeSelector")
        if self.spec.os_image_stream and not self.spec.os_image_stream.name:
            yield Problem("spec.osImageStream.name", "is empty", "name an OSStream")
        yield from share_problems("spec.maxUnavailable", self.spec.max_unavailable)


def share_problems(path: str, share: int | str | None) -> Iterable[Problem]:
    """Check a number of nodes that may be given as a percentage."""
    if isinstance(share, int) and share < 0:
        yield Problem(path, f"{share} is negative", "give a number of nodes")
    if isinstance(share, str) and not re.fullmatch(r"(100|[0-9]{1,2})%", share):
        yield Problem(path, f"{share!r} is not a percentage", "write 2 without quotes, or 25%")
