"""Removing a folder with all that is in it. The call blocks."""

import os
import shutil
import stat
from pathlib import Path


def erase(folder: Path) -> None:
    """Make directories writable first, as only root can empty an image's read-only ones."""
    if not folder.exists():
        return
    folder.chmod(stat.S_IRWXU)
    for parent, names, _ in os.walk(folder):
        for child in (Path(parent, name) for name in names):
            if not child.is_symlink():
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(folder)
