"""Writes the folders that a build mounts, and tells whether its steps have changed them."""

from dataclasses import dataclass
from pathlib import Path

from trueup.builder.rules.mounts import Mounts


@dataclass(frozen=True)
class Volumes:
    home: Path
    mounts: Mounts

    @property
    def options(self) -> list[str]:
        """buildah's options for the mounts. As in MCO, they are writable, and are in no layer."""
        return [f"--volume={self.home}{target}:{target}:rw" for target in self.mounts]

    def write(self) -> None:
        for target, files in self.mounts.items():
            folder = Path(f"{self.home}{target}")
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)
            for name, data in files.items():
                (folder / name).write_bytes(data)
                (folder / name).chmod(0o644)

    def state(self) -> dict[Path, int]:
        """A value that changes when a step adds, edits or removes a file."""
        folders = (Path(f"{self.home}{target}") for target in self.mounts)
        return {path: path.lstat().st_ctime_ns for it in folders for path in it.iterdir()}
