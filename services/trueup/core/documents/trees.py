"""Builds data with line numbers from a parser's events, within limits on its size and depth.

An alias counts as everything that it expands to, so a small file that would expand without bound
is refused before it takes the memory.
"""

from dataclasses import dataclass, field
from typing import Any

from trueup.core.documents import scalars

MAX_DEPTH = 64
"""How deeply a manifest may nest. Real ones stay under 15."""
MAX_VALUES = 500_000
"""How many keys and values one file may hold, with aliases expanded. 1,000 files take 10,000."""
MAX_CHARACTERS = 32 * 2**20
"""How much text one file may hold, with aliases expanded."""
MERGE = object()
"""Stands for YAML's merge key, `<<`."""


@dataclass(eq=False)
class Malformed(Exception):
    """Text that cannot be parsed. The message never quotes it, because it may hold a secret."""

    line: int
    message: str
    remedy: str


@dataclass(slots=True)
class LineTree:
    line: int
    value: Any
    """A scalar, a list of trees, or a dict of them."""
    values: int = 1
    characters: int = 0
    height: int = 0

    def data(self) -> Any:
        """Copy the tree to plain JSON data, so that an alias shares nothing with its anchor."""
        if isinstance(self.value, dict):
            return {key: inner.data() for key, inner in self.value.items()}
        if isinstance(self.value, list):
            return [inner.data() for inner in self.value]
        return self.value


@dataclass(frozen=True)
class Document:
    tree: LineTree
    repeats: tuple[int, ...]
    """The lines of keys that replace an earlier one."""


@dataclass
class _OpenCollection:
    tree: LineTree
    anchor: str | None
    key: LineTree | None = None
    written: set[str] = field(default_factory=set)


class Builder:
    def __init__(self) -> None:
        self.documents: list[Document] = []
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, LineTree] = {}
        self._repeats: list[int] = []
        self._values = self._characters = 0

    @property
    def wants_key(self) -> bool:
        top = self._open[-1] if self._open else None
        return top is not None and isinstance(top.tree.value, dict) and top.key is None

    def open(self, line: int, empty: object, anchor: str | None = None) -> None:
        tree = LineTree(line, empty, height=1)
        self._check_limits(tree)
        self._open.append(_OpenCollection(tree, anchor))

    def close(self) -> None:
        done = self._open.pop()
        self._add(done.tree, done.anchor)

    def scalar(self, line: int, value: object, anchor: str | None = None) -> None:
        tree = LineTree(line, value, characters=len(value) if isinstance(value, str) else 0)
        self._check_limits(tree)
        self._add(tree, anchor)

    def alias(self, line: int, anchor: str) -> None:
        if (found := self._anchors.get(anchor)) is None:
            remedy = "end the &anchor's value earlier in the document, or quote the value"
            raise Malformed(line, "has an *alias with no anchor", remedy)
        tree = LineTree(line, found.value, found.values, found.characters, found.height)
        self._check_limits(tree)
        self._add(tree, None)

    def _check_limits(self, tree: LineTree) -> None:
        self._values += tree.values
        self._characters += tree.characters
        if len(self._open) + tree.height > MAX_DEPTH:
            raise too_deep(tree.line)
        if self._values > MAX_VALUES:
            raise too_many(tree.line)
        if self._characters > MAX_CHARACTERS:
            message = f"expands to over {MAX_CHARACTERS >> 20} MiB"
            raise Malformed(tree.line, message, "use fewer aliases")

    def _add(self, tree: LineTree, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = tree
        if not self._open:
            self.documents.append(Document(tree, tuple(self._repeats)))
            self._anchors, self._repeats = {}, []
            return
        top = self._open[-1]
        top.tree.values += tree.values
        top.tree.characters += tree.characters
        top.tree.height = max(top.tree.height, tree.height + 1)
        if isinstance(top.tree.value, list):
            top.tree.value.append(tree)
        elif top.key is None:
            top.key = tree
        else:
            self._set(top, top.key, tree)
            top.key = None

    def _set(self, mapping: _OpenCollection, key: LineTree, tree: LineTree) -> None:
        if key.value is MERGE:
            # Unlike YAML's own rule, kubectl lets a merge replace the keys above it.
            for merged in reversed(tree.value) if isinstance(tree.value, list) else [tree]:
                if not isinstance(merged.value, dict):
                    raise Malformed(
                        key.line, "merges a value that is not a mapping", "give << a mapping"
                    )
                mapping.tree.value.update(merged.value)
            return
        if key.value is None or isinstance(key.value, dict | list):
            remedy = "quote it, or if this is a template, fill it in first"
            raise Malformed(key.line, "has a key that is empty, a list or a mapping", remedy)
        name = scalars.key(key.value)
        if name in mapping.written:
            self._repeats.append(key.line)
        mapping.written.add(name)
        mapping.tree.value[name] = LineTree(key.line, tree.value)


def too_deep(line: int) -> Malformed:
    return Malformed(line, f"nests over {MAX_DEPTH} deep", "flatten it")


def too_many(line: int) -> Malformed:
    return Malformed(
        line, f"has over {MAX_VALUES:,} values", "split the file, or use fewer aliases"
    )
