"""Checks a Containerfile without building it. buildah may still find errors that this does not."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trueup.core.domain.refusal import AdmissionWarning
from trueup_schemas.names import MCO_GROUP
from trueup_schemas.os_images import Containerfile, MachineOSConfig

CONFIGS = "configs"
"""The stage that holds the rendered config."""
NOT_DERIVED = "NotDerivedFromConfigs"

_PRE_BUILT = f"{MCO_GROUP}/pre-built-image"
_KEYWORD = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL"
    "|STOPSIGNAL|USER|VOLUME|WORKDIR"
)
_FROM = re.compile(r"(?:--\S+\s+)*(?P<base>\S+)(?:\s+AS\s+(?P<name>\S+))?", re.IGNORECASE)
_DIRECTIVES = re.compile(r"(?:#[ \t]*(?:syntax|escape)[ \t]*=.*\n)+", re.IGNORECASE)
_HERE_DOCUMENT = re.compile(r"(?:^|\s)\d*<<-?[\"']?([A-Za-z_]\w*)")


@dataclass(frozen=True)
class Instruction:
    line: int
    keyword: str
    arguments: str
    here_document: bool = False


@dataclass(frozen=True)
class ContainerfileError:
    reason: str
    message: str
    """The message gives only a line's number, as any word of the text could be a secret."""
    instruction: Instruction


def choose(containerfiles: Iterable[Containerfile], architecture: str) -> str:
    """Return the Containerfile for an architecture, which is named as in Kubernetes."""
    texts = {(file.containerfile_arch or "NoArch").lower(): file.content for file in containerfiles}
    return texts.get(architecture, texts.get("noarch", ""))


def completed(text: str) -> str:
    """Add the FROM line that makes steps before the first FROM part of `configs`, as in MCO."""
    first = next((step for step in _instructions(text) if step.keyword != "ARG"), None)
    if first and first.keyword == "FROM":
        return text
    # Parser directives count only at the very top.
    directives, steps = _split_directives(text)
    return f"{directives}FROM {CONFIGS} AS {CONFIGS}\n{steps}"


def here_document(text: str) -> bool:
    """Whether a step has a here-document, which not every buildah can read."""
    return any(step.here_document for step in _instructions(text))


def mounts_other_images(text: str) -> bool:
    """Whether a step mounts a stage or an image. An old buildah reuses it even if that changed."""
    return any(re.search(r"--mount=\S*from=", step.arguments) for step in _instructions(text))


def first_error(text: str) -> ContainerfileError | None:
    """Return the first reason why this Containerfile cannot build a pool's image, if any."""
    derived = {CONFIGS}
    underived: Instruction | None = None
    for step in _instructions(text):
        if not _KEYWORD.fullmatch(step.keyword):
            return _unparsable(step, "is not an instruction; check its spelling and the line above")
        if not step.arguments:
            return _unparsable(step, "has no arguments")
        if step.keyword != "FROM":
            continue
        if not (stage := _FROM.fullmatch(step.arguments)):
            return _unparsable(step, "must read FROM IMAGE or FROM IMAGE AS NAME")
        # A base that is a variable is checked after the build, from the image's layers.
        underived = None if stage["base"] in derived or "$" in stage["base"] else step
        if stage["name"]:
            (derived.discard if underived else derived.add)(stage["name"])
    if underived is None:
        return None
    return ContainerfileError(
        NOT_DERIVED,
        f"line {underived.line} (FROM): the last stage does not derive from "
        f"the stage {CONFIGS}, so it would not hold the pool's OS; write FROM {CONFIGS} AS final",
        underived,
    )


def review(config: MachineOSConfig) -> Iterator[AdmissionWarning]:
    """A bad Containerfile is not refused. As in MCO, it makes the build fail."""
    for index, file in enumerate(config.spec.container_file):
        if found := first_error(file.content):
            path = f"spec.containerFile[{index}].content"
            yield AdmissionWarning(path, f"cannot build: {found.message}")
    if _PRE_BUILT in config.metadata.annotations:
        path = f"metadata.annotations[{_PRE_BUILT}]"
        yield AdmissionWarning(path, "has no effect, as trueup builds every image", "remove it")


def _unparsable(instruction: Instruction, why: str) -> ContainerfileError:
    known = f" ({instruction.keyword})" if _KEYWORD.fullmatch(instruction.keyword) else ""
    message = f"the Containerfile does not parse: line {instruction.line}{known} {why}"
    return ContainerfileError("ContainerfileInvalid", message, instruction)


def _split_directives(text: str) -> tuple[str, str]:
    text = text.removeprefix("\ufeff")
    end = directives.end() if (directives := _DIRECTIVES.match(text)) else 0
    return text[:end], text[end:]


def _instructions(text: str) -> Iterator[Instruction]:
    escape = "`" if re.search(r"(?i)escape\s*=\s*`", _split_directives(text)[0]) else "\\"
    numbered = enumerate(map(str.strip, text.removeprefix("\ufeff").split("\n")), 1)
    lines = ((number, line) for number, line in numbered if line and not line.startswith("#"))
    for number, line in lines:
        parts = [line]
        while parts[-1].endswith(escape):
            parts[-1:] = parts[-1][:-1], next(lines, (0, ""))[1]
        keyword, *arguments = " ".join(parts).split(maxsplit=1) or [escape]
        # The body of a here-document is not instructions, so read on to the word that ends it.
        words = _HERE_DOCUMENT.findall(" ".join(parts))
        ended = [word for word in words if any(later == word for _, later in lines)]
        yield Instruction(number, keyword.upper(), "".join(arguments).strip(), bool(ended))
