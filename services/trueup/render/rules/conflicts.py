"""Finds what is valid in each config alone but not in their merge, and names the configs."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from trueup.core.domain.paths import UNITS
from trueup.core.domain.refusal import AdmissionWarning
from trueup.core.ignition import kernel_arguments
from trueup.core.ignition.changes import linked
from trueup.core.ignition.validation.first_boot import device_problems
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfigSpec
from trueup_schemas.ignition import Config, RenderedSpec, Storage

MAX_CONFLICTS = 10


@dataclass(frozen=True)
class Layer:
    """One MachineConfig, ready to merge."""

    name: str
    spec: MachineConfigSpec
    ignition: Config
    generated: bool

    @property
    def kernel_arguments(self) -> tuple[str, ...]:
        """The config's first-boot arguments and its spec's, which share one command line."""
        return (*self.ignition.kernel_arguments.should_exist, *(self.spec.kernel_arguments or ()))


@dataclass(frozen=True)
class _Item:
    """Something that a config asks for, such as the file /etc/motd or the extension usbguard."""

    noun: str
    subject: str

    def __str__(self) -> str:
        return f"the {self.noun} {self.subject}"


def conflicts(merged: RenderedSpec, layers: Sequence[Layer]) -> list[Problem]:
    combined = islice(_combined_problems(merged, layers), MAX_CONFLICTS)
    return _clash_problems(merged, layers) or list(combined)


def _combined_problems(merged: RenderedSpec, layers: Sequence[Layer]) -> Iterator[Problem]:
    """Check what several configs add up to. Admission has already checked each config alone."""
    arguments = (*merged.config.kernel_arguments.should_exist, *merged.kernel_arguments)
    yield from _naming(
        [layer.name for layer in layers if layer.kernel_arguments],
        kernel_arguments.size_problems("spec.kernelArguments", arguments),
    )
    yield from _naming(
        [layer.name for layer in layers if _has_devices(layer.ignition.storage)],
        device_problems(merged.config.storage, "spec.config"),
    )


def _has_devices(storage: Storage) -> bool:
    return bool(storage.disks or storage.raid or storage.filesystems or storage.luks)


def _naming(names: Sequence[str], problems: Iterator[Problem]) -> Iterator[Problem]:
    for problem in problems if len(names) > 1 else ():
        if not isinstance(problem, AdmissionWarning):
            message = f"{problem.message}, once MachineConfigs {', '.join(names)} are merged"
            yield Problem(problem.path, message, problem.remedy)


def _clash_problems(merged: RenderedSpec, layers: Sequence[Layer]) -> list[Problem]:
    found = _clashes(merged.config, merged.extensions, merged.kernel_type)
    clashes = list(islice(found, MAX_CONFLICTS))
    if not clashes:
        return []
    origins = {item: (layer.name, path) for layer in layers for item, path in _items(layer)}
    problems = []
    for item, relation, other in clashes:
        (name, path), (other_name, _) = origins[item], origins[other]
        if name == other_name:
            message = f"{item} {relation} {other}, both in {_config(name)}"
        else:
            message = f"{item} in {_config(name)} {relation} {other} in {_config(other_name)}"
        problems.append(Problem(path, message, "change or remove one of the two"))
    return problems


def _config(name: str) -> str:
    return name.replace("/", " ") if "/" in name else f"MachineConfig {name}"


def may_conflict(layer: Layer) -> bool:
    """Whether a config may conflict with itself. If not, merging it alone finds no conflict."""
    spec = layer.spec
    return any(_clashes(layer.ignition, spec.extensions or (), spec.kernel_type or "default"))


def _clashes(
    config: Config, extensions: Sequence[str], kernel_type: str
) -> Iterator[tuple[_Item, str, _Item]]:
    if "kernel-devel" in extensions and kernel_type != "default":
        kernel = _Item("kernel type", kernel_type)
        yield _Item("extension", "kernel-devel"), "does not work with", kernel
    nouns: dict[str, str] = {}
    for noun, path, _ in written_paths(config):
        if path in nouns:
            yield _Item(nouns[path], path), "is at the same path as", _Item(noun, path)
        nouns[path] = noun
    for path, noun in nouns.items():
        parent = path
        while parent := parent.rpartition("/")[0]:
            if nouns.get(parent, "directory") != "directory":
                yield _Item(noun, path), "is beneath", _Item(nouns[parent], parent)
                break
    for link in (link for link in config.storage.links if link.hard):
        # Ignition's validator reads a relative target from the link itself, not from its folder.
        for target in {linked(link), posixpath.normpath(posixpath.join(link.path, link.target))}:
            if nouns.get(target) == "directory":
                yield _Item("link", link.path), "is a hard link to", _Item("directory", target)


def written_paths(config: Config) -> Iterator[tuple[str, str, str]]:
    """Each path that a config writes: what goes there, the path, and the field that says so."""
    storage = config.storage
    for noun, section, entries in (
        ("file", "files", storage.files),
        ("directory", "directories", storage.directories),
        ("link", "links", storage.links),
    ):
        for index, entry in enumerate(entries):
            yield noun, entry.path, f"storage.{section}[{index}].path"
    for index, unit in enumerate(config.systemd.units):
        if unit.contents or unit.mask:
            yield "unit", f"{UNITS}/{unit.name}", f"systemd.units[{index}].name"
        for position, dropin in enumerate(unit.dropins):
            if dropin.contents:
                field = f"systemd.units[{index}].dropins[{position}].name"
                yield "drop-in", f"{UNITS}/{unit.name}.d/{dropin.name}", field


def _items(layer: Layer) -> Iterator[tuple[_Item, str]]:
    for noun, path, field in written_paths(layer.ignition):
        yield _Item(noun, path), f"spec.config.{field}"
    for index, name in enumerate(layer.spec.extensions or ()):
        yield _Item("extension", name), f"spec.extensions[{index}]"
    yield _Item("kernel type", layer.spec.kernel_type or "default"), "spec.kernelType"
