"""The parts of a config that go into an OS image.

The builder puts these into the image, and the agent counts on them when it checks a new target.
"""

import stat
from typing import NamedTuple, TypeVar

from trueup.core.domain.paths import UNITS
from trueup.core.ignition import contents, variables
from trueup_schemas.ignition import DEFAULT_FILE_MODE, Entry, RenderedSpec, Storage

OS_TREES = ("/usr/", "/opt/", "/bin/", "/sbin/", "/lib/", "/lib64/")
"""An image must bring what a config has under these, as a node may be unable to write there."""

COPIES_FILE = "/usr/share/trueup/copies.json"
"""In an image, this maps the path of each copy under /etc to its unit's name, or to ""."""
BASE_FOLDER = "/usr/share/trueup/base"
"""In an image that has such copies, this holds the base image's own `etc`."""
COPY_BIT = stat.S_ISVTX
"""A host that changes image drops each file in /etc that equals the old image's. Copies get the
sticky bit, which means nothing on a file, so that the agent's files never equal them."""

_E = TypeVar("_E", bound=Entry)


class Copy(NamedTuple):
    mode: int
    data: bytes
    unit: str = ""


def image_entries(spec: RenderedSpec) -> Storage:
    """Leave out what an image cannot hold: per-node values, hard links and edits of its files."""
    storage = variables.without_templates(spec).config.storage
    return Storage(
        files=tuple(f for f in _in_os_trees(storage.files) if f.contents.source is not None),
        directories=_in_os_trees(storage.directories),
        links=tuple(link for link in _in_os_trees(storage.links) if not link.hard),
    )


def etc_copies(spec: RenderedSpec) -> dict[str, Copy]:
    """The config's files in /etc, such as package repositories, for a build's steps to use."""
    config, copies = variables.without_templates(spec).config, {}
    for file in config.storage.files:
        if file.path.startswith("/etc/") and file.contents.source is not None:
            mode = DEFAULT_FILE_MODE if file.mode is None else file.mode & 0o777
            copies[file.path] = Copy(mode | COPY_BIT, contents.file_bytes(file))
    for unit in config.systemd.units:
        texts = {f"{unit.name}.d/{dropin.name}": dropin.contents for dropin in unit.dropins}
        for name, text in ({unit.name: None if unit.mask else unit.contents} | texts).items():
            if text:
                mode = DEFAULT_FILE_MODE | COPY_BIT
                copies[f"{UNITS}/{name}"] = Copy(mode, text.encode(), unit.name)
    return copies


def _in_os_trees(entries: tuple[_E, ...]) -> tuple[_E, ...]:
    return tuple(entry for entry in entries if entry.path.startswith(OS_TREES))
