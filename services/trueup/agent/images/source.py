"""How a node reaches registries, and how it checks an OS image before it is drained for one."""

import platform
from dataclasses import dataclass, replace
from pathlib import Path

from trueup.agent.control import Unsupported
from trueup.agent.files.layout import Layout
from trueup.agent.files.tree import Tree
from trueup.core.containers.facts import CONFIG_LABEL, Auth, Facts
from trueup.core.containers.skopeo import Skopeo
from trueup.core.domain.paths import REGISTRIES
from trueup.core.ignition.registries.settings import LOGINS, Settings, on_node
from trueup_schemas.targets import Target

_MACHINE = platform.machine()
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(_MACHINE, _MACHINE)


@dataclass(frozen=True)
class Source:
    skopeo: Skopeo
    root: Path

    def client_for(self, delivered: Auth, settings: Settings | None) -> tuple[Skopeo, Auth]:
        """The tool and logins to pull with, under a target's settings or else the host's own.

        Logins from the control plane are laid over those in the settings.
        """
        if settings is None:
            as_it_is = Layout(Tree(self.root))
            settings = on_node(as_it_is.read, as_it_is.names)
        elif self.root == Path("/"):
            # Otherwise skopeo would still find a registries.conf that the target removes.
            settings = {REGISTRIES: b"", **settings}
        logins = (*filter(None, map(settings.get, LOGINS)), *delivered)
        return replace(self.skopeo, settings=settings), logins


def check(target: Target, facts: Facts) -> None:
    if facts.architecture != ARCHITECTURE:
        raise Unsupported(
            f"{target.image} is for {facts.architecture}, and this node is {ARCHITECTURE}; "
            "use an image that lists both, or give each architecture a pool of its own"
        )
    if target.layered and facts.labels.get(CONFIG_LABEL) != (target.built_from or target.blob):
        raise Unsupported(f"{target.image} was not built from {target.config}; rebuild it")
