"""One `apply` is one change, whatever happens to the link, the client or the API."""

import json
import os
import subprocess

import anyio
import pytest
import yaml
from anyio.from_thread import start_blocking_portal

from builders import machine_config
from rigs.fleet import SplitFleet
from rigs.waiting import eventually, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with SplitFleet(tmp_path_factory.mktemp("fleet"), nodes="worker=2") as fleet:
        fleet.wait()
        yield fleet


class SlowLink:
    """Relays connections to the API, and passes on what the client sends at a fixed rate."""

    def __init__(self, port, bytes_a_second):
        self.port, self.rate, self.sent = port, bytes_a_second, 0

    async def serve(self, *, task_status):
        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
            task_status.started(listener.extra(anyio.abc.SocketAttribute.local_port))
            await listener.serve(self._relay)

    async def _relay(self, client):
        server = await anyio.connect_tcp("127.0.0.1", self.port)
        async with client, server, anyio.create_task_group() as tasks:
            tasks.start_soon(self._copy, server, client, tasks, False)
            await self._copy(client, server, tasks, True)

    async def _copy(self, source, sink, tasks, slowly):
        try:
            while data := await source.receive(8192):
                await anyio.sleep(slowly * len(data) / self.rate)
                await sink.send(data)
                self.sent += slowly * len(data)
        except (anyio.EndOfStream, anyio.BrokenResourceError):
            tasks.cancel_scope.cancel()


@pytest.fixture
def link(fleet, tmp_path):
    link = SlowLink(fleet.api_ports[0], 200_000)
    with start_blocking_portal() as portal:
        serving, port = portal.start_task(link.serve)
        config = yaml.safe_load(fleet.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        link.kubeconfig = tmp_path / "kubeconfig"
        link.kubeconfig.write_text(yaml.safe_dump(config))
        yield link
        serving.cancel()


def saved(folder, label, count, size, *more):
    text = os.urandom(size // 2).hex()
    configs = [machine_config(f"{label}-{n}", {f"/etc/{label}/{n}": text}) for n in range(count)]
    configs[count // 2 : count // 2] = more
    path = folder / f"{label}.json"
    path.write_text("".join(json.dumps(config.manifest()) for config in configs))
    return path


def stored(fleet, label):
    return fleet.kubectl("get", "mc", "-oname").stdout.count(f"/{label}-")


def reboots(fleet):
    logs = (fleet.root(name).with_name("actions.log") for name in fleet.workers)
    return [log.read_text().splitlines().count("reboot") if log.exists() else 0 for log in logs]


def test_twenty_configs_over_a_slow_link_reboot_each_node_once(fleet, link, tmp_path):
    before, path = reboots(fleet), saved(tmp_path, "slow", 20, 40_000)

    done = fleet.trueup("apply", "-f", path, "--kubeconfig", link.kubeconfig)

    fleet.wait()
    assert done.stdout.count(" created\n") == 20 and "sending 20 objects" in done.stderr
    assert reboots(fleet) == [count + 1 for count in before]
    assert all(fleet.read(node, "/etc/slow/19") for node in fleet.workers)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (machine_config("bad", {"relative": ""}), "bad.json:1: MachineConfig/bad: spec.config"),
        (machine_config("bad", fips=True), "bad.json:1: MachineConfig/bad: spec.fips: in pool"),
        (machine_config("bad", {"/etc/bad/1/inner": ""}), "is beneath the file /etc/bad/1"),
    ],
)
def test_with_one_bad_config_among_twenty_nothing_is_stored(fleet, tmp_path, bad, cause):
    changes = fleet.trueup("history").stdout

    done = fleet.trueup("apply", "-f", saved(tmp_path, "bad", 19, 40_000, bad), check=False)

    assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr
    assert (stored(fleet, "bad"), fleet.trueup("history").stdout) == (0, changes)


def test_a_client_that_dies_half_way_stores_nothing(fleet, link, tmp_path):
    path = saved(tmp_path, "cut", 40, 40_000)
    words = [*fleet.program, "apply", "-f", path, "--kubeconfig", link.kubeconfig]
    with subprocess.Popen(words, env=fleet.env, stderr=subprocess.DEVNULL) as client:
        eventually(lambda: link.sent > 600_000)
        client.kill()
    assert stored(fleet, "cut") == 0


async def test_an_api_that_is_killed_half_way_stores_nothing_once_it_is_back(fleet, tmp_path):
    before, path = reboots(fleet), saved(tmp_path, "killed", 2000, 10)
    async with fleet.store() as store:
        applying = fleet.add("apply", *fleet.program, "apply", "-f", path)
        while not await store.read("MachineConfig", "killed-100"):
            assert applying.running
        await anyio.to_thread.run_sync(fleet.kill, "api")
        assert await store.read("Transaction", "open")
        assert not await store.read("MachineConfig", "killed-1999")

        async def rolled_back():
            return not await store.read("Transaction", "open")

        await anyio.to_thread.run_sync(fleet.start, "api")
        await until(rolled_back)

    def check():
        applying.wait_for("the change is stored whole or not at all")
        fleet.wait()
        assert (stored(fleet, "killed"), reboots(fleet)) == (0, before)
        assert "killed" not in fleet.trueup("history").stdout

    await anyio.to_thread.run_sync(check)
