"""Image references: HOST/NAME with a tag, a digest or both."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from trueup_schemas.base import Problem

MAX_LENGTH = 447

_LABEL = r"[A-Za-z0-9][A-Za-z0-9-]*"
# Without a dot or a port, container tools take the first part for a name, and guess the registry.
_HOST = rf"(localhost|{_LABEL}(\.{_LABEL})+|\[[0-9A-Fa-f:]+\]|{_LABEL}(?=:))(:[0-9]{{1,5}})?"
_SEGMENT = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = re.compile(rf"{_HOST}(/{_SEGMENT})+")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class Reference:
    repository: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def of(cls, text: str) -> "Reference":
        name, _, digest = text.partition("@")
        repository, colon, tag = name.rpartition(":")
        return cls(repository, tag, digest) if colon and "/" not in tag else cls(name, "", digest)

    @property
    def registry(self) -> str:
        return self.repository.partition("/")[0]

    def at(self, digest: str) -> str:
        return f"{self.repository}@{digest}"

    def __str__(self) -> str:
        """A digest displaces a tag, as skopeo refuses a reference with both."""
        return self.at(self.digest) if self.digest else f"{self.repository}:{self.tag or 'latest'}"


def reference_problems(
    path: str, text: str, form: str = "HOST/NAME@sha256:DIGEST or HOST/NAME:TAG"
) -> Iterable[Problem]:
    parts = Reference.of(text)
    if not (
        len(text) <= MAX_LENGTH
        and not text.endswith((":", "@"))
        and _REPOSITORY.fullmatch(parts.repository)
        and (not parts.tag or _TAG.fullmatch(parts.tag))
        and (not parts.digest or _DIGEST.fullmatch(parts.digest))
    ):
        remedy = f"write {form}, in lower case and with no scheme"
        yield Problem(path, "is not an image reference", remedy)


def digest_problems(path: str, text: str) -> Iterable[Problem]:
    if malformed := list(reference_problems(path, text, "HOST/NAME@sha256:DIGEST")):
        yield from malformed
    elif not Reference.of(text).digest:
        yield Problem(
            path,
            "has a tag where a digest is needed, and a tag can move",
            f"write HOST/NAME@sha256:DIGEST; `skopeo inspect docker://{text}` shows the digest",
        )


def tag_problems(path: str, text: str) -> Iterable[Problem]:
    if malformed := list(reference_problems(path, text, "HOST/NAME:TAG")):
        yield from malformed
    elif Reference.of(text).digest:
        yield Problem(path, "has a digest, which cannot be pushed to", "write HOST/NAME:TAG")
