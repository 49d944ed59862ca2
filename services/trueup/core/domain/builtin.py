"""The objects that exist from the start."""

from trueup_schemas import names
from trueup_schemas.core import Namespace
from trueup_schemas.pools import MachineConfigPool, PoolSpec
from trueup_schemas.resource import LabelSelector, ObjectMeta, Resource
from trueup_schemas.settings import MachineConfiguration

MASTER = "master"
WORKER = "worker"


def _pool(name: str) -> MachineConfigPool:
    return MachineConfigPool(
        metadata=ObjectMeta(
            name=name,
            labels={
                f"{names.MCO_GROUP}/mco-built-in": "",
                f"pools.operator.{names.MCO_GROUP}/{name}": "",
            },
        ),
        spec=PoolSpec(
            machine_config_selector=LabelSelector(match_labels={names.ROLE_LABEL: name}),
            node_selector=LabelSelector(match_labels={names.NODE_ROLE_PREFIX + name: ""}),
            paused=False,
        ),
    )


_NAMESPACES = ("default", names.CONFIG_NAMESPACE, names.MACHINE_NAMESPACE, names.MCO_NAMESPACE)

_SETTINGS = MachineConfiguration(metadata=ObjectMeta(name=MachineConfiguration.NAME))

RESOURCES: tuple[Resource, ...] = (
    *(Namespace(metadata=ObjectMeta(name=name)) for name in _NAMESPACES),
    _SETTINGS,
    _pool(MASTER),
    _pool(WORKER),
)

PERMANENT = frozenset(
    (type(default), default.key) for default in RESOURCES if default is not _SETTINGS
)
"""The built-in objects that cannot be deleted."""


def successor(kind: type[Resource], key: str) -> Resource | None:
    """The default that replaces a deleted object, if OpenShift's operator would recreate it."""
    return _SETTINGS if (kind, key) == (MachineConfiguration, _SETTINGS.key) else None
