"""The MachineConfiguration `cluster`: settings for the whole fleet."""

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal

from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.bootimages import BootImage, ManagedBootImages, SkewEnforcement
from trueup_schemas.disruption import DisruptionPolicy
from trueup_schemas.resource import Api, Condition, Resource

LogLevel = Literal["", "Normal", "Debug", "Trace", "TraceAll"]


class Overrides(Struct):
    """Parts of Ignition that may change although running nodes will not apply them."""

    storage: tuple[Literal["Disks", "FileSystems", "Raid"], ...] = ()


class SettingsSpec(Struct):
    """Settings for the whole fleet."""

    management_state: Annotated[Literal["Managed"] | None, doc("Always Managed.")] = None
    log_level: Annotated[LogLevel | None, doc("No effect; set TRUEUP_LOG_LEVEL.")] = None
    operator_log_level: Annotated[LogLevel | None, doc("No effect; set TRUEUP_LOG_LEVEL.")] = None
    node_disruption_policy: DisruptionPolicy | None = None
    irreconcilable_validation_overrides: Overrides | None = None
    managed_boot_images: ManagedBootImages | None = None
    boot_image_skew_enforcement: SkewEnforcement | None = None


class PolicyStatus(Struct):
    cluster_policies: Annotated[DisruptionPolicy, doc("The defaults, overlaid with the spec.")]


class SettingsStatus(Struct):
    """The settings in force."""

    observed_generation: int
    node_disruption_policy_status: PolicyStatus
    managed_boot_images_status: ManagedBootImages | None = None
    boot_images: Annotated[tuple[BootImage, ...], doc("One entry for each MachineSet.")] = ()
    conditions: tuple[Condition, ...] = ()


class MachineConfiguration(Resource):
    """Settings for the whole fleet. There is one, named cluster."""

    NAME: ClassVar[str] = "cluster"
    api: ClassVar[Api] = Api(
        "operator.openshift.io", "machineconfigurations", status=SettingsStatus
    )

    spec: SettingsSpec = SettingsSpec()

    def problems(self) -> Iterable[Problem]:
        if self.metadata.name != self.NAME:
            yield Problem("metadata.name", "there is only one of these", f"name it {self.NAME}")
        if self.spec.node_disruption_policy:
            yield from self.spec.node_disruption_policy.problems("spec.nodeDisruptionPolicy")
        if self.spec.managed_boot_images:
            yield from self.spec.managed_boot_images.problems("spec.managedBootImages")
