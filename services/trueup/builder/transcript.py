"""Parses buildah's output, to say which step failed and why."""

import re

from trueup.builder.rules.statuses import STEP, redacted
from trueup.builder.tool import BuildFailed
from trueup.core.containers.facts import ImageError

LAST_LINES = 10
LINE_LENGTH = 300

_BUILDAH_ERROR = re.compile(
    r"(Error:|error) building at STEP .*|subprocess exited with status \d+$"
)
_EMULATION = "\nTo run another architecture's programs, the builder's host needs qemu-user-static."
_LOOK_BACK = 4096
"""How much of an unfinished line to keep, as buildah may append the next step's header to it."""


def without_step(error: ImageError) -> str:
    """buildah's error, without the text of the step that it quotes first."""
    return re.sub(r'^building at STEP ".*?": ', "", str(error))


class Transcript:
    """The step that a build has reached, and the last lines that the step printed."""

    def __init__(self) -> None:
        self.step = ""
        self.lines: list[str] = []
        self.pulling = False
        self._rest = b""

    def add(self, data: bytes) -> None:
        *whole, rest = (self._rest + data).split(b"\n")
        self._rest = rest if len(rest) <= 2 * _LOOK_BACK else rest[:_LOOK_BACK] + rest[-_LOOK_BACK:]
        for line in (raw.decode(errors="replace") for raw in whole):
            if step := STEP.search(line):
                self.step, self.lines, self.pulling = line[step.start() :][:LINE_LENGTH], [], False
            elif line.startswith(("Trying to pull ", "Writing manifest ")):
                self.pulling = line.startswith("Trying")
            elif printed := _BUILDAH_ERROR.sub("", line)[:LINE_LENGTH].rstrip():
                self.lines = [*self.lines[1 - LAST_LINES :], printed]

    def failure(self, error: ImageError) -> ImageError | BuildFailed:
        """Return `BuildFailed` if the recipe caused the error, and otherwise an `ImageError`."""
        ended = re.search(r"exit status \d+$", str(error))
        cause = ended[0] if ended else without_step(error)
        if not ended and self.pulling:
            step = self.step if ": FROM " in self.step else redacted(self.step)
            return ImageError(f"{step}: {cause}" if step else cause)
        if not self.step:
            summary = "buildah cannot start on this Containerfile; `trueup logs` shows why"
            return BuildFailed("ContainerfileInvalid", summary, cause)
        summary = f"{self.step}: {cause[:LINE_LENGTH]}"
        message = "\n".join([summary, *self.lines])
        return BuildFailed("BuildFailed", message + _EMULATION * ("exec format error" in message))
