"""A change as `apply` and `plan` send it, and their answers. The server stores no plan."""

from typing import Annotated, Literal

from trueup_schemas.base import Json, Struct, doc

Verb = Literal["create", "change", "delete"]

MAX_CHANGE_BYTES = 128 * 2**20


class Edit(Struct):
    """One write that `apply` or `delete` would make."""

    kind: str
    name: str
    namespace: str = ""
    patch: Annotated[Json | None, doc("A merge patch or a new object.")] = None
    manifest: Annotated[
        Json | None, doc("A manifest to apply. With no manifest or patch, the edit deletes.")
    ] = None


class Part(Struct):
    """Some of a large change's edits, which are sent ahead of it."""

    edits: tuple[Edit, ...]


class StoredPart(Struct):
    digest: str


class Prune(Struct):
    """Also delete the objects that were applied, have these labels, and are in no edit."""

    selector: str
    namespace: Annotated[str, doc("If given, objects in other namespaces are spared.")] = ""


class Proposed(Struct):
    edits: Annotated[tuple[Edit, ...], doc("The writes, which are judged together.")]
    parts: Annotated[tuple[str, ...], doc("The digests of parts that go before `edits`.")] = ()
    prune: Prune | None = None
    undo: Annotated[int, doc("The number of a change to undo, in place of any edits.")] = 0


class PlanRequest(Proposed):
    show_private: Annotated[bool, doc("Whether to diff files that are not world-readable.")] = False
    save: Annotated[bool, doc("Whether the plan should include `saved`.")] = False


class Basis(Struct):
    """The state that a plan was made from, which shows when the plan is stale."""

    versions: Annotated[dict[str, str], doc("When each object was last written, if it existed.")]
    number: Annotated[int, doc("The number of the newest change at the time.")]
    seal: Annotated[str, doc("The server's proof that it planned this change on this basis.")]


class SavedChange(Struct):
    """The request that carries out exactly what a plan showed."""

    edits: tuple[Edit, ...]
    secrets: Annotated[
        tuple[Edit, ...], doc("The edits of Secrets, whose manifests must be given again.")
    ]
    undo: int = 0
    basis: Basis


class ChangeRequest(Proposed):
    dry_run: bool = False
    basis: Annotated[Basis | None, doc("If given, a stale plan is refused.")] = None


class Outcome(Struct):
    kind: str
    namespace: str
    name: str
    result: Literal["created", "configured", "unchanged", "deleted", "pruned", "absent"]
    finalizers: Annotated[tuple[str, ...], doc("A deleted object stays until these go.")] = ()


class ChangeResult(Struct):
    number: Annotated[int, doc("The change's number in history, or 0 if it has none.")]
    objects: tuple[Outcome, ...]
    warnings: tuple[str, ...]


class ObjectChange(Struct):
    action: Verb
    kind: str
    namespace: str
    name: str


class Difference(Struct):
    """One thing that differs between two rendered configs."""

    action: Annotated[Verb, doc("A delete restores what the node had before trueup managed it.")]
    kind: Literal["file", "directory", "link", "unit", "user", "os"]
    name: Annotated[str, doc("A path, a unit, a user, or a setting such as `kernel arguments`.")]
    diff: Annotated[tuple[str, ...], doc("The lines of a unified diff, with contents decoded.")]


class Contest(Struct):
    """A path that several MachineConfigs write."""

    path: str
    winner: str
    losers: tuple[str, ...]


class Cost(Struct):
    """What a node does to make a change take effect."""

    reboot: bool
    drain: bool
    actions: Annotated[tuple[str, ...], doc("Actions in order, such as `restart crio.service`.")]
    cause: Annotated[str, doc("The change that requires the most disruptive action.")]


class NodeGroup(Struct):
    """Nodes that would all make the same changes, given what each of them runs now."""

    names: tuple[str, ...]
    files: Annotated[tuple[str, ...], doc("The files, directories and links that change.")]
    units: tuple[str, ...]
    users: tuple[str, ...]
    cost: Cost
    packages: tuple[str, ...] = ()


class FallbackGroup(Struct):
    """Machines that would reboot, and have the same way back if the boot fails."""

    names: tuple[str, ...]
    level: Annotated[str, doc("Full, FilesOnly or None, as in a Node's status.")]
    limit: Annotated[str, doc("Why the level is not Full.")] = ""


class PoolPlan(Struct):
    name: str
    before: Annotated[str, doc("The rendered config now; empty for a new pool.")]
    after: str
    differences: tuple[Difference, ...]
    contests: tuple[Contest, ...]
    builds_image: bool
    cost: Annotated[Cost, doc("The disruption of a node that goes from `before` to `after`.")]
    nodes: tuple[NodeGroup, ...]
    waves: Annotated[int, doc("How many batches of nodes update, one after another.")]
    holds: Annotated[tuple[str, ...], doc("What the rollout would wait for.")]
    errors: Annotated[tuple[str, ...], doc("Why the pool would be degraded.")]
    boot_fallback: tuple[FallbackGroup, ...] = ()


class Plan(Struct):
    objects: tuple[ObjectChange, ...]
    pools: Annotated[tuple[PoolPlan, ...], doc("The pools that change, or are not yet up to date.")]
    warnings: tuple[str, ...]
    saved: SavedChange | None = None
