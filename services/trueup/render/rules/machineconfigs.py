"""Validates a MachineConfig. Nodes pass its values to programs that run as root."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import get_args

from msgspec.structs import replace

from trueup.core.documents.fields import child, suggest
from trueup.core.domain.refusal import AdmissionWarning, Refused
from trueup.core.ignition.contents import encode
from trueup.core.ignition.kernel_arguments import argument_problems, size_problems
from trueup.core.ignition.validation.entries import Placeholder
from trueup.core.ignition.validation.review import review_ignition
from trueup.core.ignition.variables import marked, placeholder_problems, used
from trueup.render.rules.conflicts import may_conflict
from trueup.render.rules.host_configs import ignition_file, spec_with
from trueup.render.rules.merge import layer_of, merge
from trueup_schemas import references
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfig, MachineConfigSpec
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.ignition import KernelType
from trueup_schemas.names import PER_NODE, ROLE_LABEL

EXTENSIONS: Mapping[str, tuple[str, ...]] = {
    "ipsec": ("NetworkManager-libreswan", "libreswan", "openvswitch3.5-ipsec"),
    "kerberos": ("krb5-workstation", "libkadm5"),
    "kernel-devel": ("kernel-devel", "kernel-headers"),
    "sandboxed-containers": ("kata-containers",),
    "sysstat": ("sysstat",),
    "two-node-ha": ("pacemaker", "pcs", "fence-agents-all"),
    "usbguard": ("usbguard",),
}
"""Each extension's packages."""

_OPT_IN = child("metadata.annotations", PER_NODE)


def review(config: MachineConfig) -> Iterator[Problem]:
    """Report every problem with a config by itself. A harmless one is an `AdmissionWarning`."""
    if not config.metadata.labels:
        remedy = f"add {ROLE_LABEL}: worker, or another role"
        yield AdmissionWarning("metadata.labels", "are missing, and pools select by label", remedy)
    valid, per_node = True, PER_NODE in config.metadata.annotations
    for problem in _spec_problems(config.spec):
        if isinstance(problem, Placeholder):
            per_node = True
            continue
        valid = valid and isinstance(problem, AdmissionWarning)
        yield problem
    if not valid:
        return
    layer = layer_of(config)
    parent = "spec" if config.spec.kernel_arguments else "spec.config"
    yield from size_problems(f"{parent}.kernelArguments", layer.kernel_arguments)
    # Only placeholders and conflicts are judged on the merged form, and few configs have any.
    if not (per_node or may_conflict(layer)):
        return
    try:
        alone = merge([config])
    except Refused as conflict:
        yield from conflict.problems
        return
    match config.metadata.annotations.get(PER_NODE):
        case None:
            if names := used(replace(alone, config=marked(alone.config))):
                message = f"is missing, so ${{{names[0]}}} stays in a file as it is"
                yield AdmissionWarning(_OPT_IN, message, 'write "true" to fill it in, or "false"')
        case "true":
            yield from placeholder_problems(alone.config, alone.kernel_arguments)
        case "false":
            pass
        case _:
            yield Problem(_OPT_IN, "is not a known value", 'write "true" or "false"')


def review_host_config(config: HostConfig) -> Iterator[Problem]:
    """Check a HostConfig's files as if they were a MachineConfig's. References are not followed."""
    files = [ignition_file(file, encode((file.text or "").encode())) for file in config.spec.files]
    for problem in review(MachineConfig(metadata=config.metadata, spec=spec_with(files))):
        path = problem.path.replace(".config.storage", "").removesuffix(".name").removesuffix(".id")
        message = problem.message.replace("MachineConfig", "HostConfig")
        yield dataclasses.replace(problem, path=path, message=message)


def _spec_problems(spec: MachineConfigSpec) -> Iterator[Problem]:
    if spec.config:
        yield from review_ignition(spec.config, "spec.config")
    for index, argument in enumerate(spec.kernel_arguments or ()):
        yield from argument_problems(f"spec.kernelArguments[{index}]", argument)
    for index, name in enumerate(spec.extensions or ()):
        if name not in EXTENSIONS:
            path = f"spec.extensions[{index}]"
            yield Problem(path, "is not a known extension", suggest(name, EXTENSIONS))
    if spec.kernel_type and spec.kernel_type not in get_args(KernelType):
        remedy = suggest(spec.kernel_type, get_args(KernelType))
        yield Problem("spec.kernelType", "is not a known kernel type", remedy)
    if spec.os_image_url:
        yield from references.image_problems("spec.osImageURL", spec.os_image_url)
    if image := spec.base_os_extensions_container_image:
        yield from references.image_problems("spec.baseOSExtensionsContainerImage", image)
