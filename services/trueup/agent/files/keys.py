"""Where sshd looks for a user's keys, and trueup's lines in a file that others write to as well.

Each such line carries a mark, so the file itself says whose it is, whoever else has edited it.
"""

import re
from collections.abc import Iterable

from trueup.agent.control import Unsupported
from trueup.agent.files.layout import Layout

SHARED_FILE = ".ssh/authorized_keys"
FRAGMENT = ".ssh/authorized_keys.d/ignition"

_MARK = b" # managed by trueup"
"""sshd takes all that follows a key as a comment."""
_OURS = re.compile(rb"^.*" + _MARK + rb"$\n?", re.MULTILINE)
_SSHD = "/etc/ssh/sshd_config"


def file_for_sshd(layout: Layout) -> str:
    """The file to put keys in, under a user's home."""
    more = {f"{_SSHD}.d/{name}" for name in layout.names(f"{_SSHD}.d") if name.endswith(".conf")}
    texts = [layout.text(each) for each in (_SSHD, *more)]
    settings = " ".join(re.findall(r"(?im)^\s*AuthorizedKeys.*", "\n".join(texts)))
    if "authorized_keys.d" in settings or "ssh-key-dir" in settings:
        return FRAGMENT
    for_all = (re.split(r"(?im)^\s*Match\b", text)[0] for text in texts)
    moved = any(re.search(r"(?im)^\s*AuthorizedKeysFile\b", text) for text in for_all)
    if moved and SHARED_FILE not in settings:
        raise Unsupported(
            f"sshd on this host does not read ~/{SHARED_FILE}; "
            "add that to AuthorizedKeysFile, or give the keys as a file"
        )
    return SHARED_FILE


def lines(keys: Iterable[str], *, marked: bool) -> bytes:
    end = _MARK + b"\n" if marked else b"\n"
    return b"".join(line + end for key in keys for line in key.strip().encode().splitlines())


def ours(data: bytes) -> bytes:
    return b"".join(_OURS.findall(data))


def others(data: bytes) -> bytes:
    return _OURS.sub(b"", data)
