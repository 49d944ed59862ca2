"""Works out what the manifests call for, without using the rules that are under test.

It can be this short because the operator writes only a few shapes of manifest.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from urllib.parse import unquote

import msgspec

from trueup.core.domain.digests import of_values
from trueup.core.domain.view import View
from trueup.core.ignition import fetched
from trueup.core.ignition.contents import file_bytes
from trueup.core.ignition.variables import substitute
from trueup_schemas.assignments import Assignment, FailureReason, Presence, Report
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Secret
from trueup_schemas.drains import ClusterNode
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.ignition import File, RenderedSpec
from trueup_schemas.names import MCO_NAMESPACE, NODE_ROLE_PREFIX, ROLE_LABEL
from trueup_schemas.nodes import Node
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource
from trueup_schemas.targets import Target

Files = Mapping[str, str]
Contents = tuple[str, str, str]
"""A config's blob, an image, and an agent with the patch runs."""

SECRET = "hush"
"""Every file's contents have this word, so that a leak shows."""
RACK = "rack"
ZONE = "zone"
CANARY = "canary"
PER_RACK = f"{SECRET} ${{node.labels.{RACK}}}"
BOOT_FILE = "/etc/boot"
"""A change to it needs a reboot, and only it can stop one."""
LIVE_FILE = "/etc/live"
"""A change to it costs only the restart of a unit."""
KEY_FILE = "/etc/key"
KEY_SECRET = f"{MCO_NAMESPACE}/tls"
KEY_VALUES = tuple(f"{SECRET} key {number}" for number in range(3))
"""The file that comes from a Secret, that Secret, and each value that it may have."""
CLASHING_FILE = "/etc/boot/inner"
"""It lies beneath a file that other configs write."""
GROUP = {f"60-{name}": f"/etc/group-{name}" for name in "abc"}
"""The configs that are only ever written as one change, and the file of each."""
ROLLBACKS = (FailureReason.ROLLED_BACK, FailureReason.ROLLBACK_FAILED)
BASE = "registry.example/base"
PINNABLE = tuple(f"registry.example/app@sha256:{digit * 64}" for digit in "123")
UNPINNABLE = f"registry.example/app@sha256:{'f' * 64}"
BROKEN_STEP = "RUN false"
GOOD_CONTAINERFILES = tuple(f"FROM configs AS final\nRUN install {package}" for package in "ab")
BROKEN_CONTAINERFILES = (f"FROM configs AS final\n{BROKEN_STEP}", "FROM alpine", "RUM install")


class BadContent(StrEnum):
    """File contents that make a simulated host fail in a particular way."""

    CRASH = f"{SECRET}: a unit fails"
    UNHEALTHY = f"{SECRET}: a health check fails"
    NO_NETWORK = f"{SECRET}: the network fails"
    NOT_READY = f"{SECRET}: the kubelet fails"
    UNSUPPORTED = f"{SECRET}: the host cannot do it"
    NO_BOOT = f"{SECRET}: the boot fails"


GOOD_AGENTS = ("1.0", "2.0", "3.0")
RELEASED_AGENT = "0.1.0"
"""It states no capabilities, and would ignore whatever later releases added."""
AGENT_POLICY = "agents"
STEPS_POLICY = "careful"


class BadAgent(StrEnum):
    """Versions of the agent that fail in a particular way."""

    EXITS = "4.0-exits"
    HANGS = "4.0-hangs"
    OFFLINE = "4.0-offline"


def agent_version(view: View) -> str:
    policy = view.get(RolloutPolicy, AGENT_POLICY)
    return policy.spec.agent_version if policy else ""


@dataclass(frozen=True)
class DesiredState:
    files: Files
    containerfile: str | None
    pins: frozenset[str]
    lacks_a_secret: bool

    @property
    def renders(self) -> bool:
        clashes = any(path.rpartition("/")[0] in self.files for path in self.files)
        return not (clashes or self.lacks_a_secret)

    @property
    def builds(self) -> bool:
        return self.containerfile not in BROKEN_CONTAINERFILES

    def files_on(self, node: Node) -> Files:
        own = f"{SECRET} {node.metadata.labels.get(RACK)}"
        return {path: own if text == PER_RACK else text for path, text in self.files.items()}


