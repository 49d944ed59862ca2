"""The two stages of an image: `configs`, made from the rendered config, and the user's."""

import io
import tarfile

import msgspec

from trueup.builder import os_files, packages
from trueup.builder.rules import containerfiles
from trueup.builder.tool import CONTEXT_FILE, EMPTY_FOLDER, Stage
from trueup.core.containers.facts import CONFIG_LABEL
from trueup.core.ignition.image_entries import BASE_FOLDER, COPIES_FILE, etc_copies
from trueup_schemas.builds import Build
from trueup_schemas.ignition import RenderedSpec

SPEC_PATH = "/usr/share/trueup/rendered.json"
"""The path at which an image holds the rendered spec, byte for byte."""
FINAL = "trueup-final"

_MOUNT = "/run/extensions"
_REPOSITORY = "/etc/yum.repos.d/trueup-extensions.repo"


def extensions_image(build: Build, spec: RenderedSpec) -> str:
    """The image to take packages from, if there is one and anything is to be installed."""
    image = build.recipe.extensions_image or spec.base_os_extensions_container_image
    return image if any(packages.commands(spec)) else ""


def configs(build: Build, spec: RenderedSpec, blob: bytes, extensions: str) -> Stage:
    base, copies = build.recipe.base, etc_copies(spec)
    lines, files = [f"FROM {base}"], [(path, copy.mode, copy.data) for path, copy in copies.items()]
    if copies:
        # A node that keeps this image needs both, to undo a copy that a later config has dropped.
        # The first COPY makes /etc if the base has none, as the second would otherwise fail.
        lines = [f"FROM {base} AS base", f"COPY {EMPTY_FOLDER} /etc/", *lines]
        lines.append(f"COPY --from=base /etc {BASE_FOLDER}/etc")
        units = {path: copy.unit for path, copy in copies.items()}
        files.append((COPIES_FILE, 0o600, msgspec.json.encode(units)))
    lines.append(f"ADD {CONTEXT_FILE} /")
    if commands := " && ".join(packages.commands(spec)):
        lines.append(_with_extensions(commands, extensions) if extensions else f"RUN {commands}")
    if installer := [(path, 0o600, data) for path, data in os_files.files(spec).items()]:
        # It runs after the packages are installed, so that a config's file wins over a package's.
        lines.append(f"RUN sh {os_files.SCRIPT}")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, mode, data in [(SPEC_PATH, 0o600, blob), *files, *installer]:
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.mode, entry.size = mode, len(data)
            tar.addfile(entry, io.BytesIO(data))
    return Stage(containerfiles.CONFIGS, "\n".join(lines), archive=archive.getvalue())


def final(build: Build, text: str) -> Stage:
    recipe = build.recipe
    labels = {
        "machineconfig": recipe.config,
        "machineconfigpool": recipe.pool,
        "baseOSContainerImage": recipe.base,
        "releaseversion": recipe.release,
        CONFIG_LABEL: recipe.blob,
        # No two builds share a digest, so pruning one never takes another's image.
        "dev.trueup.build": build.name,
    }
    return Stage(FINAL, containerfiles.completed(text), tuple(i for i in labels.items() if i[1]))


def _with_extensions(commands: str, image: str) -> str:
    settings = (
        f"[trueup-extensions] gpgcheck=0 baseurl=file://{_MOUNT}/usr/share/rpm-ostree/extensions"
    )
    quoted = " ".join(f"'{line}'" for line in settings.split())
    return (
        f"RUN --mount=type=bind,from={image},target={_MOUNT} mkdir -p /etc/yum.repos.d && "
        f"printf '%s\\n' {quoted} > {_REPOSITORY} && {commands} && rm {_REPOSITORY}"
    )
