"""Builds images with buildah. Each build has its own storage, so a killed one harms no other.

The storage starts as a copy of that of the pool's last build, which `layer_cache` keeps.
"""

import contextlib
import fcntl
import hashlib
import itertools
import math
import shutil
import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio
import msgspec
from anyio.to_thread import run_sync

from trueup.builder import self_test, stages
from trueup.builder.confinement import DROPPED, confined, privileged, ulimits, with_remedy
from trueup.builder.layer_cache import LayerCache, write_anew
from trueup.builder.mirrors import merge_with_own
from trueup.builder.rules import containerfiles
from trueup.builder.tool import CONTEXT_FILE, EMPTY_FOLDER, Setup, Stage
from trueup.builder.transcript import Transcript
from trueup.builder.volumes import Volumes
from trueup.core.containers.facts import Auth, Facts, ImageError, OciConfig, ProgramBroken
from trueup.core.containers.programs import (
    COPY_SECONDS,
    Output,
    auth_file,
    decoded,
    run,
    was_killed,
)
from trueup.core.containers.settings import environment
from trueup.core.containers.skopeo import Skopeo
from trueup.core.domain import digests
from trueup.core.ignition.registries.settings import NO_SETTINGS, Settings
from trueup.core.runtime.logs import Log
from trueup_schemas.references import Reference

CACHE_BYTES = 20 * 2**30

_LOG = Log("builder")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_BUILT = [f"localhost/{name}:latest" for name in (containerfiles.CONFIGS, stages.FINAL)]
_STAMP = "trueup-stamp"
"""This file in each storage records the inputs of its layers that buildah does not compare."""


@dataclass(frozen=True)
class Buildah:
    identity: str
    registry: Skopeo
    folder: Path
    hidden: Path
    """The control plane's state folder, which builds must not see."""
    cache: LayerCache

    async def resolve_base(self, tag: str, auth: Auth, mirrors: Settings) -> str:
        with _writing_files():
            settings = merge_with_own(mirrors, self.registry.insecure)
            return await replace(self.registry, settings=settings).resolve(tag, auth)

    @contextlib.asynccontextmanager
    async def workspace(self, output: Output, setup: Setup) -> AsyncIterator["_Workspace"]:
        folder = self.folder / uuid.uuid4().hex[:12]
        key = digests.of_values(setup.pool, setup.architecture)
        workspace = _Workspace(self, folder, setup, output)
        try:
            with _optional(output):
                await self.cache.restore(key, workspace.storage)
            yield workspace
        finally:
            with anyio.CancelScope(shield=True), contextlib.suppress(ImageError):
                try:
                    if await workspace.seal():
                        await self.cache.keep(key, workspace.storage)
                except (ImageError, OSError) as error:
                    _LOG.warning("cannot keep a build's layers", pool=setup.pool, cause=str(error))
                await run(privileged(["rm", "-rf", folder]), seconds=COPY_SECONDS)


