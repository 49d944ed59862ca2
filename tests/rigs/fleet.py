"""A whole fleet in real processes, driven as a user would drive it.

    @pytest.fixture(scope="module")
    def fleet(tmp_path_factory):
        with Fleet(tmp_path_factory.mktemp("fleet"), nodes="worker=2") as fleet:
            yield fleet

`Fleet` is `trueup dev`. `SplitFleet` is production's shape: `trueup init`, nats-server, and a
process for each service and agent. A failing test shows the logs of each fleet that is up.
"""

import contextlib
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from rigs.programs import CHECKOUT, require, search_path
from rigs.waiting import LIMIT, eventually, progressed
from trueup.cli.local_fleet.nats_process import reserved_port
from trueup.core.runtime.bus import connect
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.trust.state import StateFolder

TRUEUP = (sys.executable, "-m", "trueup")
CORE = ("api", "render", "rollout", "gateway")
LOG_LINES_SHOWN = 60

_running_fleets = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        report.sections += [(f"Logs of {fleet.folder}", fleet.tails()) for fleet in _running_fleets]
    return report


class ManagedProcess:
    """One process, which can be killed and started again. Its output is appended to `log`."""

    def __init__(self, command, log, env, cwd=None):
        self.command, self.log, self.env, self.cwd = [str(word) for word in command], log, env, cwd
        self.process = None

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        assert not self.running
        with self.log.open("ab") as log:
            self._offset = log.tell()
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                cwd=self.cwd,
            )
        return self

    def wait_for(self, text):
        """Wait until the process has printed this text since it last started."""

        def printed():
            output = self.log.read_bytes()[self._offset :].decode(errors="replace")
            if text not in output and not self.running:
                raise RuntimeError(f"{self.log.stem} ended with {self.process.poll()}:\n{output}")
            assert text in output, output
            return True

        eventually(printed, timeout=100)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(20)
        finally:
            self.kill()


class _Fleet:
    def __init__(self, folder, nodes, env, program):
        self.folder = Path(folder)
        self.state = self.folder / "state"
        self.kubeconfig = self.state / "kubeconfig"
        self.read_only_kubeconfig = self.state / "kubeconfig-read-only"
        self.roles = {
            f"{role}-{index}": role
            for role, _, count in (part.partition("=") for part in nodes.split(",") if part)
            for index in range(int(count))
        }
        self.nodes = list(self.roles)
        self.workers = [name for name, role in self.roles.items() if role == "worker"]
        self.parts = {}
        self.program = tuple(program)
        inherited = {
            name: value
            for name, value in os.environ.items()
            # Without cached bytecode, each process would compile all of trueup as it starts.
            if not name.startswith(("TRUEUP_", "OTEL_", "PYTHONDONTWRITEBYTECODE"))
        }
        self.env = inherited | {"PATH": search_path(), "KUBECONFIG": str(self.kubeconfig)}
        self.env |= {"KUBECACHEDIR": str(self.folder / "kube-cache")} | (env or {})
        self.env.setdefault("TRUEUP_NATS_SERVER", require("nats-server"))
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        _running_fleets.append(self)
        try:
            self._launch()
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, failed, *_):
        if failed:
            print(self.tails())
        _running_fleets.remove(self)
        with self._stack:
            for part in self.parts.values():
                self._stack.callback(part.stop)

    def add(self, name, *command, cwd=None, env=None):
        """Start a further process that ends with the fleet."""
        log = self.folder / "logs" / f"{name}.log"
        self.parts[name] = ManagedProcess(command, log, self.env | (env or {}), cwd).start()
        return self.parts[name]

    def kill(self, name):
        """kill -9 one of `parts`."""
        self.parts[name].kill()

    def start(self, name):
        """Start a part again, and wait until it is ready."""
        self.parts[name].start()
        self._wait_ready(name)

    def restart(self, name):
        self.kill(name)
        self.start(name)

    def _wait_ready(self, name):
        self.parts[name].wait_for("connected" if name.startswith("agent-") else "ready")

    def logs(self):
        return "".join(part.log.read_text(errors="replace") for part in self.parts.values())

    def tails(self):
        lines = {name: part.log.read_text(errors="replace") for name, part in self.parts.items()}
        return "\n".join(
            f"{name}| {line}"
            for name, text in lines.items()
            for line in text.splitlines()[-LOG_LINES_SHOWN:]
        )

    def run(self, *command, stdin=None, check=True):
        """Run any program with this fleet's KUBECONFIG, and return the CompletedProcess."""
        done = subprocess.run(
            [str(word) for word in command],
            input=stdin,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=110,
        )
        assert not check or done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
        progressed()
        return done

    def trueup(self, *words, **options):
        return self.run(*self.program, *words, **options)

    def kubectl(self, *words, **options):
        return self.run(require("kubectl"), *words, **options)

    def apply(self, *manifests, check=True):
        """`kubectl apply` of resources from builders.py, dicts or YAML text."""
        return self.kubectl(
            "apply", "-f", "-", stdin="\n---\n".join(map(_text, manifests)), check=check
        )

    def get(self, *words):
        """`kubectl get ... -o json`, parsed."""
        return json.loads(self.kubectl("get", *words, "-o", "json").stdout)

    def wait(self, what="mcp/worker", condition="Updated", seconds=90):
        self.kubectl("wait", what, f"--for=condition={condition}", f"--timeout={seconds}s")

    def condition(self, what, kind):
        """One condition of an object such as "mcp/worker", or {}."""
        conditions = self.get(what).get("status", {}).get("conditions", ())
        return next((condition for condition in conditions if condition["type"] == kind), {})

    def root(self, node):
        return self.state / "nodes" / node / "root"

    def read(self, node, path):
        """A file on a node, or None."""
        file = self.root(node) / path.lstrip("/")
        return file.read_text() if file.exists() else None

    def boot_ids(self):
        return {
            node["metadata"]["name"]: node["status"].get("nodeInfo", {}).get("bootID")
            for node in self.get("nodes")["items"]
        }

    def token(self, *flags):
        return self.trueup("token", "create", *flags).stdout.strip()

    def join(self, name, token=None):
        """Enrol a sandbox node and start its agent, as the part "agent-NAME"."""
        where = ("--host", "sandbox", "--state", self.root(name).parent)
        self.trueup("join", token or self.token(), "--name", name, *where)
        return self.add(f"agent-{name}", *self.program, "agent", *where)

    @property
    def directory(self):
        return StateFolder.open(self.state)

    def http(self):
        """An administrator's client. Unlike kubectl, it starts no process for a request."""
        state = self.directory
        return httpx2.Client(
            base_url=state.site.api,
            verify=ssl.create_default_context(cafile=state.authority),
            headers={"Authorization": f"Bearer {state.users.find('admin').token}"},
            trust_env=False,
            timeout=LIMIT,
        )

    @contextlib.asynccontextmanager
    async def store(self):
        """The fleet's store itself, to see records that the API does not show."""
        async with connect(self.directory.bus("store"), "test") as client:
            yield JetStreamStore(client)


