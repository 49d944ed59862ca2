"""The few shapes of manifest that the simulated operator writes."""

import json
from collections.abc import Iterable
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from trueup.core.domain import digests
from trueup.simulator.checks import expected
from trueup.simulator.checks.expected import BASE, LIVE_FILE, PER_RACK, RACK, STEPS_POLICY
from trueup.simulator.world import START
from trueup_schemas import names
from trueup_schemas.agent_builds import AgentBuild, AgentBuildSpec
from trueup_schemas.configs import MachineConfig, MachineConfigSpec
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.disruption import Action, DisruptionPolicy, FilePolicy, ServiceReference
from trueup_schemas.enrolment import JoinToken, JoinTokenSpec
from trueup_schemas.host_configs import HostConfig, HostConfigSpec, HostFile, KeyReference
from trueup_schemas.machines import (
    MachineSet,
    MachineSetSpec,
    MachineSpec,
    MachineTemplate,
    Marks,
    ProviderSpec,
)
from trueup_schemas.os_images import Containerfile, MachineOSConfig, MachineOSConfigSpec
from trueup_schemas.os_images_v1alpha1 import BASE_IMAGE
from trueup_schemas.pins import PinnedImage, PinnedImageSet, PinnedImageSetSpec
from trueup_schemas.policies import RolloutPolicy, RolloutPolicySpec
from trueup_schemas.pools import MachineConfigPool, PoolSpec
from trueup_schemas.resource import LabelSelector, NameReference, ObjectMeta, Requirement
from trueup_schemas.settings import MachineConfiguration, SettingsSpec

TOKEN = "join"
CUSTOM_IMAGE = "ami-custom"

_EVERY_POOL = {"fleet": "simulated"}
_NODE_LABELS = {f"{names.NODE_ROLE_PREFIX}worker": "", RACK: "1"}

LOGIN = Secret(
    metadata=ObjectMeta(name="login", namespace=names.MCO_NAMESPACE),
    type="kubernetes.io/dockerconfigjson",
    data={".dockerconfigjson": b'{"auths": {}}'},
)
JOIN_TOKEN = JoinToken(
    metadata=ObjectMeta(name=TOKEN),
    spec=JoinTokenSpec(
        public_key=TOKEN, expires=START + timedelta(days=1), uses=99, node_labels=_NODE_LABELS
    ),
)
_RESTART = Action(type="Restart", restart=ServiceReference(service_name="app.service"))
SETTINGS = MachineConfiguration(
    metadata=ObjectMeta(name=MachineConfiguration.NAME),
    spec=SettingsSpec(
        node_disruption_policy=DisruptionPolicy(
            files=(FilePolicy(path=LIVE_FILE, actions=(_RESTART,)),)
        )
    ),
)


def pool(name: str, max_unavailable: int | str | None) -> MachineConfigPool:
    roles = Requirement(key=names.ROLE_LABEL, operator="In", values=("worker", name))
    return MachineConfigPool(
        metadata=ObjectMeta(name=name, labels=_EVERY_POOL | {"pool": name}),
        spec=PoolSpec(
            machine_config_selector=LabelSelector(match_expressions=(roles,)),
            node_selector=LabelSelector(match_labels={names.NODE_ROLE_PREFIX + name: ""}),
            max_unavailable=max_unavailable,
        ),
    )


def config(name: str, role: str, path: str, text: str) -> MachineConfig:
    file = {"path": path, "contents": {"source": f"data:,{quote(text)}"}}
    return MachineConfig(
        metadata=ObjectMeta(
            name=name,
            labels={names.ROLE_LABEL: role},
            annotations={names.PER_NODE: "true"} if text == PER_RACK else {},
        ),
        spec=MachineConfigSpec(
            config={"ignition": {"version": "3.5.0"}, "storage": {"files": [file]}}
        ),
    )


def key_config(role: str) -> HostConfig:
    namespace, _, name = expected.KEY_SECRET.partition("/")
    reference = KeyReference(namespace=namespace, name=name, key="key")
    return HostConfig(
        metadata=ObjectMeta(name="key", labels={names.ROLE_LABEL: role}),
        spec=HostConfigSpec(files=(HostFile(path=expected.KEY_FILE, secret_key_ref=reference),)),
    )


def key_secret(value: str) -> Secret:
    namespace, _, name = expected.KEY_SECRET.partition("/")
    return Secret(metadata=ObjectMeta(name=name, namespace=namespace), data={"key": value.encode()})


def os_config(pool_name: str, containerfile: str, *, reads: bool = False) -> MachineOSConfig:
    annotations = {BASE_IMAGE: f"{BASE}:latest"} | ({names.BUILD_READS: LIVE_FILE} if reads else {})
    return MachineOSConfig(
        metadata=ObjectMeta(name=pool_name, annotations=annotations),
        spec=MachineOSConfigSpec(
            machine_config_pool=NameReference(name=pool_name),
            rendered_image_push_spec="registry.example/os:latest",
            rendered_image_push_secret=NameReference(name=LOGIN.metadata.name),
            container_file=(Containerfile(content=containerfile),),
        ),
    )


def pinned_set(role: str, images: Iterable[str]) -> PinnedImageSet:
    return PinnedImageSet(
        metadata=ObjectMeta(name=f"{role}-pins", labels={names.ROLE_LABEL: role}),
        spec=PinnedImageSetSpec(pinned_images=tuple(PinnedImage(name=image) for image in images)),
    )


def policy(name: str = STEPS_POLICY, pool_name: str = "", **spec: Any) -> RolloutPolicy:
    selector = LabelSelector(match_labels={"pool": pool_name} if pool_name else _EVERY_POOL)
    return RolloutPolicy(
        metadata=ObjectMeta(name=name),
        spec=RolloutPolicySpec(machine_config_pool_selector=selector, **spec),
    )


def agent_build(version: str) -> AgentBuild:
    """A build whose archive holds only its version."""
    digest = digests.of_bytes(version.encode())
    spec = AgentBuildSpec(
        version=version, architecture="amd64", glibc="2.35", sha256=digest, size=1, parts=(digest,)
    )
    return AgentBuild(metadata=ObjectMeta(name=spec.build_name), spec=spec)


def stock_image(release: int) -> str:
    return f"ami-stock-{release}"


def stream(release: int) -> ConfigMap:
    regions = {"here": {"release": str(release), "image": stock_image(release)}}
    document = {"architectures": {"x86_64": {"images": {"aws": {"regions": regions}}}}}
    return ConfigMap(
        metadata=ObjectMeta(name="coreos-bootimages", namespace=names.MCO_NAMESPACE),
        data={"stream": json.dumps(document)},
    )


def machine_set(image: str, replicas: int) -> MachineSet:
    labels = {"set": "cloud"}
    value = {
        "kind": "AWSMachineProviderConfig",
        "placement": {"region": "here"},
        "ami": {"id": image},
    }
    spec = MachineSpec(metadata=Marks(labels=_NODE_LABELS), provider_spec=ProviderSpec(value=value))
    return MachineSet(
        metadata=ObjectMeta(name="cloud", namespace=names.MACHINE_NAMESPACE),
        spec=MachineSetSpec(
            replicas=replicas,
            selector=LabelSelector(match_labels=labels),
            template=MachineTemplate(metadata=Marks(labels=labels), spec=spec),
        ),
    )


def boot_image(machines: MachineSet) -> str:
    return str(machines.spec.template.spec.provider_spec.value["ami"]["id"])
