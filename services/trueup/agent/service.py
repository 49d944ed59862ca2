"""Assembles an agent for a real host or a sandbox, and runs it until cancelled."""

import contextlib
import fcntl
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from trueup.agent import images
from trueup.agent.control import ControlPlane
from trueup.agent.hosts.local import LocalHost
from trueup.agent.hosts.sandbox import Sandbox
from trueup.agent.hosts.systemd import Systemd
from trueup.agent.hosts.threads import blocking
from trueup.agent.loop import Agent
from trueup.agent.steps import ROLLBACK_AFTER_SECONDS
from trueup.agent.upgrading import AgentBuilds
from trueup.core.domain.failure import Failure
from trueup.core.runtime.tracing import Tracer


async def run(
    host_kind: str,
    name: str,
    state: Path,
    control: ControlPlane,
    insecure_registries: Iterable[str] = (),
    rollback_after: float = ROLLBACK_AFTER_SECONDS,
    builds: AgentBuilds | None = None,
) -> None:
    host: LocalHost
    insecure = tuple(insecure_registries)
    if host_kind == "systemd":
        host = await blocking(Systemd, state, images.systemd_images(state, insecure))
        pins = images.systemd_pins(state, insecure)
    else:
        host = await blocking(Sandbox, state, images.sandbox_images(state, insecure))
        pins = images.sandbox_pins(state, insecure)
    now = partial(datetime.now, UTC)
    with _exclusive_lock(host.state.root), contextlib.closing(host):
        tracer = Tracer("agent", name)
        await Agent(name, host, control, pins, tracer, now, rollback_after, builds).run()


@contextlib.contextmanager
def _exclusive_lock(state: Path) -> Iterator[None]:
    with (state / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"another agent is using {state}; stop it first") from None
        yield