class Fleet(_Fleet):
    """`trueup dev`, as the part "dev". `flags` are further options for it."""

    def __init__(self, folder, nodes="worker=2", *, flags=(), env=None, program=TRUEUP):
        super().__init__(folder, nodes, env, program)
        self._words = ("dev", "--state", self.state, "--port", "0", "--nodes", nodes, *flags)

    def _launch(self):
        self.add("dev", *self.program, *self._words).wait_for("is ready")

    def _wait_ready(self, name):
        self.parts[name].wait_for("connected" if name.startswith("agent-") else "is ready")


class SplitFleet(_Fleet):
    """The parts are "nats" (or "nats-0" to "nats-2"), each service, and "agent-NODE".

    With `copies=2` there is also "render-2" and so on. `flags` maps a service to its options.
    """

    def __init__(
        self,
        folder,
        nodes="worker=2",
        *,
        services=CORE,
        copies=1,
        cluster=False,
        flags=None,
        env=None,
        program=TRUEUP,
    ):
        super().__init__(folder, nodes, env, program)
        self._services, self._copies, self._flags = services, copies, flags or {}
        self._servers = 3 if cluster else 1
        self.api_ports, self._health = [], {}

    def port(self):
        """A port that stays free for a part, through its restarts."""
        return self._stack.enter_context(reserved_port())

    def metric(self, part, name, **labels):
        """The sum of a service's samples that have this name and these labels."""
        text = httpx2.get(f"http://{self._health[part]}/metrics", trust_env=False).text
        samples = (it for family in text_string_to_metric_families(text) for it in family.samples)
        return sum(
            it.value for it in samples if it.name == name and labels.items() <= it.labels.items()
        )

    def state_of(self, service):
        """A service gets only its own keys, as in production. `machines` keeps sandboxes there."""
        own = self.state / "services" / service
        return own if own.exists() and service != "machines" else self.state

    def _launch(self):
        self.api_ports = [self.port() for _ in range(self._copies)]
        self.nats_ports = [self.port() for _ in range(self._servers)]
        urls = [f"--nats=tls://127.0.0.1:{port}" for port in self.nats_ports]
        api = f"--api=https://127.0.0.1:{self.api_ports[0]}"
        self.trueup("init", "--state", self.state, api, *urls)
        self.start_nats()
        for copy in range(self._copies):
            for service in self._services:
                listen = [f"--listen=127.0.0.1:{self.api_ports[copy]}"] * (service == "api")
                words = (
                    "run",
                    service,
                    "--state",
                    self.state_of(service),
                    *self._flags.get(service, ()),
                )
                name = f"{service}-2" if copy else service
                self._health[name] = f"127.0.0.1:{self.port()}"
                health = {"TRUEUP_HEALTH": self._health[name]}
                self.add(name, *self.program, *words, *listen, env=health)
        for name in self.parts:
            self._wait_ready(name)
        for role in dict.fromkeys(self.roles.values()):
            token = self.token("--role", role, "--uses", len(self.nodes))
            for name in (name for name in self.nodes if self.roles[name] == role):
                self.join(name, token)
        for name in self.nodes:
            self.wait(f"node/{name}", "Ready")

    def start_nats(self):
        program, folder = self.env["TRUEUP_NATS_SERVER"], self.state / "nats"
        if self._servers == 1:
            self.add("nats", program, "-c", "nats.conf", "-a", "127.0.0.1", cwd=folder)
            return
        routes = [f"127.0.0.1:{self.port()}" for _ in self.nats_ports]
        peers = {f"NATS_PEER_{index}": f"tls://{peer}" for index, peer in enumerate(routes, 1)}
        for index, (port, route) in enumerate(zip(self.nats_ports, routes, strict=True)):
            name = f"nats-{index}"
            own = shutil.copytree(folder, self.folder / name)
            shutil.copy(CHECKOUT / "deploy/nats/cluster.conf", own)
            words = ("-c", "cluster.conf", "-a", "127.0.0.1", "-p", port)
            settings = peers | {"NATS_NAME": name, "NATS_CLUSTER_LISTEN": route}
            env = {name: json.dumps(value) for name, value in settings.items()}
            self.add(name, program, *words, cwd=own, env=env)


def _text(manifest):
    if isinstance(manifest, str):
        return manifest
    return yaml.safe_dump(manifest if isinstance(manifest, dict) else manifest.manifest())
