"""What a generated file starts from: the same file, as the pool's own configs give it."""

import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from trueup.domain import contents, documents
from trueup.domain.ignition.versions import lift
from trueup.domain.merge import ordered
from trueup_schemas.base import Json
from trueup_schemas.configs import MachineConfig
from trueup_schemas.names import PER_NODE


@dataclass
class Templates:
    configs: Iterable[MachineConfig]
    per_node: bool = False
    """Whether a template that was read takes per-node values."""

    def toml(self, path: str) -> Json | None:
        return self._read(path, tomllib.loads)

    def yaml(self, path: str) -> Json | None:
        return self._read(path, lambda text: documents.read(text)[0].tree.data())

    def _read(self, path: str, parse: Callable[[str], object]) -> Json | None:
        """None if no config gives the file, or if what it gives is not of this format."""
        for config in reversed(ordered(each for each in self.configs if _mentions(each, path))):
            for file in lift(config.spec.config or {}).storage.files:
                if file.path != path or file.contents.source is None:
                    continue
                self.per_node |= config.metadata.annotations.get(PER_NODE) == "true"
                try:
                    found = parse(contents.decode(file.contents).decode())
                except (ValueError, IndexError, RecursionError, documents.Malformed):
                    return None
                return found if isinstance(found, dict) else None
        return None


def _mentions(config: MachineConfig, path: str) -> bool:
    files = (config.spec.config or {}).get("storage", {}).get("files", ())
    return any(each["path"] == path for each in files)
