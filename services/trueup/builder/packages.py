"""The shell commands that give an image its config's extensions, kernel type and packages."""

import shlex
from collections.abc import Iterator

from trueup.render.rules.machineconfigs import EXTENSIONS
from trueup_schemas.ignition import RenderedSpec

_KERNELS = {
    "realtime": ("kernel-rt-core", "kernel-rt-modules", "kernel-rt-modules-extra", "kernel-rt-kvm"),
    "64k-pages": (
        "kernel-64k-core",
        "kernel-64k-modules",
        "kernel-64k-modules-core",
        "kernel-64k-modules-extra",
    ),
}
"""The first package of each type shows whether an image has that type already."""
_ANY_KERNEL = "^kernel(-rt|-64k)?(-core|-kvm|-modules(-core|-extra)?)?$"

_TMPFILES = "/usr/lib/tmpfiles.d"
_STATE_DIRECTORIES = {
    "ipsec": {"/var/lib/ipsec": "0700", "/var/lib/ipsec/nss": "0700"},
    "usbguard": {"/var/log/usbguard": "0755"},
}
"""A node keeps its own /var when it changes image, so it never gets what a package put there."""


def commands(spec: RenderedSpec) -> Iterator[str]:
    extensions = sorted(set(spec.extensions))
    if packages := sorted({package for name in extensions for package in EXTENSIONS[name]}):
        yield f"rpm-ostree install {' '.join(packages)}"
    for name in extensions:
        if directories := _STATE_DIRECTORIES.get(name):
            lines = " ".join(f"'d {path} {mode} root root -'" for path, mode in directories.items())
            # This replaces usbguard's own file of that name, which upstream's build also removes.
            yield f"mkdir -p {_TMPFILES} && printf '%s\\n' {lines} > {_TMPFILES}/{name}.conf"
    if kernel := _KERNELS.get(spec.kernel_type):
        yield _swap_kernel(kernel)
    if spec.packages:
        yield _install(spec.packages)


def _install(packages: tuple[str, ...]) -> str:
    """Use whichever manager the base has. The config's files in /etc are there, and must stay."""
    parts = [
        (*name.partition(":")[::2], pin) for name, _, pin in (p.partition("=") for p in packages)
    ]
    rpms = shlex.join(n + f"-{pin}" * bool(pin) + f".{arch}" * bool(arch) for n, arch, pin in parts)
    apt = (
        "apt-get -o APT::Update::Error-Mode=any update && DEBIAN_FRONTEND=noninteractive apt-get "
        "--yes --allow-downgrades --no-remove -o APT::Cmd::Pattern-Only=true "
        f"-o DPkg::Options::=--force-confold install {shlex.join(packages)} && "
        "apt-get clean && rm -rf /var/lib/apt/lists/*"
    )
    complaint = "echo 'the base image has no apt-get, dnf or rpm-ostree' >&2; exit 1"
    return (
        f"if [ -e /etc/debian_version ] && command -v apt-get >/dev/null; then {apt}; "
        f"elif command -v dnf >/dev/null; then dnf --assumeyes install {rpms} && dnf clean all; "
        f"elif command -v rpm-ostree >/dev/null; then rpm-ostree install --idempotent {rpms}; "
        f"else {complaint}; fi"
    )


def _swap_kernel(wanted: tuple[str, ...]) -> str:
    """Remove whichever kernel packages the base has, as naming one that it lacks is an error."""
    installed = f"/usr/bin/rpm -qa --queryformat '%{{NAME}}\\n' | grep -E '{_ANY_KERNEL}'"
    complaint = "echo 'the base image has no kernel package to replace' >&2; exit 1"
    install = " ".join(f"--install {package}" for package in wanted)
    return (
        f"if ! /usr/bin/rpm -q --quiet {wanted[0]}; then old=$({installed}) || {{ {complaint}; }}; "
        f"rpm-ostree override remove $old {install}; fi"
    )
