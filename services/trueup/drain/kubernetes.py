"""Draining in a Kubernetes cluster.

The cordon is made by server-side apply, so the cluster itself records whose it is, in the same
write. Applying nothing then lifts trueup's cordon and nobody else's, whatever has crashed since.
"""

import contextlib
from collections.abc import AsyncGenerator, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import anyio
import httpx2
from lightkube import ApiError, ConfigError
from lightkube.models.core_v1 import NodeCondition
from lightkube.models.meta_v1 import DeleteOptions, ObjectMeta, Preconditions
from lightkube.resources.core_v1 import Node, Pod
from lightkube.types import PatchType

from trueup.core.domain.failure import Failure
from trueup.core.domain.wording import first_of
from trueup.core.trust.kubeconfig import open_client
from trueup.drain.rules.mirror import NodeChanges
from trueup_schemas.base import Json
from trueup_schemas.drains import ClusterNode

FIELD_MANAGER = "trueup"
RELIST_SECONDS = 300
"""This limits how long the mirror stays stale if a watch dies without an error."""
PAGE = 500

_STATIC_POD = "kubernetes.io/config.mirror"
_HEALTHY = {"Ready": "True", "DiskPressure": "False", "NetworkUnavailable": "False"}


class KubernetesCluster:
    def __init__(self, kubeconfig: Path) -> None:
        self._client = open_client(kubeconfig, FIELD_MANAGER)

    async def close(self) -> None:
        await self._client.close()

    async def drain(self, node: str) -> str:
        with _errors_of(f"cordon {node}"):
            found = await self._find(node)
            if found is None:
                return ""
            if not _unschedulable(found):
                await self._apply(found, {"spec": {"unschedulable": True}})
        with _errors_of(f"list the pods on {node}"):
            listing = self._client.list(Pod, namespace="*", fields={"spec.nodeName": node})
            pods = [pod async for pod in listing if _must_leave(pod, found)]
        refusals = [refusal for pod in pods if (refusal := await self._evict(pod))]
        if refusals:
            raise Failure(first_of(refusals))
        return first_of([f"pod {_title(pod)} has not stopped yet" for pod in pods])

    async def restore(self, node: str, boot_id: str) -> str:
        with _errors_of(f"uncordon {node}"):
            found = await self._find(node)
            if found is None:
                return ""
            # A cluster goes on calling a node Ready for a while after its kubelet has gone.
            info = found.status.nodeInfo if found.status else None
            if boot_id and info and info.bootID not in ("", boot_id):
                return "the kubelet has not reported to the cluster since the reboot"
            if FIELD_MANAGER in _cordoned_by(found):
                await self._apply(found, {})
        return ""

    async def watch_nodes(self) -> AsyncGenerator[NodeChanges, None]:
        with _errors_of("follow the cluster's nodes"):
            listing = self._client.list(Node, chunk_size=PAGE)
            nodes = [_mirrored(node) async for node in listing]
            yield NodeChanges({node.key: node for node in nodes}, complete=True)
            deadline = anyio.current_time() + RELIST_SECONDS
            watch = self._client.watch(Node, resource_version=listing.resourceVersion)
            async with contextlib.aclosing(watch):  # type: ignore[type-var]
                while True:
                    with anyio.CancelScope(deadline=deadline) as scope:
                        change, node = await anext(aiter(watch))
                    if scope.cancelled_caught:
                        return
                    yield NodeChanges(
                        {_name(node): None if change == "DELETED" else _mirrored(node)}
                    )

    async def _find(self, name: str) -> Node | None:
        # This lists rather than gets, as a 404 might come from a server that is no cluster at all.
        found = [node async for node in self._client.list(Node, fields={"metadata.name": name})]
        return found[0] if found else None

    async def _apply(self, node: Node, fields: Json) -> None:
        # With the uid, applying cannot bring back a node that has just been deleted.
        metadata = {"name": _name(node), "uid": _metadata(node).uid}
        body = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, **fields}
        await self._client.patch(Node, _name(node), body, patch_type=PatchType.APPLY, force=True)

    async def _evict(self, pod: Pod) -> str:
        """Evict a pod. Return the reason if the cluster refuses, and otherwise ""."""
        metadata = _metadata(pod)
        if metadata.deletionTimestamp:
            return ""
        eviction = Pod.Eviction(
            metadata=ObjectMeta(name=metadata.name, namespace=metadata.namespace),
            # A StatefulSet's new pod has the old one's name, and may be on another node.
            deleteOptions=DeleteOptions(preconditions=Preconditions(uid=metadata.uid)),
        )
        with _errors_of(f"evict pod {_title(pod)}"):
            try:
                await self._client.create(eviction, _name(pod), namespace=metadata.namespace)
            except ApiError as error:
                if error.status.code not in (404, 409):
                    return f"pod {_title(pod)} cannot be evicted: {_cause(error)}"
        return ""


