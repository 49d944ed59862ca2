"""A throwaway fleet, and a way to run commands against it in front of the reader."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click

CHECKOUT = Path(__file__).resolve().parents[2]
TRUEUP = (sys.executable, "-m", "trueup")
START_SECONDS = 120
STOP_SECONDS = 30


class Failed(Exception):
    """The demo did not do what it was about to claim."""


@dataclass(frozen=True)
class Session:
    state: Path

    def trueup(self, line: str, *, succeeds: bool = True) -> None:
        prompt(f"trueup {line}")
        environment = os.environ | {"KUBECONFIG": str(self.state / "kubeconfig")}
        done = subprocess.run([*TRUEUP, *shlex.split(line)], cwd=CHECKOUT, env=environment)
        if (done.returncode == 0) != succeeds:
            raise Failed(f"`trueup {line}` exited with {done.returncode}")

    def cat(self, node: str, path: str, *, exists: bool = True) -> None:
        """Show a file from a node's root."""
        file = self.state / "nodes" / node / "root" / path.lstrip("/")
        prompt(f"cat {file}")
        if file.exists() != exists:
            raise Failed(f"{path} is {'missing from' if exists else 'on'} {node}")
        click.echo(file.read_text().rstrip() if exists else "(no such file)")


def heading(text: str) -> None:
    click.secho(f"\n== {text}", bold=True, fg="blue")


def prompt(command: str) -> None:
    click.secho(f"\n$ {command}", bold=True)


@contextmanager
def fleet(options: Sequence[str]) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="trueup-demo-") as folder:
        state, log = Path(folder), Path(folder, "dev.log")
        arguments = ["dev", "--state", str(state / "fleet"), "--port", "0", *options]
        prompt(shlex.join(["trueup", *arguments]))
        with log.open("w") as sink:
            # In a session of its own, so that Ctrl-C reaches only us, and we stop it in order.
            dev = subprocess.Popen(
                [*TRUEUP, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        try:
            click.echo(_ready_line(dev, log))
            yield Session(state / "fleet")
        finally:
            _stop(dev)


def _ready_line(dev: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + START_SECONDS
    while dev.poll() is None and time.monotonic() < deadline:
        for line in log.read_text().splitlines():
            if "ready" in line.replace(":", " ").split():
                return line
        time.sleep(0.1)
    raise Failed(f"the fleet did not start:\n{log.read_text()}")


def _stop(dev: subprocess.Popen[bytes]) -> None:
    dev.terminate()
    try:
        dev.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        raise Failed(f"the fleet did not stop within {STOP_SECONDS} s, and was killed") from None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(dev.pid, signal.SIGKILL)
        dev.wait()
