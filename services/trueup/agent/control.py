"""The protocols through which the agent reaches the world. `service.py` supplies the real parts.

Every method that changes something may be cut short by a crash and called again. An expected
error is a `Failure`, whose text goes into the node's status.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from trueup.agent.rules.fallback import Fallback
from trueup.core.domain.failure import Failure
from trueup.core.ignition.changes import Changes
from trueup.core.ignition.registries.settings import Settings
from trueup_schemas.assignments import (
    Delivery,
    Drift,
    HealthCheck,
    HostFacts,
    PinnedSet,
    PinReport,
    Report,
)
from trueup_schemas.disruption import Action
from trueup_schemas.ignition import EMPTY, RenderedSpec
from trueup_schemas.node_logs import LogAnswer, LogPage
from trueup_schemas.patching import PendingUpdates
from trueup_schemas.targets import Target

RegistryAuth = tuple[bytes, ...]
"""Pull secrets, as Docker configs."""


class Unsupported(Failure):
    """The host cannot do what a target asks. The message says which part."""


def explain(error: Exception) -> str:
    """Describe an error for status. Only a Failure's text is known to quote no file contents."""
    if isinstance(error, Failure):
        return str(error)
    return f"an internal error in the agent ({type(error).__name__}); see its log"


@dataclass(frozen=True)
class Goal:
    """A target and its spec, with this node's values and the Secrets' values put in."""

    target: Target
    spec: RenderedSpec
    is_rollback: bool = False
    """In a rollback, `write` skips what the host can no longer do, and only `verify` fails on it.
    Otherwise the host would stay on a change that may have cut it off from the network."""


UNMANAGED = Goal(Target(config="", blob=""), RenderedSpec(config=EMPTY))
"""The host as it was before its first target."""


@dataclass(frozen=True)
class Inspection:
    drift: tuple[Drift, ...] = ()
    forced: bool = False


class ControlPlane(Protocol):
    """The gateway. Every call times out by itself with a `Failure`, and the agent tries again."""

    async def exchange(self, report: Report, traceparent: str) -> Delivery:
        """Store the report as part of that trace, and return what the node should do."""

    async def fetch(self, digest: str, secret: str = "") -> bytes:
        """Download a blob by its digest or, given `secret`, a Secret's value that it refers to."""

    async def send_log(self, answer: LogAnswer) -> None: ...

    async def changed(self) -> None:
        """Return once the delivery may differ from that of the last exchange. Safe to cancel.

        It returns at once after a notification or a reconnect since that exchange began.
        """

    async def probe(self) -> None:
        """Open a new connection, as an old one may survive a broken DNS or firewall setting."""


class Host(Protocol):
    """A machine, and the agent's own files on it."""

    async def facts(self) -> HostFacts: ...

    async def load(self, name: str) -> bytes | None:
        """Return what was saved under a name, such as the journal or the digest of a spec."""

    async def save(self, name: str, data: bytes) -> None:
        """Store these bytes, atomically and durably."""

    async def prune(self, keep: Collection[Target]) -> None:
        """Drop the specs and OS images of all other targets."""

    async def registry_settings(self, goal: Goal) -> Settings:
        """The registry settings that the host would have once the goal is written."""

    async def stage(self, goal: Goal, auth: RegistryAuth) -> Changes:
        """Fetch and check all that `write` needs, and say what it would change. Safe to cancel."""

    async def write(self, goal: Goal) -> None:
        """Make the disk and the next boot match the goal, from any state, with no network."""

    async def stage_upgrade(self, goal: Goal) -> bool:
        """Download the upgrades of all packages, and say if there are any or a reboot is due."""

    async def upgrade(self, *, on_trial: bool) -> bool:
        """Install the staged upgrades with no network, and return whether a reboot is needed.

        With `on_trial`, the running kernel stays the default until a `try_out` has been kept.
        """

    async def try_out(self, goal: Goal, deadline_seconds: int | None) -> None:
        """Write the goal for one boot only. Any later boot has what the host had before."""

    async def fallback(self, goal: Goal) -> Fallback | None:
        """After a reboot, say why the host did not boot the goal, or None if it did."""

    async def end_trial(self, *, keep: bool) -> None:
        """End the trial, if there is one. If `keep`, what was tried becomes the default."""

    async def act(self, action: Action) -> None:
        """Carry out a DaemonReload, Reload or Restart."""

    async def lacks(self, unit: str) -> bool:
        """Whether the host has no unit of this name. A masked unit counts as present."""

    async def reboot(self) -> None:
        """Reboot the host. A real one ends the agent, and a sandbox gets a new boot ID."""

    async def verify(self, goal: Goal) -> None:
        """Fail unless the disk, the running image and the kernel arguments match."""

    async def settle(self, units: Collection[str]) -> None:
        """Wait for these units to finish starting, and raise if one of them fails."""

    async def check(self, check: HealthCheck) -> None:
        """Try a health check once."""

    async def read_log(self, unit: str, lines: int, after: str) -> LogPage:
        """The last lines of the journal or, given a cursor, the first lines after it."""

    async def addresses(self) -> tuple[str, ...]: ...

    async def pending_updates(self) -> PendingUpdates | None:
        """What a patch run would do, or None if the host cannot tell. It may use the network."""

    async def inspect(self) -> Inspection:
        """How the disk differs from what was last written."""

    async def disturbed(self) -> None:
        """Return once the result of `inspect` may have changed."""


class OsImages(Protocol):
    """A host's OS images, named as in `Target.image`: "" is the one that the host came with.

    They know nothing of managed files. The host writes those both before a switch, for systems
    that carry /etc over, and after the boot, for those that do not.
    """

    async def booted(self) -> str:
        """The running image. This is called often, so it must be cheap."""

    async def pull(self, target: Target, auth: RegistryAuth, settings: Settings | None) -> None:
        """Fetch and check `target.image`, leaving the next boot as it is. Safe to cancel.

        It needs no network for an image that is already here.
        """

    async def switch(self, image: str) -> None:
        """Make the next boot run an image that is here, with no network.

        A rollback is a switch to the image before. A switch to the running one cancels any other.
        """

    async def boot(self) -> None:
        """Stand in for the boot loader: make the chosen image the root. Only a sandbox calls it."""

    async def prune(self, keep: Collection[str]) -> None:
        """Free all but these, the running image and the one that the host came with."""


class Pins(Protocol):
    """A node's pinned container images. Pulls need no grant, and continue during an update."""

    def want(
        self, sets: tuple[PinnedSet, ...], auth: RegistryAuth, settings: Settings | None
    ) -> None:
        """Set the images to keep. This is repeated, mostly unchanged, after an update or a boot.

        `settings` are those of a target that is not written yet. With None, the host's are used.
        """

    async def run(self, on_change: Callable[[tuple[PinReport, ...]], None]) -> None:
        """Pull and keep the wanted images until cancelled, and report every change of status."""
