"""The objects of image mode and pinning, and what a node's disk shows of them."""

import subprocess

from rigs.programs import require
from trueup_schemas import names
from trueup_schemas.core import Secret
from trueup_schemas.os_images import Containerfile, MachineOSConfig, MachineOSConfigSpec
from trueup_schemas.pins import PinnedImage, PinnedImageSet, PinnedImageSetSpec
from trueup_schemas.pools import NameReference
from trueup_schemas.resource import ObjectMeta


def login(config='{"auths": {}}', name="login", namespace=names.MCO_NAMESPACE):
    return Secret(
        metadata=ObjectMeta(name=name, namespace=namespace),
        type="kubernetes.io/dockerconfigjson",
        data={".dockerconfigjson": config.encode()},
    )


def os_config(
    text="", host="registry.test", *, pool="worker", push="login", pull="login", annotations=None
):
    """`text` is a Containerfile, or {architecture: Containerfile}."""
    texts = text if isinstance(text, dict) else {"NoArch": text} if text else {}
    return MachineOSConfig(
        metadata=ObjectMeta(name=pool, annotations=annotations or {}),
        spec=MachineOSConfigSpec(
            machine_config_pool=NameReference(name=pool),
            rendered_image_push_spec=f"{host}/fleet/os:latest",
            rendered_image_push_secret=NameReference(name=push),
            base_image_pull_secret=NameReference(name=pull) if pull else None,
            container_file=tuple(
                Containerfile(content=each, containerfile_arch=arch) for arch, each in texts.items()
            ),
        ),
    )


def running(command):
    return f"FROM configs AS final\nRUN {command}"


def pinned_set(name, *images, role="worker"):
    return PinnedImageSet(
        metadata=ObjectMeta(name=name, labels={names.ROLE_LABEL: role}),
        spec=PinnedImageSetSpec(pinned_images=tuple(PinnedImage(name=each) for each in images)),
    )


def is_stored(root, image):
    """Whether the container storage under a sandbox's root has an image."""
    storage = (root / "var/lib/containers/storage").resolve()
    place = f"containers-storage:[vfs@{storage}+{storage.parent}/run]{image}"
    command = [require("skopeo"), "inspect", "--config", place]
    return storage.is_dir() and subprocess.run(command, capture_output=True).returncode == 0