@contextlib.contextmanager
def _errors_of(action: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise Failure(f"the cluster refused to {action}: {_cause(error)}") from None
    except (httpx2.HTTPError, OSError) as error:
        cause = str(error) or type(error).__name__
        raise Failure(f"cannot reach the cluster to {action}: {cause}") from None
    except ConfigError:
        raise Failure(f"cannot {action}: the kubeconfig's user gave no credential") from None
    except ValueError:
        raise Failure(f"cannot {action}: the server does not answer as Kubernetes does") from None


def _cause(error: ApiError) -> str:
    details = error.status.details
    causes = (details.causes if details else None) or ()
    budgets = (cause.message for cause in causes if cause.reason == "DisruptionBudget")
    return (next(budgets, None) or error.status.message or f"status {error.status.code}")[:500]


def _must_leave(pod: Pod, node: Node) -> bool:
    """DaemonSets' pods and static pods would come straight back, and finished pods run nothing."""
    metadata = _metadata(pod)
    return not (
        any(ref.controller and ref.kind == "DaemonSet" for ref in metadata.ownerReferences or ())
        or _STATIC_POD in (metadata.annotations or {})
        or (pod.status and pod.status.phase in ("Succeeded", "Failed"))
        or _abandoned(pod, node)
    )


def _abandoned(pod: Pod, node: Node) -> bool:
    """Whether the pod is past its deletion deadline on a node that is not ready.

    A dead kubelet never confirms that a pod has stopped. Waiting for that would block the update
    that may fix the node.
    """
    deadline = _metadata(pod).deletionTimestamp
    if deadline is None or deadline > datetime.now(UTC):
        return False
    return any(c.type == "Ready" and c.status != "True" for c in _conditions(node))


def _conditions(node: Node) -> Sequence[NodeCondition]:
    return (node.status.conditions if node.status else None) or ()


def _mirrored(node: Node) -> ClusterNode:
    faults = [
        f"{c.type} is {c.status}" + (f" ({c.reason})" if c.reason else "")
        for c in _conditions(node)
        if _HEALTHY.get(c.type, c.status) != c.status
    ]
    owners = _cordoned_by(node)
    return ClusterNode(
        name=_name(node),
        ready=not faults,
        reason=", ".join(faults),
        cordoned=_unschedulable(node) and owners != {FIELD_MANAGER},
        held=_unschedulable(node) and FIELD_MANAGER in owners,
        labels=dict(_metadata(node).labels or {}),
    )


def _unschedulable(node: Node) -> bool:
    return bool(node.spec and node.spec.unschedulable)


def _cordoned_by(node: Node) -> set[str | None]:
    return {
        entry.manager
        for entry in _metadata(node).managedFields or ()
        if "f:unschedulable" in (entry.fieldsV1 or {}).get("f:spec", {})
    }


def _metadata(item: Node | Pod) -> ObjectMeta:
    return item.metadata or ObjectMeta()


def _name(item: Node | Pod) -> str:
    return _metadata(item).name or ""


def _title(pod: Pod) -> str:
    return f"{_metadata(pod).namespace}/{_name(pod)}"
