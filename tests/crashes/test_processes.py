"""kill -9 during a rollout. `FaultRollout` checks the writes, the budget and the outcome."""

import contextlib
import select
import socket
import sys
import threading

import pytest

from builders import machine_config
from rigs import side_workloads
from rigs.fault_rollout import FILE, FaultRollout
from rigs.waiting import eventually

pytestmark = pytest.mark.slow

# An agent that is only told the address in its credential would learn the direct one again.
THROUGH_A_CABLE = """
import functools, runpy
from trueup.agent import link
link.connect = functools.partial(link.connect, servers=("tls://127.0.0.1:{}",))
runpy.run_module("trueup", run_name="__main__")
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, registry):
    with FaultRollout(tmp_path_factory.mktemp("rollout"), registry, beat_seconds=0.5) as fleet:
        yield fleet


@pytest.mark.parametrize("part", ["api", "render", "rollout", "gateway", "drain", "nats", "agent"])
def test_a_rollout_survives_the_death_of(fleet, part):
    with fleet.rollout() as draining:
        part = f"agent-{draining}" if part == "agent" else part
        fleet.kill(part)
        fleet.release()
        if part == "render":  # It has done its share of this rollout, so give it more to miss.
            fleet.apply(machine_config("50-missed", {"/etc/missed": ""}, role="master"))
        fleet.start(part)
    fleet.wait("mcp/master")


def test_a_rollout_and_a_build_survive_the_death_of_the_builder(fleet, registry):
    with fleet.rollout():
        with side_workloads.building(fleet, registry):
            fleet.kill("builder")
        fleet.release()
        fleet.start("builder")
    side_workloads.check_one_image_was_built(fleet, registry)


def test_bootimage_machines_and_races_die_in_a_rollout_and_then_do_what_they_missed(fleet):
    with fleet.rollout():
        fleet.kill("races")
        side_workloads.race(fleet, "20250101")
        fleet.kill("machines")
        fleet.kill("bootimage")
        side_workloads.publish(fleet, "20260101")
        fleet.release()
        for part in ("races", "machines", "bootimage"):
            fleet.start(part)
    side_workloads.check_set_is_on(fleet, "20260101")
    side_workloads.check_machines_run(fleet, 1)
    side_workloads.check_the_race_was_reported_once(fleet)


def test_a_rollout_survives_the_death_of_everything_at_once(fleet):
    with fleet.rollout():
        fleet.release()
        for part in fleet.parts.values():
            part.kill()
        for part in fleet.parts.values():
            part.start()


def test_a_node_that_is_cut_off_keeps_its_slot_and_carries_on_when_it_is_back(fleet):
    with fleet.rollout() as node, Cable(fleet.nats_ports[0]) as cable:
        agent = fleet.parts[f"agent-{node}"]
        direct, pinned = agent.command, THROUGH_A_CABLE.format(cable.port)
        agent.command = [sys.executable, "-c", pinned, *direct[len(fleet.program) :]]
        fleet.restart(f"agent-{node}")
        agent.command = direct
        before = {name: fleet.read(name, FILE) for name in fleet.nodes}

        cable.whole.clear()
        fleet.release()
        eventually(lambda: fleet.condition(f"node/{node}", "Ready")["status"] != "True")
        assert {name: fleet.read(name, FILE) for name in fleet.nodes} == before
        assert [path.name for path in fleet.out.iterdir()] == [node]
        assert fleet.condition("mcp/worker", "Updated")["status"] == "False"

        cable.whole.set()
        fleet.wait()
        fleet.restart(f"agent-{node}")


class Cable:
    """A relay to NATS. While it is not whole, it carries nothing, and neither end is told."""

    def __init__(self, target):
        self.whole = threading.Event()
        self.whole.set()
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._relay)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self.whole.set()
        self._thread.join()

    def _relay(self):
        peers = {}
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._listener)
            while not self._ended.is_set():
                ready = select.select([self._listener, *peers], [], [], 0.05)[0][:1]
                self.whole.wait()
                if ready == [self._listener]:
                    near = stack.enter_context(self._listener.accept()[0])
                    far = stack.enter_context(socket.create_connection(("127.0.0.1", self._target)))
                    peers |= {near: far, far: near}
                elif ready and not _carry(ready[0], peers[ready[0]]):
                    other = peers.pop(ready[0])
                    del peers[other]
                    ready[0].close()
                    other.close()


def _carry(source, sink):
    with contextlib.suppress(OSError):
        data = source.recv(65536)
        sink.sendall(data)
        return data
    return b""
