"""The rules for systemd units and their drop-ins."""

import re
from collections.abc import Iterator

from trueup.domain.refusal import Caution
from trueup_schemas.base import Problem
from trueup_schemas.disruption import unit_name_problems
from trueup_schemas.ignition import Unit

_MAX_LINE_BYTES = 2047
"""Ignition refuses a longer line, so a new machine would never boot."""
_SECTION = re.compile(r"\[[^\]]*\]")


def unit_problems(unit: Unit, path: str) -> Iterator[Problem]:
    yield from unit_name_problems(f"{path}.name", unit.name)
    yield from _text_problems(f"{path}.contents", unit.contents or "")
    texts = [unit.contents or ""]
    for index, dropin in enumerate(unit.dropins):
        where = f"{path}.dropins[{index}]"
        name = dropin.name
        if not name.endswith(".conf"):
            yield Problem(f"{where}.name", "does not end in .conf", "add that, or systemd skips it")
        elif not re.fullmatch(r"[^/.-][^/]*", name) or not name.isprintable():
            remedy = "use no '/' or line break, and start with a letter or digit"
            yield Problem(f"{where}.name", "is not a plain file name", remedy)
        elif len(name.encode()) > 255:
            yield Problem(f"{where}.name", "is longer than Linux allows", "shorten it")
        yield from _text_problems(f"{where}.contents", dropin.contents or "")
        texts.append(dropin.contents or "")
    if unit.enabled and unit.contents and not any("[Install]" in each for each in texts):
        remedy = "add one, as with WantedBy=multi-user.target"
        yield Caution(f"{path}.enabled", "does nothing without an [Install] section", remedy)


def _text_problems(path: str, text: str) -> Iterator[Problem]:
    """The first fault in a unit file, by line number alone, since units often hold secrets."""
    in_section = continued = False
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip()
        if len(raw.encode()) > _MAX_LINE_BYTES:
            fault = f"is over {_MAX_LINE_BYTES} bytes", "break it with a backslash"
        elif "\0" in line:
            fault = "has a NUL character", "remove it"
        elif line.startswith(("#", ";")):
            continue
        elif continued or not line:
            continued = line.endswith("\\")
            continue
        elif _SECTION.fullmatch(line):
            in_section = True
            continue
        elif line.startswith("["):
            fault = "is a malformed section header", "write it alone on its line, as [Service]"
        elif not in_section:
            message = f"line {number} comes before any section, so systemd skips it"
            yield Caution(path, message, "put a header such as [Service] above it")
            continue
        elif "=" not in line:
            fault = "is not KEY=VALUE", "to continue the line before, end that with a backslash"
        else:
            continued = line.endswith("\\")
            continue
        yield Problem(path, f"line {number} {fault[0]}", fault[1])
        return
