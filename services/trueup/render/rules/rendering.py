"""Renders a pool's configs into its target, and finds changes that only a first boot can make."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

import msgspec

from trueup.core.domain import digests
from trueup.core.domain.refusal import Refused
from trueup.core.ignition import contents, variables
from trueup.core.versions import capabilities
from trueup.render.rules import streams
from trueup.render.rules.host_configs import FromHostConfig
from trueup.render.rules.merge import layer_of, layers, merge, name_of, ordered
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfig, Rendering
from trueup_schemas.ignition import Config, KernelArguments, RenderedSpec
from trueup_schemas.settings import Overrides
from trueup_schemas.targets import Target

MAX_BYTES = 64 * 2**20
"""The largest rendered spec, as JSON and with its files expanded. Each node fetches it whole."""

USERS, GROUPS = "spec.config.passwd.users", "spec.config.passwd.groups"
"""These were once for first boot only, so a stored result may have their digests."""

_NO_ARGUMENTS = KernelArguments()
_OVERRIDES = {
    "spec.config.storage.disks": "Disks",
    "spec.config.storage.filesystems": "FileSystems",
    "spec.config.storage.raid": "Raid",
}
_REMEDIES = {
    "spec.config.kernelArguments": "use spec.kernelArguments, which running nodes apply",
} | {
    field: f"add {name} to irreconcilableValidationOverrides.storage in the MachineConfiguration "
    "to change it for new machines only"
    for field, name in _OVERRIDES.items()
}


@dataclass(frozen=True)
class Rendered:
    rendering: Rendering
    spec: RenderedSpec
    data: bytes
    """The spec as JSON. It is stored as the blob that the target names."""


def render(pool_name: str, configs: Iterable[MachineConfig]) -> Rendered:
    """Merge the configs that a pool selects. Raises `Refused`."""
    sources = ordered(configs)
    if missing := [it for c in sources if isinstance(c, FromHostConfig) for it in c.missing]:
        raise Refused(missing)
    spec = merge(sources)
    data = msgspec.json.encode(spec)
    if len(data) > MAX_BYTES or _expands_too_far(spec.config):
        message = f"the configs of pool {pool_name} come to over {MAX_BYTES >> 20} MiB"
        message += "" if len(data) > MAX_BYTES else " once their files are decompressed"
        raise Refused([Problem("spec.config", message, "ship large files in the OS image")])
    digest = digests.of_bytes(data)
    stream = streams.in_force(sources)
    rendering = Rendering(
        target=Target(
            config=f"rendered-{pool_name}-{digest[:32]}",
            blob=digest,
            image=spec.os_image_url,
            needs=capabilities.needed_for(spec),
        ),
        sources=tuple(name_of(it) for it in sources if not isinstance(it, streams.StreamConfig)),
        fixed=fixed(spec),
        variables=variables.used(spec),
        stream=stream.stream if stream else "",
    )
    return Rendered(rendering, spec, data)


def _expands_too_far(config: Config) -> bool:
    sources = [
        *(source for file in config.storage.files for source in (file.contents, *file.append)),
        *(luks.key_file for luks in config.storage.luks),
        *config.ignition.security.tls.certificate_authorities,
    ]
    # Without compression, contents are smaller than their JSON, so most pools need no decoding.
    if not any(source.compression for source in sources):
        return False
    sizes = (len(contents.decode(source)) for source in sources if not source.is_fetched)
    return any(total > MAX_BYTES for total in accumulate(sizes))


def fixed(spec: RenderedSpec) -> dict[str, str]:
    """A digest of each field that only a first boot can set, by the path of the field."""
    return digests_of(_first_boot(spec.config, spec.fips))


def digests_of(parts: Mapping[str, object]) -> dict[str, str]:
    encoded = ((field, msgspec.json.encode(value)) for field, value in parts.items() if value)
    return {field: digests.of_bytes(data)[:32] for field, data in encoded}


def sets_fixed(config: MachineConfig) -> bool:
    """Whether a valid config sets any field that only a first boot can set."""
    try:
        asked = _first_boot(layer_of(config).ignition, config.spec.fips)
        return bool(asked and fixed(merge([config])))
    except Refused:
        return False


def irreconcilable(
    before: Mapping[str, str],
    after: Mapping[str, str],
    overrides: Overrides | None,
    configs: Iterable[MachineConfig],
) -> tuple[Problem, ...]:
    """Compare two results of `fixed`, and report each change. `configs` produced `after`."""
    allowed = overrides.storage if overrides else ()
    changed = [
        field
        for field in sorted({*before, *after})
        if before.get(field) != after.get(field) and _OVERRIDES.get(field) not in allowed
        if field not in (USERS, GROUPS)
    ]
    if not changed:
        return ()
    asked = {layer.name: _first_boot(layer.ignition, layer.spec.fips) for layer in layers(configs)}
    problems = []
    for field in changed:
        if names := [name for name in asked if field in asked[name]]:
            cause = f"set by MachineConfig {', '.join(names)}"
            remedy = _REMEDIES.get(field, "undo the change, or make it in a new pool")
        else:
            cause, remedy = "no config sets it any more", "put back the config that set it"
        problems.append(Problem(field, f"cannot change on running nodes ({cause})", remedy))
    return tuple(problems)


def _first_boot(config: Config, fips: bool | None) -> dict[str, object]:
    arguments = config.kernel_arguments
    parts = {
        "spec.fips": fips,
        "spec.config.storage.disks": config.storage.disks,
        "spec.config.storage.filesystems": config.storage.filesystems,
        "spec.config.storage.raid": config.storage.raid,
        "spec.config.storage.luks": config.storage.luks,
        "spec.config.kernelArguments": arguments != _NO_ARGUMENTS and arguments,
    }
    return {field: value for field, value in parts.items() if value}
