"""Ignition 3.5 and 3.6, which have the same fields, and the rendered spec that holds them.

None means unset: in a merge, an unset field inherits the value of the earlier config.
"""

from typing import Literal

from msgspec import field

from trueup_schemas.base import Struct

VERSION = "3.5.0"
"""The version of rendered configs. It is part of their digests, so a change updates every node."""
SECRET_SCHEME = "secret://"
DEFAULT_FILE_MODE = 0o644
DEFAULT_DIRECTORY_MODE = 0o755


class Verification(Struct):
    hash: str | None = None


class HttpHeader(Struct):
    name: str
    value: str | None = None


class Contents(Struct):
    """Bytes, given as a URL. The hash is of the bytes after decompression."""

    source: str | None = None
    compression: str | None = None
    verification: Verification = Verification()
    http_headers: tuple[HttpHeader, ...] = ()

    @property
    def is_fetched(self) -> bool:
        return is_fetched(self.source)


def is_fetched(source: str | None) -> bool:
    """Whether a node must fetch these bytes. Only a HostConfig gives such a source."""
    return source is not None and source.startswith((SECRET_SCHEME, "http://", "https://"))


class Owner(Struct):
    """A user or a group, by number or by name. With neither it is root."""

    id: int | None = None
    name: str | None = None


class Entry(Struct):
    """The fields that files, directories and links share. A path can be only one of the three."""

    path: str
    overwrite: bool | None = None
    user: Owner = Owner()
    group: Owner = Owner()


class File(Entry):
    """A file. Without a source it keeps the bytes that the host has, and `append` adds to them."""

    mode: int | None = None
    contents: Contents = Contents()
    append: tuple[Contents, ...] = ()


class Directory(Entry):
    mode: int | None = None


class Link(Entry):
    target: str = ""
    hard: bool | None = None


class Partition(Struct):
    number: int = 0
    label: str | None = None
    size_mib: int | None = field(default=None, name="sizeMiB")
    start_mib: int | None = field(default=None, name="startMiB")
    type_guid: str | None = None
    guid: str | None = None
    wipe_partition_entry: bool | None = None
    should_exist: bool | None = None
    resize: bool | None = None


class Disk(Struct):
    device: str
    wipe_table: bool | None = None
    partitions: tuple[Partition, ...] = ()


class Raid(Struct):
    name: str
    level: str | None = None
    devices: tuple[str, ...] = ()
    spares: int | None = None
    options: tuple[str, ...] = ()


class Filesystem(Struct):
    device: str
    format: str | None = None
    path: str | None = None
    label: str | None = None
    uuid: str | None = None
    wipe_filesystem: bool | None = None
    options: tuple[str, ...] = ()
    mount_options: tuple[str, ...] = ()


class Tang(Struct):
    url: str
    thumbprint: str | None = None
    advertisement: str | None = None


class ClevisCustom(Struct):
    pin: str | None = None
    config: str | None = None
    needs_network: bool | None = None


class Clevis(Struct):
    tang: tuple[Tang, ...] = ()
    tpm2: bool | None = None
    threshold: int | None = None
    custom: ClevisCustom = ClevisCustom()


class Cex(Struct):
    enabled: bool | None = None


class Luks(Struct):
    name: str
    device: str | None = None
    key_file: Contents = Contents()
    label: str | None = None
    uuid: str | None = None
    wipe_volume: bool | None = None
    discard: bool | None = None
    options: tuple[str, ...] = ()
    open_options: tuple[str, ...] = ()
    clevis: Clevis = Clevis()
    cex: Cex = Cex()


class Storage(Struct):
    files: tuple[File, ...] = ()
    directories: tuple[Directory, ...] = ()
    links: tuple[Link, ...] = ()
    disks: tuple[Disk, ...] = ()
    raid: tuple[Raid, ...] = ()
    filesystems: tuple[Filesystem, ...] = ()
    luks: tuple[Luks, ...] = ()


class Dropin(Struct):
    name: str
    contents: str | None = None


class Unit(Struct):
    """A systemd unit. Without contents it is one that the host already has."""

    name: str
    enabled: bool | None = None
    mask: bool | None = None
    contents: str | None = None
    dropins: tuple[Dropin, ...] = ()


class Systemd(Struct):
    units: tuple[Unit, ...] = ()


class User(Struct):
    """A user. A running node that lacks the account creates it."""

    name: str
    password_hash: str | None = None
    ssh_authorized_keys: tuple[str, ...] = ()
    uid: int | None = None
    gecos: str | None = None
    home_dir: str | None = None
    no_create_home: bool | None = None
    primary_group: str | None = None
    groups: tuple[str, ...] = ()
    no_user_group: bool | None = None
    no_log_init: bool | None = None
    shell: str | None = None
    system: bool | None = None
    should_exist: bool | None = None

    @property
    def has_account_fields(self) -> bool:
        """Whether it gives more than a name, keys and a password."""
        keys, password = self.ssh_authorized_keys, self.password_hash
        return self != User(name=self.name, ssh_authorized_keys=keys, password_hash=password)


class Group(Struct):
    name: str
    gid: int | None = None
    password_hash: str | None = None
    system: bool | None = None
    should_exist: bool | None = None


class Passwd(Struct):
    users: tuple[User, ...] = ()
    groups: tuple[Group, ...] = ()


class KernelArguments(Struct):
    """Ignition's kernel arguments, for first boot only. Running nodes follow the spec's own."""

    should_exist: tuple[str, ...] = ()
    should_not_exist: tuple[str, ...] = ()


class Includes(Struct):
    merge: tuple[Contents, ...] = ()
    replace: Contents = Contents()


class Timeouts(Struct):
    http_response_headers: int | None = None
    http_total: int | None = None


class Tls(Struct):
    certificate_authorities: tuple[Contents, ...] = ()


class Security(Struct):
    tls: Tls = Tls()


class Proxy(Struct):
    http_proxy: str | None = None
    https_proxy: str | None = None
    no_proxy: tuple[str, ...] = ()


class Ignition(Struct):
    version: str
    config: Includes = Includes()
    timeouts: Timeouts = Timeouts()
    security: Security = Security()
    proxy: Proxy = Proxy()


class Config(Struct):
    """An Ignition config. `EMPTY` is the config that changes nothing."""

    ignition: Ignition
    storage: Storage = Storage()
    systemd: Systemd = Systemd()
    passwd: Passwd = Passwd()
    kernel_arguments: KernelArguments = KernelArguments()


EMPTY = Config(ignition=Ignition(version=VERSION))

KernelType = Literal["default", "realtime", "64k-pages"]


class RenderedSpec(Struct):
    """The spec of a rendered MachineConfig. Its JSON is the blob that nodes fetch."""

    config: Config
    kernel_arguments: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    kernel_type: KernelType = "default"
    fips: bool = False
    os_image_url: str = field(default="", name="osImageURL")
    base_os_extensions_container_image: str = field(
        default="", name="baseOSExtensionsContainerImage"
    )
    packages: tuple[str, ...] = ()
    """Each is NAME or NAME=VERSION. They are in order of name."""
