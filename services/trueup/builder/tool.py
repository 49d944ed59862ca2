"""The interfaces through which the builder builds images. `buildah.py` implements them.

A failure that may pass by itself, such as a registry that is down, raises an `ImageError`. That is
a `ProgramBroken` if the cause is on the builder's own machine.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from trueup.builder.rules import layering
from trueup.builder.rules.mounts import Mounts
from trueup.builder.rules.statuses import redacted
from trueup.core.containers.facts import Auth, Facts, ImageError
from trueup.core.domain.failure import Failure
from trueup.core.domain.view import View
from trueup.core.ignition.registries.settings import Settings
from trueup.core.runtime.runtime import Runtime
from trueup.core.versions import newer
from trueup_schemas.core import Secret
from trueup_schemas.ignition import RenderedSpec

CONTEXT_FILE = "config.tar"
EMPTY_FOLDER = "empty"


class BuildFailed(Failure):
    """The recipe itself cannot give an image, so trying again would not help."""

    def __init__(self, reason: str, message: str, detail: str = "") -> None:
        super().__init__(redacted(message))
        self.reason = reason
        self.message = message
        """Show this only in the build's status and log, as it may quote a step and its output."""
        self.detail = detail
        """Show this only in the log, as it may quote any part of the Containerfile."""


@dataclass(frozen=True)
class Stage:
    name: str
    """Later stages of the same build can use this name in FROM."""
    containerfile: str
    labels: tuple[tuple[str, str], ...] = ()
    archive: bytes = b""
    """A tar that the Containerfile sees as CONTEXT_FILE, beside EMPTY_FOLDER."""


@dataclass(frozen=True)
class Setup:
    """What all the stages of one image are built with."""

    pool: str
    """Layers are reused only within a pool."""
    architecture: str
    """If empty, the image has the base's architecture, or the builder's if the base has several."""
    since: datetime
    """Layers are reused only while this stays the same. Images get it as their time."""
    mirrors: Settings = field(repr=False)
    mounts: Mounts = field(repr=False)


class Registry(Protocol):
    async def resolve(self, image: str, auth: Auth) -> str:
        """The same image by digest, or `ImageMissing`."""

    async def inspect(self, image: str, auth: Auth) -> Facts: ...

    async def delete(self, image: str, auth: Auth) -> None: ...

    async def push_list(self, tag: str, images: Mapping[str, str], auth: Auth) -> str:
        """List images of the tag's repository by architecture, and return the list by digest."""


class Workspace(Protocol):
    """One build's own image storage. A cancelled call leaves nothing running."""

    async def pull(self, image: str, auth: Auth) -> Facts: ...

    async def build(self, stage: Stage, auth: Auth) -> Facts:
        """Raises `BuildFailed` if a step fails."""

    async def file_digest(self, stage: str, path: str) -> str:
        """The SHA-256 of a regular file in a built stage, or "" if there is none."""

    async def push(self, stage: str, tag: str, auth: Auth) -> str:
        """Push a stage, and return the image by digest."""


class BuildTool(Protocol):
    @property
    def identity(self) -> str:
        """An ID that differs between running builders, and that survives a restart."""

    @property
    def registry(self) -> Registry: ...

    async def resolve_base(self, tag: str, auth: Auth, mirrors: Settings) -> str:
        """The same image by digest, asking the pool's mirrors first."""

    def workspace(
        self, output: Callable[[bytes], None], setup: Setup
    ) -> AbstractAsyncContextManager[Workspace]:
        """Open a workspace. It has the layers of the pool's last build, if the tool kept them."""


def logins(view: View, keys: tuple[str, ...]) -> Auth:
    """Read registry credentials. Call this on each retry, so that a corrected Secret is used."""
    return tuple(filter(None, (layering.docker_config(view.get(Secret, key)) for key in keys)))


async def rendered(runtime: Runtime, digest: str) -> tuple[bytes, RenderedSpec]:
    """A rendered config's blob, and the spec that it holds."""
    if blob := await runtime.store.blobs.get(digest):
        return blob, newer.decode_whole(blob, RenderedSpec, "the rendered config")
    raise ImageError("the store does not hold the pool's rendered config")
