"""Copies of what a cluster says of its nodes: ClusterNodes, and from them each Node's labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import View
from trueup_schemas.drains import ClusterNode
from trueup_schemas.names import MIRRORED_LABELS
from trueup_schemas.nodes import Node


@dataclass(frozen=True)
class NodeChanges:
    nodes: Mapping[str, ClusterNode | None]
    """None for a node that has left the cluster."""
    complete: bool = False
    """Whether the cluster has no other nodes."""


def record(view: View, changes: NodeChanges) -> Iterator[Step]:
    for name, node in changes.nodes.items():
        yield Put(node) if node else Delete(ClusterNode, name)
    if changes.complete:
        gone = (name for name in view.all(ClusterNode) if name not in changes.nodes)
        yield from (Delete(ClusterNode, name) for name in gone)


def copy_labels(view: View, name: str, now: datetime) -> Iterator[Step]:
    """Copy the cluster's labels to the Node, and leave the Node's other labels alone.

    A node that leaves the cluster keeps them, as losing its role would move it to another pool.
    """
    seen, node = view.get(ClusterNode, name), view.get(Node, name)
    if seen is None or node is None:
        return
    annotations = dict(node.metadata.annotations)
    copied = annotations.pop(MIRRORED_LABELS, "").split(",")
    if seen.labels:
        annotations[MIRRORED_LABELS] = ",".join(sorted(seen.labels))
    own = {key: value for key, value in node.metadata.labels.items() if key not in copied}
    metadata = replace(node.metadata, labels=own | seen.labels, annotations=annotations)
    yield Put(replace(node, metadata=metadata))
