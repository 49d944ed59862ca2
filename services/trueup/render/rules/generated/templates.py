"""Finds the base of a generated file, which is the same file in the pool's own configs."""

import contextlib
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from trueup.core.documents import formats
from trueup.core.documents.trees import Malformed
from trueup.core.ignition import contents
from trueup.core.ignition.versions import lift
from trueup.render.rules.merge import ordered
from trueup_schemas.base import Json
from trueup_schemas.configs import MachineConfig
from trueup_schemas.ignition import File
from trueup_schemas.names import PER_NODE


@dataclass
class Templates:
    configs: Iterable[MachineConfig]
    per_node: bool = False
    """Whether a template that was read takes per-node values."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The files that could not be parsed, each with the format that it should have had."""

    def toml(self, path: str) -> Json | None:
        return self._read(path, "TOML", tomllib.loads)

    def yaml(self, path: str, kind: str) -> Json | None:
        def parse(text: str) -> object:
            found = formats.read(text)[0].tree.data()
            return isinstance(found, dict) and found.get("kind") == kind and found

        return self._read(path, f"a {kind}", parse)

    def winner(self, path: str) -> tuple[MachineConfig, File] | None:
        for config in reversed(
            ordered(config for config in self.configs if _mentions(config, path))
        ):
            for file in lift(config.spec.config or {}).storage.files:
                if file.path == path and file.contents.source is not None:
                    return config, file
        return None

    def _read(self, path: str, form: str, parse: Callable[[str], object]) -> Json | None:
        """Parse a base file. The result is None if no config has it, or it is not in this form."""
        if not (winner := self.winner(path)):
            return None
        config, file = winner
        self.per_node |= config.metadata.annotations.get(PER_NODE) == "true"
        with contextlib.suppress(
            ValueError, IndexError, RecursionError, Malformed, contents.Undecodable
        ):
            if isinstance(found := parse(contents.decode(file.contents).decode()), dict):
                return found
        self.unreadable[path] = form
        return None


def _mentions(config: MachineConfig, path: str) -> bool:
    files = (config.spec.config or {}).get("storage", {}).get("files", ())
    return any(file["path"] == path for file in files)
