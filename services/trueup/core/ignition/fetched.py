"""Contents that a rendered config only refers to: a Secret's key, or a download.

Only a HostConfig can give them, and only a node fetches them. So they are in no image and no
first-boot config, and whatever compares or shows configs uses their descriptions.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from trueup.core.domain import digests
from trueup.core.domain.view import View
from trueup.core.ignition import contents
from trueup_schemas.core import Secret
from trueup_schemas.ignition import SECRET_SCHEME, Contents, File, RenderedSpec, Verification

_HASH = "sha256-"


class SecretKey(NamedTuple):
    secret: str
    """NAMESPACE/NAME."""
    key: str
    version: str
    """Changes with the value. It is keyed with a fleet secret, so it cannot confirm a guess."""

    @property
    def contents(self) -> Contents:
        return Contents(source=f"{SECRET_SCHEME}{self.secret}/{self.key}#{self.version}")

    def __str__(self) -> str:
        return f"the key {self.key} of the Secret {self.secret}"


class Download(NamedTuple):
    url: str
    sha256: str

    @property
    def contents(self) -> Contents:
        return Contents(source=self.url, verification=Verification(hash=_HASH + self.sha256))

    def __str__(self) -> str:
        """The query is left out, as it may hold a token."""
        return urlsplit(self.url)._replace(query="", fragment="").geturl()


def present_key(view: View, secret: str, key: str) -> SecretKey | None:
    """A Secret's key as it is now, if there is one."""
    found = view.get(Secret, secret)
    if found is None or key not in found.data:
        return None
    version = digests.of_values(secret, key, view.fingerprint(secret, found.data[key]))
    return SecretKey(secret, key, version)


def origin(file: File) -> SecretKey | Download | None:
    given = file.contents
    if not (given.source and given.is_fetched):
        return None
    if given.source.startswith(SECRET_SCHEME):
        path, _, version = given.source.removeprefix(SECRET_SCHEME).partition("#")
        secret, _, key = path.rpartition("/")
        return SecretKey(secret, key, version)
    return Download(given.source, (given.verification.hash or "").removeprefix(_HASH))


def secret_keys(spec: RenderedSpec) -> list[SecretKey]:
    origins = dict.fromkeys(map(origin, spec.config.storage.files))
    return [found for found in origins if isinstance(found, SecretKey)]


def downloads(spec: RenderedSpec) -> list[Download]:
    origins = dict.fromkeys(map(origin, spec.config.storage.files))
    return [found for found in origins if isinstance(found, Download)]


def described_chunks(file: File) -> Iterator[bytes]:
    """A file's contents, with fetched contents replaced by a line that changes when they do."""
    match origin(file):
        case None:
            yield from contents.chunks(file.contents)
        case SecretKey() as key:
            yield f"({key}, version {key.version})\n".encode()
        case Download() as download:
            yield f"(a download with the sha256 {download.sha256})\n".encode()
    for appended in file.append:
        yield from contents.chunks(appended)


def with_secrets(spec: RenderedSpec, values: Mapping[str, bytes]) -> RenderedSpec:
    """Put in the Secrets' values, which are given by version. Only a node may do this."""

    def filled(file: File) -> File:
        if isinstance(key := origin(file), SecretKey):
            return replace(file, contents=contents.encode(values[key.version]))
        return file

    return _with_files(spec, tuple(map(filled, spec.config.storage.files))) if values else spec


def without_fetched(spec: RenderedSpec) -> RenderedSpec:
    files = spec.config.storage.files
    kept = tuple(file for file in files if not file.contents.is_fetched)
    return spec if len(kept) == len(files) else _with_files(spec, kept)


def _with_files(spec: RenderedSpec, files: tuple[File, ...]) -> RenderedSpec:
    storage = replace(spec.config.storage, files=files)
    return replace(spec, config=replace(spec.config, storage=storage))
