"""Merges a pool's MachineConfigs. Admission has already checked each of them alone."""

from collections.abc import Iterable
from typing import get_args

import msgspec

from trueup.core.domain.refusal import Refused
from trueup.core.ignition import variables
from trueup.core.ignition.changes import packages_by_name
from trueup.core.ignition.overlay import overlay
from trueup.core.ignition.versions import lift
from trueup.render.rules import streams
from trueup.render.rules.conflicts import Layer, conflicts
from trueup.render.rules.host_configs import FromHostConfig
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfig
from trueup_schemas.ignition import EMPTY, KernelType, RenderedSpec
from trueup_schemas.names import GENERATED_BY, PER_NODE, ROLE_LABEL


def ordered(configs: Iterable[MachineConfig]) -> list[MachineConfig]:
    """Sort configs so that later ones win. Worker configs go first, so others override them."""
    by_name = sorted(configs, key=lambda config: config.metadata.name)
    return sorted(by_name, key=lambda config: config.metadata.labels.get(ROLE_LABEL) != "worker")


def name_of(config: MachineConfig) -> str:
    """How lists of configs name this one. A HostConfig may have a MachineConfig's name."""
    return f"HostConfig/{config.key}" if isinstance(config, FromHostConfig) else config.key


def layers(configs: Iterable[MachineConfig]) -> list[Layer]:
    return [layer_of(config) for config in ordered(configs)]


def merge(configs: Iterable[MachineConfig]) -> RenderedSpec:
    """Merge configs. If two of them conflict, this raises `Refused` and names both."""
    configs = ordered(configs)
    stack = [layer_of(config) for config in configs]
    specs = [layer.spec for layer in stack]
    # A config that a controller made only repeats the default images, and must not undo a user's.
    written = [layer.spec for layer in stack if not layer.generated]
    if stream := streams.in_force(configs):
        written.insert(0, stream.spec)
    packages = (name for it in configs if isinstance(it, FromHostConfig) for name in it.packages)
    merged = RenderedSpec(
        config=overlay([layer.ignition for layer in stack]),
        kernel_arguments=tuple(
            argument
            for spec in specs
            for argument in spec.kernel_arguments or ()
            if argument.strip()
        ),
        extensions=tuple(sorted({name for spec in specs for name in spec.extensions or ()})),
        kernel_type=_kernel_type(spec.kernel_type for spec in specs),
        fips=any(spec.fips for spec in specs),
        os_image_url=_last(spec.os_image_url for spec in written),
        base_os_extensions_container_image=_last(
            spec.base_os_extensions_container_image for spec in written
        ),
        packages=tuple(package for _, package in sorted(packages_by_name(packages).items())),
    )
    if problems := conflicts(merged, stack):
        raise Refused(problems)
    return merged


def layer_of(config: MachineConfig) -> Layer:
    name, spec = name_of(config), config.spec
    try:
        ignition = lift(spec.config) if spec.config else EMPTY
    except msgspec.ValidationError:
        message = f"MachineConfig {name} does not hold valid Ignition"
        raise Refused([Problem("spec.config", message, "apply it again to see why")]) from None
    if config.metadata.annotations.get(PER_NODE) == "true":
        ignition = variables.marked(ignition)
    return Layer(name, spec, ignition, GENERATED_BY in config.metadata.annotations)


def _last(values: Iterable[str | None]) -> str:
    return next(filter(None, reversed(list(values))), "")


def _kernel_type(names: Iterable[str | None]) -> KernelType:
    """A later `default` does not undo an earlier choice: tools write it when they have none."""
    chosen = _last(name for name in names if name != "default")
    known: tuple[KernelType, ...] = get_args(KernelType)
    return next((name for name in known if name == chosen), "default")
