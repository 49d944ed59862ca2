"""The requests that the service makes to a cluster. Each raises `Fault` if it fails."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import httpx2
from lightkube import ApiError, ConfigError
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.types import PatchType

from trueup.cluster.rules.objects import ClusterObject, Collection, Container, Fault
from trueup.core.domain.failure import Failure
from trueup.core.trust.kubeconfig import open_client
from trueup_schemas.base import Json
from trueup_schemas.columns import at
from trueup_schemas.core import Event, Namespace

PAGE = 100
OUTDATED = "Outdated"
"""A fault has this reason if the object to write has changed or gone since it was seen."""

_DEFINITIONS = Collection(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"
)
_REASONS = {401: "Unauthorized", 403: "Forbidden", 409: OUTDATED, 410: "WatchExpired"}


class Client:
    def __init__(self, kubeconfig: Path) -> None:
        self._client = open_client(kubeconfig, "trueup")
        self.server: str = self._client.config.cluster.server

    async def aclose(self) -> None:
        await self._client.close()

    async def container(self, collection: Collection) -> Container | None:
        """The collection's CRD or namespace, unless it is absent or is being deleted."""
        if "." not in collection.group:
            found, _ = await self._list(Collection.of(Namespace), collection.namespace)
        else:
            found, _ = await self._list(_DEFINITIONS, f"{collection.plural}.{collection.group}")
        if not found or at("metadata", "deletionTimestamp")(found[0]):
            return None
        serves_status = any(
            collection.api_version.endswith(f"/{version['name']}")
            and at("subresources", "status")(version) is not None
            for version in at("spec", "versions")(found[0]) or ()
        )
        return Container(found[0]["metadata"]["uid"], serves_status)

    async def read(
        self, collection: Collection, container: Container, name: str = ""
    ) -> tuple[list[ClusterObject], str]:
        """The collection's objects, or the one with this name, and the version to watch from.

        One object is listed too, because a 404 would not say whether it or its whole kind is gone.
        """
        manifests, version = await self._list(collection, name or collection.name)
        return [ClusterObject(collection, container, each) for each in manifests], version

    async def watch(
        self, collection: Collection, container: Container, version: str
    ) -> AsyncGenerator[tuple[ClusterObject, bool], None]:
        """Yield each changed object, and whether it was deleted."""
        with self._errors_of(f"watch {collection}"):
            events: Any = self._client.watch(
                _resource(collection),
                resource_version=version,
                **_scope(collection, collection.name),
            )
            async with contextlib.aclosing(events):
                async for change, manifest in events:
                    yield ClusterObject(collection, container, dict(manifest)), change == "DELETED"

    async def patch(
        self, found: ClusterObject, operations: list[Json], manager: str, *, status: bool = False
    ) -> ClusterObject:
        """Apply a JSON patch, unless the object has changed since it was seen."""
        path, resource = "/metadata/resourceVersion", _resource(found.collection)
        with self._errors_of(f"patch {'the status of ' * status}{found}", missing=OUTDATED):
            patched = await self._client.patch(
                resource.Status if status else resource,
                found.name,
                [{"op": "replace", "path": path, "value": str(found.version)}, *operations],
                namespace=found.collection.namespace,
                patch_type=PatchType.JSON,
                field_manager=manager,
            )
        return ClusterObject(found.collection, found.container, dict(patched))

    async def create_event(self, manifest: Json) -> None:
        resource = _resource(Collection.of(Event, manifest["metadata"]["namespace"]))
        with self._errors_of("create Events"):
            await self._client.create(resource(manifest))

    async def _list(self, collection: Collection, name: str) -> tuple[list[Json], str]:
        with self._errors_of(f"list {collection}"):
            pages = self._client.list(
                _resource(collection), chunk_size=PAGE, **_scope(collection, name)
            )
            return [dict(manifest) async for manifest in pages], pages.resourceVersion

    @contextlib.contextmanager
    def _errors_of(self, action: str, missing: str = "RequestFailed") -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPStatusError as error:
            status = error.status if isinstance(error, ApiError) else None
            code = (status.code or 0) if status else error.response.status_code
            cause = ((status and status.message) or f"status {code}")[:300]
            remedy = "; see the roles in deploy/cluster" if code == 403 else ""
            message = f"the cluster refused to {action}: {cause}{remedy}"
            raise Fault((_REASONS | {404: missing}).get(code, "RequestFailed"), message) from None
        except (httpx2.HTTPError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise Fault("Unreachable", f"cannot reach {self.server}: {cause}") from None
        except (ConfigError, Failure) as error:
            cause = str(error) if isinstance(error, Failure) else "it gave no credential"
            raise Fault(
                "Unauthorized", f"cannot log in as the kubeconfig's user: {cause}"
            ) from None
        except ValueError:
            message = f"{self.server} does not answer as Kubernetes does"
            raise Fault("Unreachable", message) from None


def _scope(collection: Collection, name: str) -> Json:
    return {"namespace": collection.namespace, "fields": {"metadata.name": name} if name else None}


def _resource(collection: Collection) -> Any:
    """lightkube's class for a kind, which holds an object as a plain dict."""
    version = collection.api_version.rpartition("/")[2]
    names = collection.group, version, collection.kind, collection.plural
    return _generic(bool(collection.namespace), *names)


@cache
def _generic(namespaced: bool, group: str, version: str, kind: str, plural: str) -> Any:
    create = create_namespaced_resource if namespaced else create_global_resource
    return create(group, version, kind, plural)
