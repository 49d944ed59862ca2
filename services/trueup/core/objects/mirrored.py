"""Tells whether a stored object is a copy of one in a Kubernetes cluster, and of which."""

import msgspec

from trueup.core.domain.view import View
from trueup_schemas.clusters import Origin
from trueup_schemas.configs import MachineConfig
from trueup_schemas.generators import (
    ContainerRuntimeConfig,
    ImageDigestMirrorSet,
    ImageTagMirrorSet,
    KubeletConfig,
)
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.names import MIRRORED_FROM
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.os_streams import OSImageStream, OSStream
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource
from trueup_schemas.settings import MachineConfiguration

MANIFEST_KINDS: tuple[type[Resource], ...] = (
    OSStream,
    OSImageStream,
    MachineConfigPool,
    MachineConfiguration,
    RolloutPolicy,
    MachineConfig,
    HostConfig,
    KubeletConfig,
    ContainerRuntimeConfig,
    ImageDigestMirrorSet,
    ImageTagMirrorSet,
    MachineOSConfig,
    PinnedImageSet,
)
"""The kinds that users write, and may keep in a cluster. trueup ships a CRD for each."""

CONTROL_PLANE_SET = "ControlPlaneMachineSet"
"""An object of this kind is mirrored as a MachineSet, so that the same rules decide its image."""


def origin_of(resource: Resource | None) -> Origin | None:
    text = resource.metadata.annotations.get(MIRRORED_FROM) if resource else None
    try:
        return msgspec.json.decode(text, type=Origin) if text else None
    except msgspec.DecodeError:
        return None  # An earlier release let users write any annotation.


def is_control_plane_set(resource: Resource) -> bool:
    origin = origin_of(resource)
    return origin is not None and origin.kind == CONTROL_PLANE_SET


def holds_observed_manifests(view: View) -> bool:
    """Whether the store has manifests of a cluster that is only observed. No host may get them."""
    origins = (origin_of(each) for kind in MANIFEST_KINDS for each in view.all(kind).values())
    return any(origin.observed for origin in origins if origin)
