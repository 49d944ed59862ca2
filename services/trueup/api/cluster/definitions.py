"""Describes trueup's kinds as CustomResourceDefinitions, where OpenTofu and k9s look for them."""

import uuid
from collections.abc import Iterator

from trueup.api.discovery.dialects import structural
from trueup_schemas import catalog
from trueup_schemas.base import Json
from trueup_schemas.json_schema import manifest_schema
from trueup_schemas.resource import Resource

_ALWAYS = "1970-01-01T00:00:00Z"
_SCALE = {
    "specReplicasPath": ".spec.replicas",
    "statusReplicasPath": ".status.replicas",
    "labelSelectorPath": ".status.labelSelector",
}


def definitions() -> Iterator[Json]:
    return (_definition(kind) for kind in catalog.kinds().values() if kind.api.group)


def _definition(kind: type[Resource]) -> Json:
    api, name = kind.api, f"{kind.api.plural}.{kind.api.group}"
    names = {
        "kind": kind.__name__,
        "listKind": f"{kind.__name__}List",
        "plural": api.plural,
        "singular": kind.__name__.lower(),
        "shortNames": api.short_names,
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": name,
            "uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, name)),
            "generation": 1,
            "creationTimestamp": _ALWAYS,
        },
        "spec": {
            "group": api.group,
            "names": names,
            "scope": "Namespaced" if api.namespaced else "Cluster",
            "versions": [_version(kind, version) for version in (api.version, *api.older)],
        },
        "status": {
            "acceptedNames": names,
            "storedVersions": [api.version],
            "conditions": [
                {
                    "type": state,
                    "status": "True",
                    "reason": "BuiltIn",
                    "lastTransitionTime": _ALWAYS,
                }
                for state in ("NamesAccepted", "Established")
            ],
        },
    }


def _version(kind: type[Resource], version: str) -> Json:
    schema = structural(manifest_schema(kind, version))
    schema["properties"]["metadata"] = {"type": "object"}  # A CRD may not describe its fields.
    subresources: Json = {"status": {}} if kind.api.status else {}
    return {
        "name": version,
        "served": True,
        "storage": version == kind.api.version,
        "schema": {"openAPIV3Schema": schema},
        "subresources": subresources | ({"scale": _SCALE} if kind.api.scalable else {}),
    }
