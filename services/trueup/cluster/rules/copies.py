"""Turns a cluster's object into the resource that is stored for it."""

import msgspec
from msgspec.structs import replace

from trueup.api.rules.admission.parsing import parse
from trueup.cluster.rules.objects import ClusterObject
from trueup.core.objects.mirrored import CONTROL_PLANE_SET, MANIFEST_KINDS
from trueup_schemas.base import Json
from trueup_schemas.clusters import Origin
from trueup_schemas.columns import at
from trueup_schemas.names import LAST_APPLIED, MIRRORED_FROM
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta, Resource

CONTROL_PLANE_TEMPLATE = "machines_v1beta1_machine_openshift_io"


def copy_of(found: ClusterObject, origin: Origin) -> Resource:
    """Make the copy, or raise `Refused`. A manifest to be applied must have no unknown field."""
    kind = found.collection.stored_as
    assert kind is not None
    is_manifest = kind in MANIFEST_KINDS
    body = {key: value for key, value in found.manifest.items() if key != "status"}
    body |= {"apiVersion": kind.api.api_version, "kind": kind.__name__}
    body["metadata"] = _metadata(found, with_owners=not is_manifest)
    if found.collection.kind == CONTROL_PLANE_SET:
        body["spec"] = _as_machine_set(body.get("spec", {}))
    resource = parse(body, strict=is_manifest and not origin.observed).resource
    if isinstance(resource, MachineConfigPool):
        spec = replace(resource.spec, configuration=None, pinned_image_sets=())
        resource = replace(resource, spec=spec)
    theirs = msgspec.convert(found.metadata | {"managedFields": _managers(found)}, ObjectMeta)
    mark = {MIRRORED_FROM: msgspec.json.encode(origin).decode()}
    metadata = replace(
        resource.metadata,
        annotations=resource.metadata.annotations | mark,
        uid=theirs.uid,
        creation_timestamp=theirs.creation_timestamp,
        managed_fields=theirs.managed_fields,
    )
    return replace(resource, metadata=metadata)


def _metadata(found: ClusterObject, *, with_owners: bool) -> Json:
    """Finalizers are left out, as the cluster decides when an object is gone.

    So are a manifest's owners, or trueup's own garbage collector would act on them too.
    """
    annotations = found.metadata.get("annotations", {})
    return {
        "name": found.key.rpartition("/")[2],
        "namespace": found.collection.namespace,
        "labels": found.metadata.get("labels"),
        "annotations": {key: annotations[key] for key in annotations if key != LAST_APPLIED},
        "ownerReferences": found.metadata.get("ownerReferences") if with_owners else None,
    }


def _as_machine_set(spec: Json) -> Json:
    template = at("template", CONTROL_PLANE_TEMPLATE)(spec) or {}
    return {
        "replicas": spec.get("replicas"),
        "selector": spec.get("selector"),
        "template": {key: template.get(key) for key in ("metadata", "spec")},
    }


def _managers(found: ClusterObject) -> list[Json]:
    """The object's managedFields, with paths as in the copy. History names writers from them."""
    entries = []
    for entry in found.metadata.get("managedFields", ()):
        owned = entry.get("fieldsV1", {})
        if nested := at("f:spec", "f:template", f"f:{CONTROL_PLANE_TEMPLATE}")(owned):
            owned = owned | {"f:spec": owned["f:spec"] | {"f:template": nested}}
        if entry.get("subresource") != "status":
            entries.append(entry | {"fieldsV1": owned})
    return entries
