"""The rules for what only Ignition itself acts on. A fault here stops new machines from booting."""

import re
from collections.abc import Iterator

from trueup.domain.fields import suggest
from trueup.domain.ignition.entries import contents_problems, path_problems
from trueup_schemas.base import Problem
from trueup_schemas.ignition import Config, Contents, Filesystem, Luks, Partition, Raid

_MAX_LABEL = {"ext4": 16, "btrfs": 256, "xfs": 12, "vfat": 11, "swap": 15, "none": 256}
"""By filesystem format."""
_STRIPED = ("linear", "raid0", "0", "stripe")
_REDUNDANT = ("raid1", "1", "mirror", "raid4", "4", "raid5", "5", "raid6", "6", "raid10", "10")
_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def first_boot_problems(config: Config, path: str) -> Iterator[Problem]:
    includes, storage = config.ignition.config, config.storage
    for field, used in (("merge", includes.merge), ("replace", includes.replace != Contents())):
        if used:
            yield Problem(
                f"{path}.ignition.config.{field}",
                "names another config, and by design nodes fetch none",
                "make that config a MachineConfig of its own",
            )
    yield from contents_problems(_sources(config, path))
    for index, disk in enumerate(storage.disks):
        where = f"{path}.storage.disks[{index}]"
        yield from path_problems(f"{where}.device", disk.device)
        for position, partition in enumerate(disk.partitions):
            yield from _partition_problems(partition, f"{where}.partitions[{position}]")
    for index, raid in enumerate(storage.raid):
        yield from _raid_problems(raid, f"{path}.storage.raid[{index}]")
    for index, filesystem in enumerate(storage.filesystems):
        yield from _filesystem_problems(filesystem, f"{path}.storage.filesystems[{index}]")
    for index, luks in enumerate(storage.luks):
        yield from _luks_problems(luks, f"{path}.storage.luks[{index}]")


def _sources(config: Config, path: str) -> Iterator[tuple[str, Contents]]:
    for index, each in enumerate(config.ignition.security.tls.certificate_authorities):
        yield f"{path}.ignition.security.tls.certificateAuthorities[{index}]", each
    for index, luks in enumerate(config.storage.luks):
        yield f"{path}.storage.luks[{index}].keyFile", luks.key_file


def _partition_problems(partition: Partition, path: str) -> Iterator[Problem]:
    if not partition.number and partition.label is None:
        yield Problem(path, "has neither a number nor a label", "give one")
    if partition.label and (len(partition.label) > 36 or ":" in partition.label):
        yield Problem(f"{path}.label", "is not valid", "use at most 36 characters, and no colon")
    for field, guid in (("guid", partition.guid), ("typeGuid", partition.type_guid)):
        if guid and not _GUID.fullmatch(guid):
            yield Problem(f"{path}.{field}", "is not a GUID", "write it as `uuidgen` prints one")
    described = partition.label, partition.size_mib, partition.start_mib, partition.guid or None
    if partition.should_exist is False and any(each is not None for each in described):
        yield Problem(path, "describes a partition that should not exist", "give only its number")


def _raid_problems(raid: Raid, path: str) -> Iterator[Problem]:
    if raid.level not in _STRIPED + _REDUNDANT:
        remedy = suggest(raid.level or "", _STRIPED + _REDUNDANT)
        yield Problem(f"{path}.level", "is not a RAID level", remedy)
    if raid.spares and raid.level in _STRIPED:
        yield Problem(f"{path}.spares", "need a level with redundancy", "remove them")
    if not raid.devices:
        yield Problem(f"{path}.devices", "is missing", "list the devices")
    for index, device in enumerate(raid.devices):
        yield from path_problems(f"{path}.devices[{index}]", device)


def _filesystem_problems(filesystem: Filesystem, path: str) -> Iterator[Problem]:
    yield from path_problems(f"{path}.device", filesystem.device)
    if filesystem.path:
        yield from path_problems(f"{path}.path", filesystem.path)
    if not filesystem.format:
        needing = filesystem.path, filesystem.label, filesystem.uuid, filesystem.wipe_filesystem
        if any(needing) or filesystem.options or filesystem.mount_options:
            yield Problem(f"{path}.format", "is missing", suggest("", _MAX_LABEL))
    elif filesystem.format not in _MAX_LABEL:
        remedy = suggest(filesystem.format, _MAX_LABEL)
        yield Problem(f"{path}.format", "is not a known format", remedy)
    elif len((filesystem.label or "").encode()) > (limit := _MAX_LABEL[filesystem.format]):
        message = f"is too long for {filesystem.format}"
        yield Problem(f"{path}.label", message, f"use at most {limit} characters")


def _luks_problems(luks: Luks, path: str) -> Iterator[Problem]:
    if not luks.name or "/" in luks.name:
        yield Problem(f"{path}.name", "is not a device name", "give a name with no '/'")
    yield from path_problems(f"{path}.device", luks.device or "")
    clevis = luks.clevis
    if clevis.custom.pin and (clevis.tang or clevis.tpm2 or clevis.threshold):
        yield Problem(f"{path}.clevis.custom", "excludes the other pins", "keep one of the two")
    for index, tang in enumerate(clevis.tang):
        where = f"{path}.clevis.tang[{index}]"
        if not tang.url.startswith(("http://", "https://")):
            yield Problem(f"{where}.url", "is not an HTTP URL", "start it with http:// or https://")
        if not tang.thumbprint:
            yield Problem(f"{where}.thumbprint", "is missing", "get it with `tang-show-keys`")
