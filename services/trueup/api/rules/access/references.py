"""Lists the Secrets and ConfigMaps that an object reads.

The limits on pool editors rely on this list, so it must cover every kind of reference.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from trueup.bootimage.rules.verdicts import stub_key
from trueup.builder.rules import layering, mounts
from trueup.core.domain import digests
from trueup.core.domain.view import View
from trueup.render.rules import host_configs
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.identity_providers import IdentityProvider
from trueup_schemas.machines import MachineSet
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.references import Reference
from trueup_schemas.resource import Resource, resource_key

_PUBLIC_KEYS = "/etc/pki/rpm-gpg"


@dataclass(frozen=True)
class Read:
    kind: type[Secret | ConfigMap]
    key: str
    use: str = ""
    """What is taken from it, or for what. Being allowed one use does not allow another."""


def reads(view: View, resource: Resource) -> Iterator[Read]:
    match resource:
        case HostConfig():
            for kind, reference in host_configs.references(resource):
                yield Read(kind, reference.object_key, reference.key)
        case MachineOSConfig():
            repository = Reference.of(resource.spec.rendered_image_push_spec).repository
            for field, key in layering.named_secrets(resource):
                yield Read(Secret, key, f"{field} {repository}")
            yield from _mounted(view, resource)
        case MachineSet() if key := stub_key(resource):
            yield Read(Secret, key)
        case IdentityProvider() if named := resource.spec.client_secret:
            yield Read(Secret, resource_key(named.namespace, named.name))


def _mounted(view: View, config: MachineOSConfig) -> Iterator[Read]:
    """The Secrets that a build mounts.

    A step can print a mounted file, so a change to the Containerfile counts as a new use.
    """
    steps = digests.of_values(config.spec.container_file)
    for folder, keys in mounts.secret_keys(config.spec.machine_config_pool.name).items():
        key = next((key for key in keys if view.get(Secret, key)), None)
        if key and folder != _PUBLIC_KEYS:
            yield Read(Secret, key, steps)
