"""MachineConfigPools, and the ledger through which their nodes are admitted to an update."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, ClassVar

from trueup_schemas.base import Named, Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at, condition
from trueup_schemas.names import MCO_GROUP
from trueup_schemas.resource import (
    Api,
    Condition,
    LabelSelector,
    ObjectReference,
    Resource,
    Status,
)
from trueup_schemas.targets import Target


class Configuration(Struct):
    """A rendered config and the MachineConfigs that went into it."""

    name: str = ""
    source: tuple[ObjectReference, ...] = ()


class NameReference(Struct):
    name: str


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
    configuration: Annotated[Configuration | None, doc("The latest render. Read-only.")] = None
    pinned_image_sets: Annotated[tuple[NameReference, ...], doc("The sets pinned. Read-only.")] = ()


class Synchronizer(Struct):
    """How far the pool's nodes are with work that needs no update."""

    pool_synchronizer_type: str
    machine_count: int
    updated_machine_count: int
    ready_machine_count: int
    available_machine_count: int
    unavailable_machine_count: int


class PoolStatus(Status):
    """How far the pool is from what its inputs call for."""

    observed_generation: int
    configuration: Annotated[Configuration, doc("The last config that reached every node.")]
    machine_count: Annotated[int, doc("Nodes in the pool.")]
    updated_machine_count: Annotated[int, doc("Nodes that run the pool's target.")]
    ready_machine_count: Annotated[int, doc("Updated nodes that are ready.")]
    unavailable_machine_count: Annotated[int, doc("Nodes that are updating or not ready.")]
    degraded_machine_count: Annotated[int, doc("Nodes that failed or drifted.")]
    conditions: tuple[Condition, ...]
    pool_synchronizers_status: tuple[Synchronizer, ...] = ()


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
            yield Problem(
                "spec.machineConfigSelector",
                "selects no configs",
                f"match the label {MCO_GROUP}/role",
            )
        else:
            yield from configs.problems("spec.machineConfigSelector")
        if nodes:
            yield from nodes.problems("spec.nodeSelector")
        yield from share_problems("spec.maxUnavailable", self.spec.max_unavailable)


def share_problems(path: str, share: int | str | None) -> Iterable[Problem]:
    """Check a number of nodes that may be given as a percentage."""
    if isinstance(share, int) and share < 0:
        yield Problem(path, f"{share} is negative", "give a number of nodes")
    if isinstance(share, str) and not re.fullmatch(r"(100|[0-9]{1,2})%", share):
        yield Problem(path, f"{share!r} is not a percentage", "write 2 without quotes, or 25%")


class Slot(Struct):
    """One node's share of its pool's budget."""

    pool: str
    serial: Annotated[int, doc("The assignment that the node must finish to give this back.")]
    since: datetime
    retiring: Annotated[bool, doc("It is kept until the Node is deleted.")] = False


class Progress(Struct):
    """Where a pool's rollout stands."""

    uid: str
    last_good: Annotated[Target | None, doc("The last target to reach all that it could.")] = None
    variables: Annotated[tuple[str, ...], doc("The per-node values that it uses.")] = ()
    target: Annotated[Target | None, doc("The target that the fields below are about.")] = None
    passed: Annotated[int, doc("The size of the last canary step that it passed.")] = 0
    soaking_since: Annotated[datetime | None, doc("When the next step was reached.")] = None
    reverted: Annotated[str, doc("The failure for which it was given up.")] = ""


class Ledger(Named):
    """Who may be out of service. It is one record, so one compare-and-set guards every budget."""

    NAME: ClassVar[str] = "fleet"

    slots: Annotated[dict[str, Slot], doc("By node.")] = {}
    pools: dict[str, Progress] = {}

    def blobs(self) -> Iterable[str]:
        return (each.last_good.blob for each in self.pools.values() if each.last_good)
