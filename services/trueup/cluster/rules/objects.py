"""A cluster's objects, as this copy of the service last saw them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from trueup.core.domain import digests
from trueup.core.domain.failure import Failure
from trueup.core.objects.mirrored import CONTROL_PLANE_SET
from trueup_schemas.base import Json
from trueup_schemas.resource import ObjectReference, Resource, resource_key


class Fault(Failure):
    """Something that keeps the store and the cluster from agreeing."""

    def __init__(self, reason: str, message: str) -> None:
        self.reason = reason
        super().__init__(message)


NOT_INSTALLED = "NotInstalled"
"""A fault has this reason if the cluster lacks a kind's CRD, or a core kind's namespace."""


@dataclass(frozen=True)
class Collection:
    """The objects of one kind in one namespace, or only the one with this name."""

    api_version: str
    kind: str
    plural: str
    namespace: str = ""
    name: str = ""
    stored_as: type[Resource] | None = None

    @classmethod
    def of(cls, kind: type[Resource], namespace: str = "", name: str = "") -> "Collection":
        return cls(kind.api.api_version, kind.__name__, kind.api.plural, namespace, name, kind)

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def key_for(self, name: str) -> str:
        """The key under which the cluster's object of this name is stored."""
        return resource_key(self.namespace, self._prefix + name)

    def name_of(self, stored: Resource) -> str:
        """The name that a stored object has in the cluster."""
        return stored.metadata.name.removeprefix(self._prefix)

    @property
    def _prefix(self) -> str:
        return "control-plane." if self.kind == CONTROL_PLANE_SET else ""

    def __str__(self) -> str:
        return f"{self.plural} {self.namespace}/{self.name}" if self.name else self.plural


@dataclass(frozen=True)
class Container:
    """A collection's CRD or namespace. Deleting it deletes all of the collection's objects."""

    uid: str
    serves_status: bool = False


@dataclass(frozen=True)
class ClusterObject:
    collection: Collection
    container: Container
    manifest: Json = field(repr=False)

    @property
    def metadata(self) -> Json:
        metadata: Json = self.manifest["metadata"]
        return metadata

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def key(self) -> str:
        return self.collection.key_for(self.name)

    @property
    def uid(self) -> str:
        return str(self.metadata["uid"])

    @property
    def version(self) -> int:
        return int(self.metadata["resourceVersion"])

    @cached_property
    def digest(self) -> str:
        """This changes with what is mirrored, and not with the status.

        A kind with no generation, such as Secret, has no status, so its version can stand in.
        """
        parts = (self.metadata.get(key) for key in ("labels", "annotations", "ownerReferences"))
        return digests.of_values(self.uid, self.metadata.get("generation", self.version), *parts)

    def reference(self) -> ObjectReference:
        return ObjectReference(
            api_version=self.collection.api_version,
            kind=self.collection.kind,
            namespace=self.collection.namespace,
            name=self.name,
            uid=self.uid,
        )

    def __str__(self) -> str:
        return f"{self.collection.kind} {self.name}"


Listing = Mapping[str, ClusterObject]
"""Every object of a collection, by the key that it is stored under."""

Seen = Mapping[Collection, Listing | Fault | None]
"""What is known of each collection that is followed. It is None until the cluster first answers."""


def listing(seen: Seen, collection: Collection) -> Listing:
    """The collection's objects. It is also empty if they are unknown, so it proves no deletion."""
    found = seen.get(collection)
    return found if isinstance(found, Mapping) else {}


def is_known(seen: Seen, collection: Collection) -> bool:
    """Whether the cluster has said what the collection holds, or that it has no such collection."""
    found = seen.get(collection)
    return found.reason == NOT_INSTALLED if isinstance(found, Fault) else found is not None
