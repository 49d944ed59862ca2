"""A whole fleet, whose nodes are also those of a real Kubernetes cluster."""

import pytest

from builders import machine_config
from rigs.fleet import Fleet
from rigs.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def fleet(tmp_path, kubernetes):
    for name in ("worker-0", "worker-1"):
        kubernetes.add_node(name, {"rack": "7"})
    flags = ("--drain-kubeconfig", kubernetes.kubeconfig())
    with Fleet(tmp_path, "worker=2", flags=flags) as fleet:
        fleet.wait()
        yield fleet


def test_a_budget_holds_a_rollout_through_a_crash_until_it_is_relaxed(fleet, kubernetes):
    def status_says(words):
        conditions = fleet.get("mcp/worker")["status"]["conditions"]
        assert any(words in each.get("message", "") for each in conditions), conditions
        return True

    for name in fleet.workers:
        kubernetes.add_pod(f"db-{name}", name, labels={"app": "db"})
    kubernetes.set_budget("db", min_available=2, healthy=2)
    boots = fleet.boot_ids()

    fleet.apply(machine_config("50-motd", {"/etc/motd": "hello"}))

    eventually(lambda: status_says("cannot be evicted: The disruption budget db needs 2 healthy"))
    [held] = filter(kubernetes.cordoned, fleet.workers)
    fleet.restart("dev")
    eventually(lambda: status_says(f"{held} cannot be drained: pod default/db-{held}"))
    assert fleet.condition("mcp/worker", "Updated")["status"] == "False"
    assert [fleet.read(name, "/etc/motd") for name in fleet.workers] == [None, None]
    assert fleet.boot_ids() == boots

    kubernetes.set_budget("db", min_available=0, healthy=2)

    fleet.wait()
    for name in fleet.workers:
        assert fleet.read(name, "/etc/motd") == "hello"
        assert kubernetes.pods(name) == []
        assert not kubernetes.cordoned(name)
        assert fleet.get("node", name)["metadata"]["labels"]["rack"] == "7"

    kubernetes.kubectl("cordon", "worker-1")
    eventually(lambda: status_says("worker-1 is cordoned"))
