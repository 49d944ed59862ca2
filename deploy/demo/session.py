"""A throwaway fleet, and a way to run commands against it while showing them to the reader."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

CHECKOUT = Path(__file__).resolve().parents[2]
TRUEUP = (sys.executable, "-m", "trueup")
WAIT_SECONDS = 120
STOP_SECONDS = 30

T = TypeVar("T")


class Failed(Exception):
    """The demo did not do what it was about to claim."""


class Skipped(Exception):
    """This machine lacks something that a chapter needs."""


@dataclass(frozen=True)
class Session:
    state: Path

    def trueup(self, line: str, *, succeeds: bool = True) -> None:
        """Run a command in front of the reader."""
        prompt(f"trueup {line}")
        self._run(line, succeeds=succeeds)

    def apply(self, manifests: str) -> None:
        """Show manifests that are made on the spot, and apply them."""
        prompt("trueup apply -f - <<EOF")
        click.secho(f"{manifests.strip()}\nEOF", dim=True)
        self._run("apply -f -", input=manifests)

    def ask(self, line: str) -> Any:
        """Run a command with `-o json` out of sight, and give what it prints."""
        return json.loads(self._run(line, stdout=subprocess.PIPE))

    def until(self, probe: Callable[[], T]) -> T:
        """The probe's first true value."""
        deadline = time.monotonic() + WAIT_SECONDS
        while not (value := probe()):
            if time.monotonic() > deadline:
                raise Failed(f"{probe.__qualname__} did not come true in {WAIT_SECONDS} s")
            time.sleep(0.2)
        return value

    def say(self, text: str) -> None:
        click.echo(f"\n{click.wrap_text(text, 90)}")

    def _run(self, line: str, *, succeeds: bool = True, **streams: Any) -> str:
        environment = os.environ | {"KUBECONFIG": str(self.state / "kubeconfig")}
        command = [*TRUEUP, *shlex.split(line)]
        done = subprocess.run(command, cwd=CHECKOUT, env=environment, text=True, **streams)
        if (done.returncode == 0) != succeeds:
            raise Failed(f"`trueup {line}` exited with {done.returncode}")
        return done.stdout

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
    deadline = time.monotonic() + WAIT_SECONDS
    while dev.poll() is None and time.monotonic() < deadline:
        for line in log.read_text().splitlines():
            if line.startswith("trueup is ready"):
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
