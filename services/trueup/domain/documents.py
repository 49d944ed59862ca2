"""YAML and JSON text as trees that remember their lines.

Trees are built from a stream of events, and an alias is charged for all that it stands for, so
a small file that would expand without bound is refused before it takes the memory.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import yaml

from trueup.domain import scalars

MAX_DEPTH = 64
"""How deeply a manifest may nest. Real ones stay under 15."""
MAX_VALUES = 500_000
"""Keys and values in one file, with aliases expanded. A config of 1,000 files has 10,000."""
MAX_CHARACTERS = 32 * 2**20
"""The text of one file, with aliases expanded."""

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]|[^][{}\s,:"]++')
_BLANK = re.compile(r"[ \t\r\n]*")
_MERGE = object()
_SLIPS = {
    r"```": ("is a Markdown fence", "remove it"),
    r"//": ("has a // comment", "remove it, as JSON has none"),
    r" *\t": ("is indented with a tab", "use spaces"),
    r"(\s*|[^:]*:)\xa0": ("has a no-break space, as web pages do", "type a plain space"),
}
"""How a line starts that makes libyaml stumble, there or just after."""
_SYNTAX_REMEDIES = {
    "cannot start any token": "quote a value that starts with @, % or `",
    "mapping values are not allowed": "check the indentation, and quote a value that has ': '",
    "end of stream": "close the quote or bracket, or check that the file is whole",
    "escape": "write \\\\ for a backslash, or use single quotes",
}


@dataclass(eq=False)
class Malformed(Exception):
    """Text that gives no data. The message never quotes it."""

    line: int
    message: str
    remedy: str


@dataclass(slots=True)
class Tree:
    line: int
    value: Any
    """A scalar, a list of trees, or a dict of them."""
    values: int = 1
    characters: int = 0
    height: int = 0

    def data(self) -> Any:
        """As JSON data, in which nothing is shared."""
        if isinstance(self.value, dict):
            return {key: each.data() for key, each in self.value.items()}
        if isinstance(self.value, list):
            return [each.data() for each in self.value]
        return self.value


@dataclass(frozen=True)
class Document:
    tree: Tree
    repeats: tuple[int, ...]
    """The lines of keys that replace an earlier one."""


def read(text: str) -> list[Document]:
    """Raises `Malformed`."""
    if not text.lstrip().startswith("{"):
        return _from_yaml(text)
    try:
        _check_json(text)
    except json.JSONDecodeError as error:
        try:
            return _from_yaml(text)
        except Malformed:
            if not re.match(r'\s*\{\s*"', text):
                raise
        message = f"is not valid JSON at column {error.colno} ({error.msg.removesuffix(' at')})"
        raise Malformed(error.lineno, message, "check the commas, quotes and brackets") from None
    return _from_json(text)


def write(data: object) -> str:
    """JSON data as YAML that kubectl, and `read`, take for the same data."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**30)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        style = "|" if "\n" in text else None if scalars.stays_text(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


@dataclass
class _Open:
    tree: Tree
    anchor: str | None
    key: Tree | None = None
    written: set[str] = field(default_factory=set)


class _Builder:
    def __init__(self) -> None:
        self.documents: list[Document] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, Tree] = {}
        self._repeats: list[int] = []
        self._values = self._characters = 0

    @property
    def wants_key(self) -> bool:
        top = self._open[-1] if self._open else None
        return top is not None and isinstance(top.tree.value, dict) and top.key is None

    def open(self, line: int, empty: object, anchor: str | None = None) -> None:
        tree = Tree(line, empty, height=1)
        self._charge(tree)
        self._open.append(_Open(tree, anchor))

    def close(self) -> None:
        done = self._open.pop()
        self._add(done.tree, done.anchor)

    def scalar(self, line: int, value: object, anchor: str | None = None) -> None:
        tree = Tree(line, value, characters=len(value) if isinstance(value, str) else 0)
        self._charge(tree)
        self._add(tree, anchor)

    def alias(self, line: int, anchor: str) -> None:
        if (found := self._anchors.get(anchor)) is None:
            remedy = "end the &anchor's value earlier in the document, or quote the value"
            raise Malformed(line, "has an *alias with no anchor", remedy)
        tree = Tree(line, found.value, found.values, found.characters, found.height)
        self._charge(tree)
        self._add(tree, None)

    def _charge(self, tree: Tree) -> None:
        self._values += tree.values
        self._characters += tree.characters
        if len(self._open) + tree.height > MAX_DEPTH:
            raise _too_deep(tree.line)
        if self._values > MAX_VALUES:
            raise _too_many(tree.line)
        if self._characters > MAX_CHARACTERS:
            message = f"expands to over {MAX_CHARACTERS >> 20} MiB"
            raise Malformed(tree.line, message, "use fewer aliases")

    def _add(self, tree: Tree, anchor: str | None) -> None:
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

    def _set(self, mapping: _Open, key: Tree, tree: Tree) -> None:
        if key.value is _MERGE:
            # Unlike YAML's own rule, kubectl lets a merge replace the keys above it.
            for each in reversed(tree.value) if isinstance(tree.value, list) else [tree]:
                if not isinstance(each.value, dict):
                    raise Malformed(key.line, "merges what is not a mapping", "give << a mapping")
                mapping.tree.value.update(each.value)
            return
        if key.value is None or isinstance(key.value, dict | list):
            remedy = "quote it, or if this is a template, fill it in first"
            raise Malformed(key.line, "has a key that is empty, a list or a mapping", remedy)
        name = scalars.key(key.value)
        if name in mapping.written:
            self._repeats.append(key.line)
        mapping.written.add(name)
        mapping.tree.value[name] = Tree(key.line, tree.value)


