"""How a node reaches registries, and what it asks of an OS image before it is drained for one."""

import platform
from dataclasses import dataclass
from pathlib import Path

from trueup.agent.control import Unsupported
from trueup.agent.files.tree import Tree
from trueup.containers.facts import CONFIG_LABEL, Auth, Facts
from trueup.containers.skopeo import Skopeo
from trueup.domain.paths import KUBELET_LOGINS
from trueup_schemas.targets import Target

_MACHINE = platform.machine()
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(_MACHINE, _MACHINE)

_OWN_LOGINS = ("/etc/ostree/auth.json", KUBELET_LOGINS)


@dataclass(frozen=True)
class Source:
    skopeo: Skopeo
    root: Path

    def auth(self, delivered: Auth) -> Auth:
        """The host's own logins, overlaid with those from the control plane."""
        return (*filter(None, map(Tree(self.root).get, _OWN_LOGINS)), *delivered)


def check(target: Target, facts: Facts) -> None:
    if facts.architecture != ARCHITECTURE:
        raise Unsupported(
            f"{target.image} is for {facts.architecture}, and this node is {ARCHITECTURE}; "
            "give each architecture a pool of its own"
        )
    if target.layered and facts.labels.get(CONFIG_LABEL) != target.blob:
        raise Unsupported(f"{target.image} was not built from {target.config}; rebuild it")
