"""The facts of an image, and the errors of container tools. Nothing here runs a program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from trueup.core.domain.failure import Failure

CONFIG_LABEL = "dev.trueup.config"
"""This label of a built image holds the digest of the rendered spec that it was built from."""

Auth = Sequence[bytes]
"""Docker configs. Where two have a login for one registry, the later wins."""


class ImageError(Failure):
    """A tool or a registry failed, with this message. Trying again may help."""


class ImageMissing(ImageError):
    """The registry answered, and does not have the image."""


class RegistryUnreachable(ImageError):
    """The registry did not answer."""


class ProgramBroken(ImageError):
    """The program cannot do its work on this machine, whatever the image or the registry."""


@dataclass(frozen=True)
class Facts:
    architecture: str
    layers: tuple[str, ...]
    """The digests of the uncompressed layers, lowest first."""
    labels: Mapping[str, str] = field(default_factory=dict)

    def derives_from(self, base: "Facts") -> bool:
        return self.layers[: len(base.layers)] == base.layers


class _Settings(msgspec.Struct, frozen=True, rename="pascal"):
    labels: dict[str, str] | None = None


class _Layers(msgspec.Struct, frozen=True):
    diff_ids: tuple[str, ...] | None = None


class OciConfig(msgspec.Struct):
    """An image's configuration, as the OCI image specification has it."""

    architecture: str = ""
    config: _Settings = _Settings()
    rootfs: _Layers = _Layers()

    def facts(self) -> Facts:
        return Facts(self.architecture, self.rootfs.diff_ids or (), self.config.labels or {})