def _too_deep(line: int) -> Malformed:
    return Malformed(line, f"nests over {MAX_DEPTH} deep", "flatten it")


def _too_many(line: int) -> Malformed:
    return Malformed(
        line, f"has over {MAX_VALUES:,} values", "split the file, or use fewer aliases"
    )


def _from_yaml(text: str) -> list[Document]:
    builder = _Builder()
    try:
        for event in yaml.parse(text, yaml.CBaseLoader):
            line = event.start_mark.line + 1 if event.start_mark else 1
            match event:
                case yaml.ScalarEvent():
                    builder.scalar(line, _scalar(event, line, builder.wants_key), event.anchor)
                case yaml.MappingStartEvent():
                    builder.open(line, {}, event.anchor)
                case yaml.SequenceStartEvent():
                    builder.open(line, [], event.anchor)
                case yaml.CollectionEndEvent():
                    builder.close()
                case yaml.AliasEvent():
                    builder.alias(line, event.anchor or "")
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Malformed(line, "has a control character", "remove it") from None
    return builder.documents


def _scalar(event: yaml.ScalarEvent, line: int, is_key: bool) -> object:
    try:
        if event.tag:
            return scalars.tagged(event.tag, event.value)
        if event.style:
            return event.value
        return _MERGE if is_key and event.value == "<<" else scalars.plain(event.value)
    except ValueError as error:
        raise Malformed(line, str(error), "write it as a quoted string") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> Malformed:
    """libyaml's own words are fixed phrases, and quote nothing."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = error.problem or ""
    if "nesting depth" in cause:
        return _too_deep(line)
    nearby = text.split("\n", line)[max(0, line - 3) : line]
    for sign, (message, mend) in _SLIPS.items():
        for back, each in enumerate(reversed(nearby)):
            if re.match(sign, each):
                return Malformed(line - back, message, mend)
    remedy = next((each for sign, each in _SYNTAX_REMEDIES.items() if sign in cause), None)
    if error.context_mark and error.context_mark.line + 1 != line:
        cause += f" {error.context} from line {error.context_mark.line + 1}"
    return Malformed(line, f"is not valid YAML ({cause})", remedy or "check the indentation")


def _check_json(text: str) -> None:
    if excess := next(islice(_JSON_TOKEN.finditer(text), 2 * MAX_VALUES, None), None):
        raise _too_many(text.count("\n", 0, excess.start()) + 1)
    decoder, position = json.JSONDecoder(parse_int=str), 0
    while (blank := _BLANK.match(text, position)) and blank.end() < len(text):
        try:
            _, position = decoder.raw_decode(text, blank.end())
        except RecursionError:
            raise _too_deep(text.count("\n", 0, blank.end()) + 1) from None


def _from_json(text: str) -> list[Document]:
    builder = _Builder()
    for line, token in _json_tokens(text):
        if token in ("{", "["):
            builder.open(line, {} if token == "{" else [])
        elif token in ("}", "]"):
            builder.close()
        elif token.startswith('"'):
            # As Go does, replace half a surrogate pair, which has no UTF-8 form.
            builder.scalar(line, re.sub("[\ud800-\udfff]", "\ufffd", json.loads(token)))
        elif isinstance(value := scalars.plain(token), str):
            raise Malformed(line, "has a number that JSON cannot hold", "put it in quotes")
        else:
            builder.scalar(line, value)
    return builder.documents


def _json_tokens(text: str) -> Iterator[tuple[int, str]]:
    line, position = 1, 0
    for token in _JSON_TOKEN.finditer(text):
        line += text.count("\n", position, token.start())
        position = token.start()
        yield line, token[0]
