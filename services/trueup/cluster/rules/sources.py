"""Decides which of a cluster's collections are followed. deploy/cluster has the rights for them."""

from collections.abc import Iterable, Iterator

from trueup.bootimage.rules.verdicts import stub_key
from trueup.builder.rules import layering, mounts
from trueup.cluster.rules.objects import Collection
from trueup.core.domain.steps import Address
from trueup.core.domain.view import View
from trueup.core.objects.mirrored import CONTROL_PLANE_SET, MANIFEST_KINDS, origin_of
from trueup_schemas.bootimages import STREAM_KEY
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.machines import MACHINE_GROUP, Machine, MachineSet
from trueup_schemas.names import MACHINE_NAMESPACE, MCO_NAMESPACE
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.os_streams import OSImageStream, OSStream
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.resource import Resource

SETS = (
    Collection.of(MachineSet, MACHINE_NAMESPACE),
    Collection(
        f"{MACHINE_GROUP}/v1",
        CONTROL_PLANE_SET,
        "controlplanemachinesets",
        MACHINE_NAMESPACE,
        stored_as=MachineSet,
    ),
)
MACHINES = Collection.of(Machine, MACHINE_NAMESPACE)
STREAM = Collection.of(ConfigMap, *STREAM_KEY.split("/"))
MCO = tuple(
    Collection("apps/v1", "Deployment", "deployments", MCO_NAMESPACE, name)
    for name in ("machine-config-operator", "machine-config-controller")
)

_NOT_OBSERVED = (
    MachineOSConfig,
    PinnedImageSet,
    HostConfig,
    RolloutPolicy,
    OSStream,
    OSImageStream,
)
"""Mirroring a MachineOSConfig or a PinnedImageSet would make trueup push or pull images. OpenShift
has no HostConfig, RolloutPolicy or OSStream, and an OSImageStream is of no use without an
OSStream."""


def manifests(*, observe: bool) -> list[Collection]:
    return [Collection.of(k) for k in MANIFEST_KINDS if not (observe and k in _NOT_OBSERVED)]


def secret(key: str) -> Collection:
    return Collection.of(Secret, *key.split("/", 1))


def followed(view: View, *, observe: bool) -> dict[str, Collection]:
    collections = [*manifests(observe=observe), STREAM, *SETS, MACHINES]
    if not observe:
        keys = _secrets_of(filter(origin_of, _users_of_secrets(view)))
        collections += [*MCO, *map(secret, keys)]
        maps = _config_maps_of(filter(origin_of, view.all(HostConfig).values()))
        collections += (Collection.of(ConfigMap, *key.split("/", 1)) for key in maps)
    return {str(collection): collection for collection in collections}


def unused(view: View) -> Iterator[Address]:
    """The mirrored Secrets and ConfigMaps that nothing refers to any longer."""
    used: dict[type[Resource], set[str]] = {
        Secret: {*_secrets_of(_users_of_secrets(view))},
        ConfigMap: {STREAM_KEY, *_config_maps_of(view.all(HostConfig).values())},
    }
    for kind, keys in used.items():
        mirrored = (key for key, each in view.all(kind).items() if origin_of(each))
        yield from ((kind, key) for key in mirrored if key not in keys)


def _config_maps_of(configs: Iterable[HostConfig]) -> Iterator[str]:
    references = (file.config_map_key_ref for config in configs for file in config.spec.files)
    return (reference.object_key for reference in references if reference)


def _users_of_secrets(view: View) -> list[Resource]:
    kinds: list[type[Resource]] = [
        MachineOSConfig,
        PinnedImageSet,
        MachineConfig,
        HostConfig,
        MachineSet,
        OSStream,
    ]
    return [resource for kind in kinds for resource in view.all(kind).values()]


def _secrets_of(resources: Iterable[Resource]) -> Iterator[str]:
    for resource in resources:
        match resource:
            case MachineOSConfig():
                yield from (layering.FLEET_PULL_SECRET, *layering.secret_keys(resource))
                for keys in mounts.secret_keys(resource.spec.machine_config_pool.name).values():
                    yield from (key for key in keys if key.startswith(f"{MCO_NAMESPACE}/"))
            case PinnedImageSet() | OSStream():
                yield layering.FLEET_PULL_SECRET
            case MachineConfig() if resource.spec.os_image_url:
                yield layering.FLEET_PULL_SECRET
            case HostConfig():
                references = (file.secret_key_ref for file in resource.spec.files)
                yield from (reference.object_key for reference in references if reference)
            case MachineSet() if key := stub_key(resource):
                yield key
