"""The arguments that kernel-install gives to a kernel that the host installs later.

kernel-install reads the first of two files that exists, or else copies the running kernel's command
line. Every call blocks.
"""

from trueup.agent.boot.loader import Arguments
from trueup.agent.files.tree import Tree
from trueup.core.ignition.changes import kernel_arguments

_FILES = ("/etc/kernel/cmdline", "/usr/lib/kernel/cmdline")


def read(tree: Tree) -> Arguments:
    lines = next(filter(None, map(tree.get, _FILES)), b"").decode().splitlines()
    return kernel_arguments(line for line in lines if not line.lstrip().startswith("#"))


def write(tree: Tree, arguments: Arguments) -> None:
    tree.put(_FILES[0], f"{' '.join(arguments)}\n".encode())


def set_default(tree: Tree, arguments: Arguments) -> None:
    """Create the file, or a kernel installed during a trial would keep the trial's arguments."""
    if not read(tree):
        write(tree, arguments)