@contextlib.contextmanager
def open_buildah(
    home: Path, hidden: Path, insecure: tuple[str, ...], cache_bytes: int = CACHE_BYTES
) -> Iterator[Buildah]:
    """Lock the first numbered folder in `home` that no other builder uses, and clear it."""
    for number in itertools.count():
        slot = home.resolve() / str(number)
        slot.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (slot / "identity").open("a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if not file.tell():
                file.write(uuid.uuid4().hex)
            file.seek(0)
            work = slot / "work"
            shutil.rmtree(work, ignore_errors=True)
            # Layers are not synced to disk, so after a power cut their files may be incomplete.
            cache = LayerCache(slot / "cache" / _BOOT_ID.read_text().strip(), cache_bytes)
            for earlier in {*slot.glob("cache/*")} - {cache.folder}:
                shutil.rmtree(earlier, ignore_errors=True)
            registry = Skopeo(work / "logins", insecure)
            yield Buildah(file.read(), registry, work, hidden.resolve(), cache)
            return


@contextlib.contextmanager
def _writing_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProgramBroken(f"its build folder cannot be written: {error}") from None


@contextlib.contextmanager
def _optional(output: Output) -> Iterator[None]:
    try:
        yield
    except (ImageError, OSError) as error:
        output(f"trueup: going on without the layer cache: {error}\n".encode())


def _digest_of_file(path: Path) -> str:
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Inspection(msgspec.Struct):
    config: OciConfig = msgspec.field(name="OCIv1")


class _Image(msgspec.Struct):
    digest: str = msgspec.field(name="id")
    names: tuple[str, ...] | None = None

    @property
    def id(self) -> str:
        return self.digest.removeprefix("sha256:")


@dataclass
class _Workspace:
    tool: Buildah
    folder: Path
    setup: Setup
    output: Output
    _pulled: dict[str, str] = field(default_factory=dict)
    """The ID of each image that `pull` was asked for."""
    _mounted: dict[Path, int] | None = None
    """The state of the volumes before the first step, once the storage is ready for that."""
    _unfinished: list[object] = field(default_factory=list)
    """The commands that are running, or that were killed and may have left the storage damaged."""

    @property
    def storage(self) -> Path:
        return self.folder / "storage"

    async def pull(self, image: str, auth: Auth) -> Facts:
        try:
            self._pulled[image] = await self._pull(image, auth)
        except ImageError as error:
            await self._check_builder(error)
            raise
        return await self._inspect(image)

    async def build(self, stage: Stage, auth: Auth) -> Facts:
        if containerfiles.here_document(stage.containerfile):
            await self._require_here_documents()
        if self._mounted is None:
            await self._prepare(auth)
        transcript = Transcript()

        def on_output(data: bytes) -> None:
            transcript.add(data)
            self.output(data)

        image, seconds = f"localhost/{stage.name}", self.setup.since.timestamp()
        naming = (f"--tag={image}", f"--timestamp={seconds:.0f}", *self._platform)
        options = [*naming, "--layers", "--force-rm", *self._volumes.options]
        if stage.name == stages.FINAL and containerfiles.mounts_other_images(stage.containerfile):
            options.append("--no-cache")
        try:
            with self._logins(auth) as logins:
                await self._build(stage, f"--authfile={logins}", *options, output=on_output)
        except ImageError as error:
            await self._check_builder(error)
            raise transcript.failure(error) from None
        if labels := [f"--label={key}={value}" for key, value in stage.labels]:
            # With --layers, buildah would make an image for each label.
            await self._build(Stage("labels", f"FROM {image}"), *naming, *labels)
        return await self._inspect(image)

    async def file_digest(self, stage: str, path: str) -> str:
        # buildah does the reading, as a link in the image must not lead to the host's files.
        copy = Stage("extract", f"FROM scratch\nCOPY --from=localhost/{stage} {path} /file")
        found = self.folder / "extracted" / "file"
        try:
            await self._build(copy, f"--output={found.parent}")
        except ImageError as error:
            if "no such file" not in str(error):
                raise
        return await run_sync(_digest_of_file, found)

    async def push(self, stage: str, tag: str, auth: Auth) -> str:
        digest = anyio.Path(self.folder, "digest")
        with self._logins(auth) as logins:
            options = ("--quiet", f"--authfile={logins}", f"--digestfile={digest}")
            # The pool may block a registry for pulls, which would also refuse a push.
            await self._unmirrored._buildah(
                "push", *options, f"localhost/{stage}", f"docker://{tag}"
            )
        return Reference.of(tag).at((await digest.read_text()).strip())

    async def seal(self) -> bool:
        """Get the storage ready for later builds, and return whether it is fit for them."""
        if self._mounted is None or self._unfinished:
            return False
        if self._mounted != await run_sync(self._volumes.state):
            # The step that wrote to a volume must run again, as its layer lacks what it wrote.
            await anyio.Path(self.storage, _STAMP).unlink()
        return True

    @property
    def _unmirrored(self) -> "_Workspace":
        return replace(self, setup=replace(self.setup, mirrors=NO_SETTINGS))

    @property
    def _platform(self) -> list[str]:
        return [f"--platform=linux/{self.setup.architecture}"] * bool(self.setup.architecture)

    @property
    def _volumes(self) -> Volumes:
        return Volumes(self.folder / "volumes", self.setup.mounts)

    async def _pull(self, image: str, auth: Auth) -> str:
        """Always ask the registry, so that it checks the login. It sends only missing layers."""
        with self._logins(auth) as logins:
            options = ("--quiet", "--policy=always", f"--authfile={logins}", *self._platform)
            return (await self._buildah("pull", *options, image)).decode().strip()

    async def _prepare(self, auth: Auth) -> None:
        """Remove what earlier builds left in the storage, unless this build would get the same."""
        stamp = digests.of_values(self.setup.since, self.setup.mounts, self._pulled)
        path = anyio.Path(self.storage, _STAMP)
        others = await self._other_images()
        with _writing_files():
            is_same = await path.exists() and await path.read_text() == stamp
        if others and not (is_same and await self._are_current(others, auth)):
            await self._remove_all_but_pulled()
        with _writing_files():
            await run_sync(write_anew, Path(path), stamp)
            await run_sync(self._volumes.write)
            self._mounted = await run_sync(self._volumes.state)

    async def _are_current(self, images: list[_Image], auth: Auth) -> bool:
        """Whether the registries still give this pool the images that its Containerfile named."""
        named = [(name, image.id) for image in images for name in image.names or ()]
        try:
            for name, known in named:
                if name not in _BUILT and await self._pull(name, auth) != known:
                    return False
        except ImageError:
            return False
        return True

    async def _remove_all_but_pulled(self) -> None:
        """This takes several rounds, as an image can be removed only after its children."""
        while images := await self._other_images():
            await self._buildah("rmi", "--force", *(image.id for image in images))

    async def _other_images(self) -> list[_Image]:
        text = await self._buildah("images", "--json", "--no-trunc")
        images = decoded(text, list[_Image], "the list of images")
        return [image for image in images if image.id not in self._pulled.values()]

    async def _check_builder(self, error: ImageError) -> None:
        """Raise `ProgramBroken` if the builder would have failed on any image and any recipe."""
        if isinstance(error, ProgramBroken):
            raise error
        if str(error).endswith("no space left on device"):
            with _optional(self.output):
                await self.tool.cache.clear(self.folder / "cleared")
            raise ProgramBroken(f"the disk that holds {self.tool.folder} is full")
        transcript = Transcript()
        try:
            await self._unmirrored._build(self_test.RUN, output=transcript.add)
        except ImageError as failure:
            if cause := self_test.unexpected_error(transcript, failure):
                raise ProgramBroken(f"buildah fails on a trial build: {cause}") from None

    async def _require_here_documents(self) -> None:
        try:
            await self._unmirrored._build(self_test.HERE_DOCUMENT)
        except ImageError as error:
            await self._check_builder(error)
            version = (await self._buildah("--version")).decode().partition(" (")[0]
            raise ProgramBroken(f"{version} {self_test.TOO_OLD}") from None

    async def _build(self, stage: Stage, *options: str, output: Output | None = None) -> None:
        context = self.folder / "contexts" / stage.name
        await run_sync(self._write, context / "Containerfile", stage.containerfile.encode())
        if stage.archive:
            await run_sync(self._write, context / CONTEXT_FILE, stage.archive)
            with _writing_files():
                await anyio.Path(context, EMPTY_FOLDER).mkdir(exist_ok=True)
        isolation = ("--isolation=chroot", f"--cap-drop={DROPPED}", *ulimits())
        await self._buildah("build", *isolation, *options, context, output=output, seconds=math.inf)

    async def _inspect(self, image: str) -> Facts:
        text = await self._buildah("inspect", "--type=image", image)
        return decoded(text, _Inspection, f"the configuration of {image}").config.facts()

    async def _buildah(
        self, *arguments: str | Path, output: Output | None = None, seconds: float = COPY_SECONDS
    ) -> bytes:
        own = (f"--root={self.storage}", f"--runroot={self.folder}/run")
        command = confined(("buildah", *own, *arguments), self.folder, self.tool.hidden)
        settings = merge_with_own(self.setup.mirrors, self.tool.registry.insecure)
        scratch = self.folder / "tmp"
        self._unfinished.append(command)
        try:
            with _writing_files(), environment(scratch, settings) as env:
                await anyio.Path(scratch).mkdir(parents=True, exist_ok=True)
                printed = await run(
                    command, seconds=seconds, output=output, name="buildah", env=env
                )
        except ImageError as error:
            if not was_killed(error):
                self._unfinished.pop()
            raise with_remedy(error) from None
        self._unfinished.pop()
        return printed

    @contextlib.contextmanager
    def _logins(self, auth: Auth) -> Iterator[str]:
        with _writing_files(), auth_file(self.folder / "logins", auth) as path:
            yield path

    def _write(self, path: Path, data: bytes) -> None:
        with _writing_files():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