def desired_state(view: View, pool: str) -> DesiredState:
    def selected(resource: Resource) -> bool:
        return resource.metadata.labels[ROLE_LABEL] in ("worker", pool)

    configs = sorted(filter(selected, view.all(MachineConfig).values()), key=lambda c: c.key)
    layered, sets = view.get(MachineOSConfig, pool), view.all(PinnedImageSet).values()
    wants_key, secret = (
        any(map(selected, view.all(HostConfig).values())),
        view.get(Secret, KEY_SECRET),
    )
    key = {KEY_FILE: secret.data["key"].decode()} if wants_key and secret else {}
    return DesiredState(
        dict(map(file_of, configs)) | key,
        layered.spec.container_file[0].content if layered else None,
        frozenset(i.name for pins in filter(selected, sets) for i in pins.spec.pinned_images),
        wants_key and not secret,
    )


def file_of(config: MachineConfig) -> tuple[str, str]:
    (file,) = (config.spec.config or {})["storage"]["files"]
    return file["path"], unquote(file["contents"]["source"].removeprefix("data:,"))


def files_of(spec: RenderedSpec) -> Files:
    return {file.path: _text(file) for file in spec.config.storage.files}


def _text(file: File) -> str:
    """A rendered config has only the version of a Secret's value."""
    if not isinstance(key := fetched.origin(file), fetched.SecretKey):
        return file_bytes(file).decode()
    by_version = {of_values(KEY_SECRET, "key", text.encode()): text for text in KEY_VALUES}
    return by_version[key.version]


@lru_cache(maxsize=256)
def files_in(blob: bytes, values: tuple[tuple[str, str], ...] | None = None) -> Files:
    """The files of a rendered config, with a node's values if they are given."""
    spec = msgspec.json.decode(blob, type=RenderedSpec)
    return files_of(spec if values is None else substitute(spec, dict(values)))


def contents(target: Target) -> Contents:
    return target.blob, target.image, target.agent + "".join(target.patches)


def has_steps(view: View) -> bool:
    return any(policy.spec.steps for policy in view.all(RolloutPolicy).values())


def pool_of(view: View, node: Node) -> MachineConfigPool:
    pools = view.all(MachineConfigPool)
    infra = f"{NODE_ROLE_PREFIX}infra" in node.metadata.labels
    return pools["infra" if infra and "infra" in pools else "worker"]


def members(view: View, pool: str) -> list[Node]:
    return [node for node in view.all(Node).values() if pool_of(view, node).key == pool]


def budgets(view: View, node: Node) -> Iterator[tuple[str, int, list[Node]]]:
    """Each budget that covers a node: its owner, its size, and the nodes that share it."""

    def size(written: int | str | None, nodes: list[Node]) -> int:
        count = len(nodes) * int(written[:-1]) // 100 if isinstance(written, str) else written
        return count or 1

    pool = pool_of(view, node)
    nodes = members(view, pool.key)
    yield f"pool {pool.key}", size(pool.spec.max_unavailable, nodes), nodes
    for policy in view.all(RolloutPolicy).values():
        if policy.spec.max_unavailable is not None:
            nodes = list(view.all(Node).values())
            yield f"RolloutPolicy {policy.key}", size(policy.spec.max_unavailable, nodes), nodes
        if (topology := policy.spec.topology) and topology.max_unavailable is not None:
            zone = node.metadata.labels.get(ZONE)
            nodes = [n for n in view.all(Node).values() if n.metadata.labels.get(ZONE) == zone]
            yield f"the zone {zone}", size(topology.max_unavailable, nodes), nodes


def is_cordoned(view: View, node: Node) -> bool:
    seen = view.get(ClusterNode, node.key)
    return node.spec.unschedulable or bool(seen and seen.cordoned)


def known_to_be_out(view: View, node: Node) -> bool:
    """Whether the store says that a node is out of service, whatever trueup does next."""
    report, presence = view.get(Report, node.key), view.get(Presence, node.key)
    seen = view.get(ClusterNode, node.key)
    if not (report and presence and presence.online) or is_cordoned(view, node):
        return True
    return rollback_failed(report) or bool(seen and not seen.ready)


def rollback_failed(report: Report) -> bool:
    return bool(report.failure and report.failure.reason == FailureReason.ROLLBACK_FAILED)


def open_grant(view: View, name: str) -> Assignment | None:
    """Find the grant that a node has been given and has not answered yet, if any."""
    assignment, report = view.get(Assignment, name), view.get(Report, name)
    if assignment and assignment.granted and not (report and report.serial >= assignment.serial):
        return assignment
    return None
