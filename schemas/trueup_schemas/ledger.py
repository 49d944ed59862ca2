"""The ledger, which records the nodes that may be out of service and each pool's progress."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, ClassVar

from trueup_schemas.base import Named, Struct, doc
from trueup_schemas.gates import GateQuestion
from trueup_schemas.targets import Target


class Slot(Struct):
    """A node's permission to be out of service. It counts against its pool's budget."""

    pool: str
    serial: Annotated[int, doc("The assignment that the node must finish to free this slot.")]
    since: datetime
    retiring: Annotated[bool, doc("Whether the slot is held until the Node is deleted.")] = False
    granted: Annotated[str, doc("A digest of the last target granted with this slot.")] = ""


class ValuesProgress(Struct):
    """How far a change of per-node values has got through the canary steps."""

    nodes: Annotated[tuple[str, ...], doc("The canaries, which were granted the new values.")] = ()
    passed: Annotated[int, doc("The size of the last canary step that the change passed.")] = 0
    soaking_since: Annotated[datetime | None, doc("When the next step was reached.")] = None


class Progress(Struct):
    """The progress of a pool's rollout."""

    uid: str
    last_good: Annotated[
        Target | None, doc("The last target that passed its steps and reached the pool's nodes.")
    ] = None
    variables: Annotated[tuple[str, ...], doc("The per-node values that `lastGood` uses.")] = ()
    target: Annotated[Target | None, doc("The target that the fields below are about.")] = None
    passed: Annotated[int, doc("The size of the last canary step that the target passed.")] = 0
    soaking_since: Annotated[datetime | None, doc("When the next step was reached.")] = None
    reverted: Annotated[str, doc("The failure that caused the target to be reverted.")] = ""
    new_values: ValuesProgress | None = None
    quiet_since: Annotated[
        datetime | None, doc("When its quiet period began, until that ends.")
    ] = None
    good_since: Annotated[
        datetime | None, doc("Since when most of the nodes have been ready on `lastGood`.")
    ] = None
    lineage: Annotated[
        tuple[str, ...],
        doc("Digests of the good targets, oldest first, less any that were undone."),
    ] = ()
    abandoned: Annotated[
        tuple[str, ...], doc("Digests of the targets that were undone, or replaced half-way.")
    ] = ()
    promoted: Annotated[
        bool, doc("Whether the target has stopped waiting for the pools that go first.")
    ] = False
    tolerated: Annotated[
        tuple[str, ...], doc("The nodes that rolled back after the steps, within maxFailures.")
    ] = ()
    patch_run: Annotated[
        datetime | None, doc("The start of the interval of the last scheduled patch run.")
    ] = None
    gate_question: GateQuestion | None = None


class Ledger(Named):
    """Which nodes may be out of service. As one record, one compare-and-set guards every budget."""

    NAME: ClassVar[str] = "fleet"

    slots: Annotated[dict[str, Slot], doc("The slots in use, by node name.")] = {}
    pools: dict[str, Progress] = {}

    def blobs(self) -> Iterable[str]:
        return (pool.last_good.blob for pool in self.pools.values() if pool.last_good)
