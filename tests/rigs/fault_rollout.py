"""A rollout during which a test can inject faults, with checks that do not rely on the store.

The drain commands keep a file for each worker that is out of service, which shows whether the
budget was kept. They also block until the test calls `release`, so a fault always lands mid-update.
"""

import contextlib
import itertools
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2

from builders import machine_config
from rigs.fleet import SplitFleet
from rigs.waiting import eventually
from trueup.cli import wiring

SERVICES = tuple(name for name in wiring.names() if name != "cluster")
FILE = "/etc/fault-rollout"
NOTES = "/api/v1/namespaces/default/configmaps"


class FaultRollout(SplitFleet):
    def __init__(self, folder, registry, nodes="worker=3", beat_seconds=10, **options):
        self.out, self._hold, self._seen = folder / "out", folder / "hold", folder / "seen"
        self.out.mkdir()
        drain = (
            "case $TRUEUP_NODE in worker-*) ;; *) exit 0 ;; esac; "
            f"cd {self.out} && touch $TRUEUP_NODE && echo * >> {self._seen} && "
            f"while [ -e {self._hold} ]; do sleep 0.05; done"
        )
        flags = {
            "drain": (
                "--drain-command",
                drain,
                "--undrain-command",
                f"rm -f {self.out}/$TRUEUP_NODE",
            ),
            "builder": ("--insecure-registry", registry.host),
            "gateway": ("--heartbeat-seconds", beat_seconds),
        }
        super().__init__(folder, nodes, flags=flags, **{"services": SERVICES} | options)
        self._numbers = itertools.count()
        self._acknowledged = set()

    def release(self):
        self._hold.unlink(missing_ok=True)

    def reboots(self):
        logs = {name: self.root(name).parent / "actions.log" for name in self.nodes}
        return {
            name: log.read_text().splitlines().count("reboot") if log.exists() else 0
            for name, log in logs.items()
        }

    @contextlib.contextmanager
    def rollout(self):
        """Yield the first node, blocked in its drain. On exit, check how the rollout ended."""
        self.wait()
        contents, before = f"round {next(self._numbers)}", self.reboots()
        self._seen.write_text("")
        self._hold.touch()
        try:
            with self._writing():
                self.apply(machine_config("50-fault-rollout", {FILE: contents}))
                yield eventually(lambda: list(self.out.iterdir()))[0].name
                self.release()
                self._await_writes(1)
            eventually(
                lambda: all(self.read(name, FILE) == contents for name in self.nodes), timeout=100
            )
        finally:
            self.release()
        self.wait()
        eventually(lambda: not list(self.out.iterdir()))
        assert set(self._seen.read_text().splitlines()) == set(self.nodes), "one at a time"
        assert self.reboots() == {name: count + 1 for name, count in before.items()}
        stored = {item["metadata"]["name"] for item in self.get("configmaps")["items"]}
        assert self._acknowledged <= stored

    def _await_writes(self, count):
        enough = len(self._acknowledged) + count
        eventually(lambda: len(self._acknowledged) >= enough)

    @contextlib.contextmanager
    def _writing(self):
        """Write through every API all the while, and note which writes were acknowledged."""
        done, state = threading.Event(), self.directory
        tls = ssl.create_default_context(cafile=state.authority)
        headers = {"Authorization": f"Bearer {state.users.find('admin').token}"}

        def write():
            with httpx2.Client(verify=tls, headers=headers, trust_env=False, timeout=3) as http:
                for port in itertools.cycle(self.api_ports):
                    name = f"note-{next(self._numbers)}"
                    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
                    with contextlib.suppress(httpx2.TransportError):
                        if http.post(f"https://127.0.0.1:{port}{NOTES}", json=note).is_success:
                            self._acknowledged.add(name)
                    if done.wait(0.05):
                        return

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            try:
                self._await_writes(1)
                yield
            finally:
                done.set()
            writer.result()
