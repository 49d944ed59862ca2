"""What the drain service knows and does."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from trueup_schemas.base import Named, doc


class DrainSetup(Named):
    """Exists while there is a cluster or a command to drain with. Without it, nobody waits."""

    NAME: ClassVar[str] = "fleet"

    method: Literal["cluster", "commands"]


class DrainResult(Named):
    """Exists from before a node is cordoned until it is back in service."""

    request: Annotated[str, doc("The request in the node's report that this answers.")]
    state: Literal["Draining", "Drained", "Restoring"]
    since: datetime
    blocker: Annotated[str, doc("What refuses to let it go on, in words.")] = ""
    waiting: Annotated[str, doc("What it waits for if nothing refuses, in words.")] = ""
    retiring: Annotated[bool, doc("Whether the request is a Retirement's instead.")] = False


class ClusterNode(Named):
    """A node as its Kubernetes cluster sees it."""

    ready: bool
    reason: Annotated[str, doc("Why it is not ready.")] = ""
    cordoned: Annotated[bool, doc("Whether someone other than trueup has cordoned it.")] = False
    held: Annotated[bool, doc("Whether trueup has cordoned it.")] = False
    labels: dict[str, str] = {}
