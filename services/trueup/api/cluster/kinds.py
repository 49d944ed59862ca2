"""The kinds that are served only because clients ask for them. None of them is stored.

`kubectl drain` lists pods, and `kubectl apply --prune` lists every kind of workload, so those
kinds exist and are always empty. `definitions` makes the CustomResourceDefinitions.
"""

import types
from typing import Annotated, ClassVar

from trueup_schemas.base import Json, doc
from trueup_schemas.columns import Column, at
from trueup_schemas.resource import Api, Resource


class CustomResourceDefinition(Resource):
    """Describes one of trueup's own kinds. Read-only."""

    api: ClassVar[Api] = Api(
        "apiextensions.k8s.io",
        "customresourcedefinitions",
        short_names=("crd", "crds"),
        columns=(Column("Kind", at("spec", "names", "kind")),),
    )

    spec: Annotated[Json, doc("The kind's names, and its schema in each version.")]
    status: Annotated[Json, doc("Says that the kind is established.")]


class Pod(Resource):
    """trueup runs no workloads, so there are never any of these."""

    api: ClassVar[Api] = Api(
        "",
        "pods",
        short_names=("po",),
        namespaced=True,
        selectable=("spec.nodeName", "status.phase"),
    )


def _empty(kind: str, plural: str, group: str = "", *, namespaced: bool = True) -> type[Resource]:
    api = Api(group, plural, namespaced=namespaced)
    body = {"api": api, "__doc__": Pod.__doc__, "__module__": __name__}
    return types.new_class(kind, (Resource,), exec_body=lambda namespace: namespace.update(body))


WORKLOADS = (
    Pod,
    _empty("Endpoints", "endpoints"),
    _empty("PersistentVolume", "persistentvolumes", namespaced=False),
    _empty("PersistentVolumeClaim", "persistentvolumeclaims"),
    _empty("ReplicationController", "replicationcontrollers"),
    _empty("Service", "services"),
    _empty("DaemonSet", "daemonsets", "apps"),
    _empty("Deployment", "deployments", "apps"),
    _empty("ReplicaSet", "replicasets", "apps"),
    _empty("StatefulSet", "statefulsets", "apps"),
    _empty("CronJob", "cronjobs", "batch"),
    _empty("Job", "jobs", "batch"),
    _empty("Ingress", "ingresses", "networking.k8s.io"),
)
FIXED: tuple[type[Resource], ...] = (CustomResourceDefinition, *WORKLOADS)
"""The kinds whose objects never change while the API runs."""
