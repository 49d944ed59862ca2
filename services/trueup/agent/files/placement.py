"""Works out the layout of a config: the paths that it claims on one host."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from trueup.agent.control import Unsupported
from trueup.agent.files import units
from trueup.agent.files.accounts import TABLES, Accounts, NameService
from trueup.agent.files.downloads import Downloads
from trueup.agent.files.entries import ABSENT, Absent, Directory, File, HardLink, Symlink
from trueup.agent.files.image_copies import WithoutCopies
from trueup.agent.files.layout import Cause, Layout, Pristine
from trueup.core.ignition.changes import linked
from trueup.core.ignition.contents import Undecodable, chunks, file_chunks
from trueup.core.ignition.fetched import Download, origin
from trueup_schemas import ignition
from trueup_schemas.ignition import DEFAULT_DIRECTORY_MODE, DEFAULT_FILE_MODE

KERNEL_ARGUMENTS = Cause(kind="os", name="kernel arguments")
_NEW_FILE = File(digest="", mode=DEFAULT_FILE_MODE, uid=0, gid=0)
NEW_DIRECTORY = Directory(mode=DEFAULT_DIRECTORY_MODE, uid=0, gid=0)


@dataclass(frozen=True)
class Setting:
    """What a layout depends on besides the config and the host's files."""

    name_service: NameService = lambda _table, _name: None
    has_units: bool = False
    """Whether the host has the units of a real OS, so that a missing one is a mistake."""
    boot_files: Mapping[str, bytes] = field(default_factory=dict)
    state_directory: str = ""
    """Where the agent's own files are, if a config could reach them."""
    downloads: Downloads | None = None
    kept_image: bool = False
    """Whether the running image was built from an earlier config."""
    tables: Mapping[str, bytes] = field(default_factory=dict)
    """While a node stages, /etc/passwd and its relatives as they are going to be."""
    renumbered: Collection[str] = ()
    """The users whose IDs are going to change, and with them the owner of their homes."""
    any_owner: bool = False
    """Whether an owner that the host lacks may come with a package."""


def lay_out(config: ignition.Config, pristine: Pristine, setting: Setting) -> Layout:
    without_copies = WithoutCopies(pristine) if setting.kept_image else None
    layout = Layout(without_copies or pristine, setting.state_directory)
    accounts = Accounts(
        layout, setting.name_service, setting.tables, setting.renumbered, setting.any_owner
    )
    _place_storage(accounts, config.storage, setting)
    for path, data in setting.boot_files.items():
        with layout.part(KERNEL_ARGUMENTS.name):
            layout.claim(layout.resolve(path), layout.file(data), KERNEL_ARGUMENTS)
    for unit in config.systemd.units:
        with layout.part(f"unit {unit.name}"):
            units.place(layout, unit)
    # Disabling comes last, so that it outranks another unit's `Also=`, but not its own `enabled`.
    enabled = set[str]()
    for unit in sorted(config.systemd.units, key=lambda unit: not unit.enabled):
        with layout.part(f"unit {unit.name}"):
            if unit.enabled:
                enabled |= units.enable(layout, unit, must_exist=setting.has_units)
            elif unit.enabled is False:
                units.disable(layout, unit, keep=enabled)
    for user in config.passwd.users:
        with layout.part(f"user {user.name}"):
            accounts.place(user)
    layout.finish()
    if without_copies:
        without_copies.take_back(layout)
    return layout


def _place_storage(accounts: Accounts, storage: ignition.Storage, setting: Setting) -> None:
    layout = accounts.layout
    # The account tables go first, as they may name the owners of the rest.
    for file in sorted(storage.files, key=lambda file: file.path not in TABLES):
        with layout.part(f"file {file.path}"):
            _place_file(accounts, file, setting.downloads)
    for directory in storage.directories:
        with layout.part(f"directory {directory.path}"):
            _place_directory(accounts, directory)
    for link in sorted(storage.links, key=lambda link: bool(link.hard)):
        with layout.part(f"link {link.path}"):
            _place_link(accounts, link)


def _place_file(accounts: Accounts, file: ignition.File, downloads: Downloads | None) -> None:
    layout = accounts.layout
    path = layout.resolve(file.path)
    own = layout.original(path) if file.contents.source is None else ABSENT
    if not isinstance(own, File | Absent):
        raise Unsupported("is not a regular file on this host, so give it contents")

    download = origin(file)

    def contents() -> Iterator[bytes]:
        if isinstance(own, File):
            yield from layout.pristine.chunks(path)
        if isinstance(download, Download) and downloads:
            yield from downloads.chunks(download)
            yield from chain.from_iterable(map(chunks, file.append))
        else:
            yield from file_chunks(file)

    try:
        # A download may be huge, and its hash is known.
        known = download.sha256 if isinstance(download, Download) and not file.append else ""
        digest = layout.add_contents(contents, known)
    except Undecodable as error:
        raise Unsupported(str(error)) from None
    like = own if isinstance(own, File) else _NEW_FILE
    entry = File(
        digest=digest,
        mode=like.mode if file.mode is None else file.mode,
        uid=accounts.uid(file.user, like.uid),
        gid=accounts.gid(file.group, like.gid),
    )
    layout.claim(path, entry, Cause(kind="files", name=file.path))


def _place_directory(accounts: Accounts, directory: ignition.Directory) -> None:
    layout = accounts.layout
    # A link to a directory, as /home is on some systems, stands for that directory.
    path = layout.resolve(directory.path, follow=True)
    like = layout.original(path)
    if not isinstance(like, Directory):
        path, like = layout.resolve(directory.path), NEW_DIRECTORY
    entry = Directory(
        mode=like.mode if directory.mode is None else directory.mode,
        uid=accounts.uid(directory.user, like.uid),
        gid=accounts.gid(directory.group, like.gid),
    )
    layout.claim(path, entry, Cause(kind="files", name=directory.path))


def _place_link(accounts: Accounts, link: ignition.Link) -> None:
    layout = accounts.layout
    entry = (
        HardLink(target=layout.resolve(linked(link), follow=True))
        if link.hard
        else Symlink(target=link.target, uid=accounts.uid(link.user), gid=accounts.gid(link.group))
    )
    layout.claim(layout.resolve(link.path), entry, Cause(kind="files", name=link.path))
