"""Changes: what people and tools wrote, and how it reached the nodes."""

from datetime import datetime
from typing import Annotated, Literal

from trueup_schemas.base import Json, Named, Struct, doc
from trueup_schemas.plans import Difference, ObjectChange


class Signature(Struct):
    """Who made a change, and when."""

    user: Annotated[str, doc("The API user, or for a mirrored object its field manager.")]
    time: datetime
    trace_id: str = ""
    undoes: Annotated[int, doc("The number of the change that this one undid, if any.")] = 0


class ObjectVersions(ObjectChange):
    """An object before and after a change. Neither version is kept of a Secret."""

    before: Json | None = None
    after: Json | None = None


class ChangeContents(Signature):
    """A change with its objects' contents. It is stored before the objects are written."""

    objects: tuple[ObjectVersions, ...]


class LoggedChange(Signature):
    """A change that took effect, without its contents."""

    number: Annotated[int, doc("Its position in the log, set when it is added.")] = 0
    revision: Annotated[int, doc("The store revision of its last write.")]
    contents: Annotated[str, doc("The digest of its `ChangeContents`.")]
    objects: tuple[ObjectChange, ...]


class Rollout(Struct):
    """One target of a pool, and what became of it."""

    pool: str
    config: Annotated[str, doc("The name of the rendered MachineConfig.")]
    state: Literal["InProgress", "Halted", "Reverted", "Superseded", "Completed"]
    started: datetime
    ended: datetime | None = None
    nodes: Annotated[int, doc("How many nodes had the target when the rollout ended.")] = 0
    image: Annotated[str, doc("The OS image, which can change while the config stays.")] = ""


class KeptRollout(Struct):
    rollout: Rollout
    target: Annotated[str, doc("A digest of the whole target.")]
    after: Annotated[int, doc("Writes up to this revision led to earlier rollouts, or none.")]
    as_of: Annotated[int, doc("The target has the effect of every write up to this revision.")]
    causes: Annotated[tuple[str, ...], doc("Digests of the names of inputs that had changed.")]


class RolloutHistory(Named):
    """A pool's rollouts, oldest first."""

    rollouts: tuple[KeptRollout, ...]
    as_of: Annotated[int, doc("The revision at which `inputs` were noted.")]
    inputs: Annotated[dict[str, str], doc("Digests of each input's name and of its version.")]


class Arrival(Struct):
    """A node's first report that it runs a new target."""

    pool: str
    config: str
    time: datetime
    rebooted: bool
    trace_id: str = ""


class ObjectDiff(ObjectChange):
    diff: Annotated[tuple[str, ...], doc("A unified diff of its manifest, as YAML.")] = ()
    differences: Annotated[
        tuple[Difference, ...], doc("For a MachineConfig, its files and units, decoded.")
    ] = ()


class HistoryItem(Signature):
    """A change, as `trueup history` prints it."""

    number: int
    objects: tuple[ObjectDiff, ...]
    rollouts: Annotated[tuple[Rollout, ...], doc("The rollouts that it led to.")]
    link: Annotated[str, doc("Its trace in Jaeger, if trueup knows where that is.")] = ""
    note: Annotated[str, doc("Why the diffs that were asked for are missing.")] = ""


class ChangeHistory(Struct):
    items: Annotated[tuple[HistoryItem, ...], doc("The changes, newest first.")]
    more: Annotated[bool, doc("Whether older changes were left out.")] = False


class Blame(Struct):
    """The config and the change that gave a path on a node its contents."""

    node: str
    path: str
    config: Annotated[str, doc("The MachineConfig that won the path, in what the node runs.")]
    overridden: Annotated[tuple[str, ...], doc("The other configs that write it.")] = ()
    change: Annotated[
        HistoryItem | None, doc("The last change to the path, if it is still kept.")
    ] = None
    arrival: Annotated[Arrival | None, doc("When that change reached the node, if known.")] = None
    link: Annotated[str, doc("The trace of that update in Jaeger.")] = ""
    notes: tuple[str, ...] = ()
