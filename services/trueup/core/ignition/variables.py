"""Per-node values: `${node.name}`, `${node.labels.KEY}` and `${node.annotations.KEY}` in files.

A config opts in by annotation. Rendering marks each of its sources that has a placeholder with a
media type, so the mark wins or loses a merge together with the bytes, and the text of other
configs is never touched. The values travel in the node's target, and the node fills them in.
"""

import gzip
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from trueup.core.domain.refusal import Refused
from trueup.core.ignition import contents
from trueup.core.ignition.fetched import without_fetched
from trueup_schemas.base import Problem
from trueup_schemas.ignition import Config, Contents, File, RenderedSpec
from trueup_schemas.nodes import Node

_MARK = "data:text/x-trueup-template"
_PLACEHOLDER = re.compile(rb"\$(\$?)\{(node\.[^{}\n]{0,400})(\}?)")
_VARIABLE = re.compile(rb"node\.(name|(labels|annotations)\.[\w./-]+)")
_FORMS = (
    "write ${node.name}, ${node.labels.KEY} or ${node.annotations.KEY}, "
    "or double the $ to keep the text"
)


def values_for(node: Node, variables: Iterable[str]) -> dict[str, str]:
    """Look up a node's values. Raises `Refused`, with the command that sets each missing one."""
    metadata = node.metadata
    values, problems = {}, []
    for variable in variables:
        section, _, key = variable.removeprefix("node.").partition(".")
        known = {"labels": metadata.labels, "annotations": metadata.annotations}
        value = known[section].get(key) if key else metadata.name
        if value is None:
            verb = "label" if section == "labels" else "annotate"
            remedy = f"run `kubectl {verb} node {metadata.name} {key}=VALUE`"
            message = f"node {metadata.name} has no value for ${{{variable}}}"
            problems.append(Problem("", message, remedy))
        else:
            values[variable] = value
    if problems:
        raise Refused(problems)
    return values


def substitute(spec: RenderedSpec, values: Mapping[str, str]) -> RenderedSpec:
    """Fill in one node's values. Raises `Refused` if a value is missing."""

    def fill(file: File, source: Contents) -> Contents:
        if not _is_marked(source):
            return source
        data = _filled(file.path, contents.decode(source), values)
        if not source.compression:
            return contents.encode(data)
        # It stays compressed, or a node would hold all of its expanded files in memory at once.
        return replace(contents.encode(gzip.compress(data, mtime=0)), compression="gzip")

    return replace(spec, config=_map_sources(spec.config, fill))


def used(spec: RenderedSpec) -> tuple[str, ...]:
    """The variables that a node needs values for."""
    found = {
        match[2].decode()
        for file in spec.config.storage.files
        for source in filter(_is_marked, _sources(file))
        for match in _PLACEHOLDER.finditer(contents.decode(source))
        if _is_variable(match)
    }
    return tuple(sorted(found))


def without_templates(spec: RenderedSpec) -> RenderedSpec:
    """The part of a spec that needs nothing of a node, for an image or a first boot."""
    spec = without_fetched(spec)
    storage = spec.config.storage
    files = tuple(file for file in storage.files if not any(map(_is_marked, _sources(file))))
    if len(files) == len(storage.files):
        return spec
    return replace(spec, config=replace(spec.config, storage=replace(storage, files=files)))


def marked(config: Config) -> Config:
    """Mark the sources that have placeholders, in a config that has opted in."""

    def mark(_: File, source: Contents) -> Contents:
        if (
            not source.source
            or source.is_fetched
            or not _PLACEHOLDER.search(contents.decode(source))
        ):
            return source
        header, _comma, payload = source.source.partition(",")
        encoding = ";base64" if header.endswith(";base64") else ""
        return replace(source, source=f"{_MARK}{encoding},{payload}")

    return _map_sources(config, mark)


def placeholder_problems(config: Config, arguments: Iterable[str]) -> Iterator[Problem]:
    """Report the placeholders that no node would fill, in a valid config that has opted in."""
    for file in config.storage.files:
        for text in map(contents.decode, _sources(file)):
            found = _PLACEHOLDER.finditer(text)
            if bad := next(
                (match for match in found if not (match[1] or _is_variable(match))), None
            ):
                line = text.count(b"\n", 0, bad.start()) + 1
                message = f"line {line} of {file.path} has a placeholder that is not known"
                yield Problem("spec.config.storage.files", message, _FORMS)
    units, storage = config.systemd.units, config.storage
    others = {
        "spec.kernelArguments": arguments,
        "spec.config.systemd.units": (
            *(unit.contents or "" for unit in units),
            *(dropin.contents or "" for unit in units for dropin in unit.dropins),
        ),
        "spec.config.storage": (
            *(entry.path for entry in (*storage.files, *storage.directories, *storage.links)),
            *(link.target for link in storage.links),
        ),
    }
    for path, texts in others.items():
        if any(may_have_placeholder(text.encode()) for text in texts):
            message = "has a placeholder, but only the contents of files take per-node values"
            yield Problem(path, message, "put the value in a file, such as an EnvironmentFile")


def may_have_placeholder(data: bytes) -> bool:
    """Whether data may hold a placeholder. Searching for one byte first is many times faster."""
    return b"$" in data and b"${node." in data


def _sources(file: File) -> tuple[Contents, ...]:
    return (file.contents, *file.append)


def _is_marked(source: Contents) -> bool:
    return (source.source or "").startswith(_MARK)


def _is_variable(match: re.Match[bytes]) -> bool:
    return not match[1] and bool(match[3] and _VARIABLE.fullmatch(match[2]))


def _map_sources(config: Config, change: Callable[[File, Contents], Contents]) -> Config:
    def changed(file: File) -> File:
        first, *rest = (change(file, source) for source in _sources(file))
        return replace(file, contents=first, append=tuple(rest))

    files = tuple(map(changed, config.storage.files))
    if files == config.storage.files:
        return config
    return replace(config, storage=replace(config.storage, files=files))


def _filled(path: str, text: bytes, values: Mapping[str, str]) -> bytes:
    size = len(text)

    def value(match: re.Match[bytes]) -> bytes:
        nonlocal size
        if not _is_variable(match):
            return match[0][len(match[1]) :]
        if (variable := match[2].decode()) not in values:
            raise Refused([Problem(path, f"has no value for ${{{variable}}}")])
        size += len(found := values[variable].encode())
        if size > contents.MAX_BYTES:
            message = f"comes to over {contents.MAX_BYTES >> 20} MiB with this node's values"
            raise Refused([Problem(path, message, "use shorter values")])
        return found

    return _PLACEHOLDER.sub(value, text)
