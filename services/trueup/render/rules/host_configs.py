"""Turns each HostConfig into a MachineConfig, so that rendering treats both kinds alike."""

import re
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from trueup.core.domain import digests
from trueup.core.domain.selectors import matches
from trueup.core.domain.view import View
from trueup.core.ignition import contents, fetched
from trueup_schemas import ignition
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfig, MachineConfigSpec
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.host_configs import HostConfig, HostFile, KeyReference
from trueup_schemas.ignition import Config, Contents, File, Owner, Storage
from trueup_schemas.names import TRUEUP_GROUP
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta, Resource

READS = (HostConfig, Secret, ConfigMap)
PRIVATE_MODE = 0o600

_VALUES = f"{TRUEUP_GROUP}/referenced-values"
_NOTHING = contents.encode(b"")


class MissingValue(Problem):
    """A Secret, ConfigMap or key that does not exist yet. These often arrive outside of Git."""


class FromHostConfig(MachineConfig):
    """A HostConfig with its references looked up. It is never stored or shown."""

    packages: tuple[str, ...]
    missing: tuple[MissingValue, ...]


def selected_by(view: View, pool: MachineConfigPool) -> list[HostConfig]:
    selector, configs = pool.spec.machine_config_selector, view.all(HostConfig).values()
    return [config for config in configs if matches(selector, config.metadata.labels)]


def references(config: HostConfig) -> Iterator[tuple[type[Secret | ConfigMap], KeyReference]]:
    for file in config.spec.files:
        if file.secret_key_ref:
            yield Secret, file.secret_key_ref
        if file.config_map_key_ref:
            yield ConfigMap, file.config_map_key_ref


def sources(view: View, config: HostConfig) -> list[Resource]:
    """The HostConfig, and the objects that it refers to."""
    named = dict.fromkeys((kind, reference.object_key) for kind, reference in references(config))
    return [config, *filter(None, (view.get(kind, key) for kind, key in named))]


def as_machine_config(view: View, config: HostConfig) -> FromHostConfig:
    files, values, missing = [], [], []
    for index, file in enumerate(config.spec.files):
        source = _contents(view, file)
        files.append(ignition_file(file, source or _NOTHING))
        if reference := file.secret_key_ref or file.config_map_key_ref:
            values.append(source)
            missing += [] if source else [_missing(view, config, index, reference)]
    # The digest of a pool's inputs covers a config's annotations and generation, and not its spec.
    annotations = config.metadata.annotations | {_VALUES: digests.of_values(values)}
    return FromHostConfig(
        metadata=replace(config.metadata, annotations=annotations),
        spec=spec_with(files),
        packages=config.spec.packages,
        missing=tuple(missing),
    )


def ignition_file(file: HostFile, source: Contents) -> File:
    default = PRIVATE_MODE if file.secret_key_ref or file.config_map_key_ref else None
    mode = default if file.mode is None else file.mode
    user, group = _owner(file.user), _owner(file.group)
    return File(path=file.path, contents=source, mode=mode, user=user, group=group)


def spec_with(files: list[File]) -> MachineConfigSpec:
    config = Config(ignition=ignition.EMPTY.ignition, storage=Storage(files=tuple(files)))
    return MachineConfigSpec(config=msgspec.json.decode(msgspec.json.encode(config)))


def stand_ins(view: View) -> Iterator[Secret]:
    """Empty Secrets in place of missing ones, as offline manifests seldom include their Secrets."""
    lacking: dict[tuple[str, str], dict[str, bytes]] = {}
    for config in view.all(HostConfig).values():
        for key in filter(None, (file.secret_key_ref for file in config.spec.files)):
            if not view.get(Secret, key.object_key):
                lacking.setdefault((key.namespace, key.name), {})[key.key] = b""
    for (namespace, name), data in lacking.items():
        yield Secret(metadata=ObjectMeta(name=name, namespace=namespace), data=data)


def _contents(view: View, file: HostFile) -> Contents | None:
    if reference := file.secret_key_ref:
        key = fetched.present_key(view, reference.object_key, reference.key)
        return key.contents if key else None
    if reference := file.config_map_key_ref:
        found = view.get(ConfigMap, reference.object_key)
        if found and reference.key in found.data:
            return contents.encode(found.data[reference.key].encode())
        data = found.binary_data.get(reference.key) if found else None
        return None if data is None else contents.encode(data)
    if file.url:
        return fetched.Download(file.url, file.sha256.lower()).contents
    return contents.encode((file.text or "").encode())


def _missing(view: View, config: HostConfig, index: int, reference: KeyReference) -> MissingValue:
    kind = Secret if config.spec.files[index].secret_key_ref else ConfigMap
    exists = view.get(kind, reference.object_key)
    lack = f"has no key {reference.key}" if exists else "does not exist"
    message = (
        f"HostConfig {config.key} needs the {kind.__name__} {reference.object_key}, which {lack}"
    )
    remedy = f"{'add the key' if exists else 'create it'}, or correct the reference"
    return MissingValue(f"spec.files[{index}]", message, remedy)


def _owner(given: str | int | None) -> Owner:
    if isinstance(given, str) and re.fullmatch(r"[0-9]{1,10}", given):
        given = int(given)  # Templates put numbers in quotes.
    return Owner(name=given) if isinstance(given, str) else Owner(id=given)
