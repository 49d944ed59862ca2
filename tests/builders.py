"""Functions that build the objects that tests need, with sensible defaults."""

import base64
from datetime import UTC, datetime

from msgspec.structs import replace

from trueup.core.versions.capabilities import stated
from trueup_schemas import names
from trueup_schemas.assignments import HostFacts, Phase, Report
from trueup_schemas.configs import MachineConfig, MachineConfigSpec
from trueup_schemas.core import Secret
from trueup_schemas.disruption import Action, DisruptionPolicy, FilePolicy, UnitPolicy
from trueup_schemas.host_configs import HostConfig, HostConfigSpec, HostFile, KeyReference
from trueup_schemas.nodes import Node, NodeSpec
from trueup_schemas.policies import RolloutPolicy, RolloutPolicySpec
from trueup_schemas.pools import MachineConfigPool, PoolSpec
from trueup_schemas.resource import LabelSelector, ObjectMeta, Requirement
from trueup_schemas.settings import MachineConfiguration, SettingsSpec

NOW = datetime(2026, 1, 1, tzinfo=UTC)
EVERY_POOL = LabelSelector(match_expressions=(Requirement(key="absent", operator="DoesNotExist"),))


def file(path, contents="", **fields):
    data = contents.encode() if isinstance(contents, str) else contents
    source = f"data:;base64,{base64.b64encode(data).decode()}"
    return {"path": path, "contents": {"source": source}, **fields}


def machine_config(name, files=None, *, role="worker", units=(), users=(), storage=None, **spec):
    """`files` is {path: contents} or a list of `file(...)`. Use `.manifest()` for kubectl."""
    if isinstance(files, dict):
        files = [file(path, contents) for path, contents in files.items()]
    config = {"ignition": {"version": "3.5.0"}}
    if files or storage:
        config["storage"] = ({"files": list(files)} if files else {}) | (storage or {})
    if units:
        config["systemd"] = {"units": list(units)}
    if users:
        config["passwd"] = {"users": list(users)}
    return MachineConfig(
        metadata=ObjectMeta(name=name, labels={names.ROLE_LABEL: role}),
        spec=MachineConfigSpec(config=config, **spec),
    )


def pool(name="worker", *, annotations=None, **spec):
    roles = (name,) if name in ("master", "worker") else ("worker", name)
    role = Requirement(key=names.ROLE_LABEL, operator="In", values=roles)
    return MachineConfigPool(
        metadata=ObjectMeta(name=name, annotations=annotations or {}),
        spec=PoolSpec(
            machine_config_selector=LabelSelector(match_expressions=(role,)),
            node_selector=LabelSelector(match_labels={names.NODE_ROLE_PREFIX + name: ""}),
            **spec,
        ),
    )


def node(name, *roles, labels=None, annotations=None, **spec):
    role_labels = {names.NODE_ROLE_PREFIX + role: "" for role in roles or ("worker",)}
    return Node(
        metadata=ObjectMeta(
            name=name, labels=role_labels | (labels or {}), annotations=annotations or {}
        ),
        spec=NodeSpec(**spec),
    )


def policy(name="careful", *, pool_labels=None, **spec):
    """A RolloutPolicy for the pools that have `pool_labels`, or else for every pool."""
    selector = LabelSelector(match_labels=pool_labels) if pool_labels else EVERY_POOL
    return RolloutPolicy(
        metadata=ObjectMeta(name=name),
        spec=RolloutPolicySpec(**{"machine_config_pool_selector": selector} | spec),
    )


def with_metadata(resource, **fields):
    return replace(resource, metadata=replace(resource.metadata, **fields))


def report(name, serial=0, phase=Phase.IDLE, **fields):
    facts = HostFacts(
        host="sandbox",
        boot_id="boot-1",
        architecture="amd64",
        capabilities=stated(self_contained=True),
    )
    return Report(name=name, serial=serial, phase=phase, **{"since": NOW, "facts": facts} | fields)


def _for_pool(kind, name, pool, spec):
    selector = {"matchLabels": {f"pools.operator.{names.MCO_GROUP}/{pool}": ""}}
    head = {"apiVersion": f"{names.MCO_GROUP}/v1", "kind": kind, "metadata": {"name": name}}
    return head | {"spec": {"machineConfigPoolSelector": selector} | spec}


def kubelet_config(name, settings, *, pool="worker", **spec):
    """Like the builders below it, this returns a manifest (a dict) rather than a struct."""
    return _for_pool("KubeletConfig", name, pool, {"kubeletConfig": settings} | spec)


def runtime_config(name, *, pool="worker", **settings):
    return _for_pool("ContainerRuntimeConfig", name, pool, {"containerRuntimeConfig": settings})


def rollout_policy(name, *, pool="worker", **spec):
    return _for_pool("RolloutPolicy", name, pool, spec) | {"apiVersion": "trueup.dev/v1"}


def mirror_set(name, source, mirrors, *, by="Digest", **fields):
    return {
        "apiVersion": "config.openshift.io/v1",
        "kind": f"Image{by}MirrorSet",
        "metadata": {"name": name},
        "spec": {f"image{by}Mirrors": [{"source": source, "mirrors": mirrors} | fields]},
    }


def disruption_policy(*paths, units=(), action="None"):
    """The fleet's settings, under which a change to these paths and units needs only `action`."""
    actions = (Action(type=action),)
    policy = DisruptionPolicy(
        files=tuple(FilePolicy(path=path, actions=actions) for path in paths),
        units=tuple(UnitPolicy(name=name, actions=actions) for name in units),
    )
    return MachineConfiguration(
        metadata=ObjectMeta(name="cluster"), spec=SettingsSpec(node_disruption_policy=policy)
    )


def host_config(name, *files, role="worker", packages=()):
    """`files` are HostFiles."""
    return HostConfig(
        metadata=ObjectMeta(name=name, labels={names.ROLE_LABEL: role}),
        spec=HostConfigSpec(files=files, packages=tuple(packages)),
    )


def secret_file(path, name, key="key", **fields):
    reference = KeyReference(namespace="default", name=name, key=key)
    return HostFile(path=path, secret_key_ref=reference, **fields)


def secret(name, **values):
    data = {key: value.encode() for key, value in values.items()}
    return Secret(metadata=ObjectMeta(name=name, namespace="default"), data=data)
