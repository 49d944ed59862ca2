"""Reaches registries through skopeo, so that mirrors, certificates and signature policy apply."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import msgspec
from anyio.to_thread import run_sync

from trueup.core.containers.facts import Auth, Facts, ImageError, OciConfig
from trueup.core.containers.programs import ASK_SECONDS, COPY_SECONDS, auth_file, decoded, run
from trueup.core.containers.settings import environment
from trueup.core.domain import digests
from trueup.core.ignition.registries.settings import Settings
from trueup_schemas.references import Reference

_OCI = "application/vnd.oci.image"


class _Platform(msgspec.Struct, frozen=True):
    architecture: str = ""


class _Descriptor(msgspec.Struct):
    digest: str
    size: int = 0
    platform: _Platform = _Platform()


class _Manifest(msgspec.Struct):
    layers: tuple[_Descriptor, ...] = ()
    manifests: tuple[_Descriptor, ...] = ()


@dataclass(frozen=True)
class Skopeo:
    scratch: Path
    """A private folder, for logins and settings while they are in use."""
    insecure: tuple[str, ...] = ()
    """Registries, as HOST:PORT, that are reached without TLS or without checking it."""
    home: Path | None = None
    """Where skopeo keeps its cache and temporary files, instead of the host's own places."""
    settings: Settings = field(default_factory=dict, repr=False)
    """Registry settings to use in place of this machine's own."""

    async def resolve(self, image: str, auth: Auth) -> str:
        """The image's reference by digest. This fails unless the registry has the image."""
        manifest = await self._run_remote(image, auth, "inspect", "--raw")
        return Reference.of(image).at(f"sha256:{digests.of_bytes(manifest)}")

    async def inspect(self, image: str, auth: Auth) -> Facts:
        config = await self._run_remote(image, auth, "inspect", "--config")
        return decoded(config, OciConfig, f"the configuration of {image}").facts()

    async def size(self, image: str, auth: Auth, architecture: str) -> int:
        """The compressed size of the image's layers."""
        manifest = await self._manifest(image, auth)
        if manifest.manifests:
            own = [m for m in manifest.manifests if m.platform.architecture == architecture]
            if not own:
                raise ImageError(f"{image} has no variant for {architecture}")
            manifest = await self._manifest(Reference.of(image).at(own[0].digest), auth)
        return sum(layer.size for layer in manifest.layers)

    async def delete(self, image: str, auth: Auth) -> None:
        await self._run_remote(image, auth, "delete")

    async def push_list(self, tag: str, images: Mapping[str, str], auth: Auth) -> str:
        """Push a multi-architecture index of these images to the tag, and return it by digest."""
        entries = [
            {
                "mediaType": f"{_OCI}.manifest.v1+json",
                "digest": Reference.of(image).digest,
                "size": len(await self._run_remote(image, auth, "inspect", "--raw")),
                "platform": {"architecture": architecture, "os": "linux"},
            }
            for architecture, image in images.items()
        ]
        index = {"schemaVersion": 2, "mediaType": f"{_OCI}.index.v1+json", "manifests": entries}
        data = msgspec.json.encode(index)
        with auth_file(self.scratch, auth) as logins:
            async with anyio.TemporaryDirectory(dir=str(self.scratch)) as folder:
                await anyio.Path(folder, "manifest.json").write_bytes(data)
                access = ("--dest-authfile", logins, *self._tls(tag, "--dest-tls-verify"))
                # The signature policy is for images from elsewhere, and this list was made here.
                copy = ("--insecure-policy", "copy", "--quiet", "--multi-arch=index-only")
                await self._run(*copy, *access, f"dir:{folder}", f"docker://{tag}")
        return await self.resolve(Reference.of(tag).at(f"sha256:{digests.of_bytes(data)}"), auth)

    async def pull(self, image: str, auth: Auth, destination: str) -> None:
        """Copy an image to a place in skopeo's notation. Every byte is checked on the way."""
        places = (f"docker://{Reference.of(image)}", destination)
        # An OCI layout cannot hold signatures. The policy still checks them before the copy.
        unsigned = ["--remove-signatures"] * destination.startswith("oci:")
        with auth_file(self.scratch, auth) as logins:
            source = ("--src-authfile", logins, *self._tls(image, "--src-tls-verify"))
            if self.home:
                await anyio.Path(self.home).mkdir(mode=0o700, exist_ok=True)
            # skopeo would leave partly pulled layers behind if the pull is cancelled.
            parent = str(self.home or "/var/tmp")
            async with anyio.TemporaryDirectory(prefix="trueup-pull-", dir=parent) as spool:
                copy = (f"--tmpdir={spool}", "copy", "--quiet", *unsigned, *source, *places)
                await self._run(*copy, seconds=COPY_SECONDS)

    async def inspect_local(self, place: str) -> Facts:
        config = await self._run("inspect", "--config", place)
        return decoded(config, OciConfig, f"the configuration of {place}").facts()

    async def delete_local(self, place: str) -> None:
        await self._run("delete", place)

    async def holds(self, place: str) -> bool:
        """Whether there is an image at a local place."""
        try:
            await self._run("inspect", "--raw", place)
        except ImageError as error:
            if "does not resolve to an image" in str(error):
                return False
            raise
        return True

    async def _manifest(self, image: str, auth: Auth) -> _Manifest:
        text = await self._run_remote(image, auth, "inspect", "--raw")
        return decoded(text, _Manifest, f"the manifest of {image}")

    async def _run_remote(self, image: str, auth: Auth, *command: str) -> bytes:
        with auth_file(self.scratch, auth) as logins:
            access = ("--authfile", logins, *self._tls(image, "--tls-verify"))
            return await self._run(*command, *access, f"docker://{Reference.of(image)}")

    def _tls(self, image: str, flag: str) -> tuple[str, ...]:
        # Saying "true" would overrule a registries.conf that calls the registry insecure.
        return (f"{flag}=false",) if Reference.of(image).registry in self.insecure else ()

    async def _run(self, *arguments: str, seconds: float = ASK_SECONDS) -> bytes:
        places = await run_sync(_variables_for_home, self.home) if self.home else {}
        with environment(self.scratch, self.settings, self.insecure) as env:
            return await run(["skopeo", *arguments], seconds=seconds, env=env | places)


def _variables_for_home(home: Path) -> dict[str, str]:
    home.mkdir(mode=0o700, exist_ok=True)
    # Root's cache is always /var/lib/containers/cache. The variable is how podman tells the same
    # libraries to use a user's folders instead.
    user = {"_CONTAINERS_ROOTLESS_UID": "65534"} if os.geteuid() == 0 else {}
    return user | dict.fromkeys(("XDG_DATA_HOME", "XDG_RUNTIME_DIR", "TMPDIR"), str(home))
