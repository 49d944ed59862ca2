"""`trueup run`, as Compose or systemd would use it: set by variables, watched over HTTP."""

import asyncio
import re
import time
from dataclasses import replace

import httpx2
import pytest

from rigs.fleet import SplitFleet
from rigs.waiting import eventually
from trueup.cli import wiring
from trueup.core.runtime.bus import connect
from trueup.core.trust import service_keys

pytestmark = pytest.mark.slow


READY, NOT_READY = [200, 200, "1.0"], [200, 503, "0.0"]


@pytest.fixture
def fleet(tmp_path):
    with SplitFleet(tmp_path, "", services=("api",)) as fleet:
        yield fleet


def start_gateway(fleet):
    """The process, and a probe that gives its /healthz, /readyz and metric of readiness."""
    address = f"127.0.0.1:{fleet.port()}"
    settings = {"TRUEUP_STATE": str(fleet.state_of("gateway")), "TRUEUP_HEALTH": address}

    def health():
        with httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http:
            try:
                codes = [http.get(path).status_code for path in ("/healthz", "/readyz")]
                metrics = http.get("/metrics").text
                return codes + re.findall(r'trueup_ready{service="gateway"} (.*)', metrics)
            except httpx2.TransportError:
                return None

    return fleet.add("gateway", *fleet.program, "run", "gateway", env=settings), health


def test_a_service_is_ready_only_while_it_has_the_store_and_stops_cleanly(fleet):
    fleet.kill("nats")
    gateway, health = start_gateway(fleet)
    eventually(lambda: health() == NOT_READY)
    fleet.start("nats")
    eventually(lambda: health() == READY)
    fleet.kill("nats")
    eventually(lambda: health() == NOT_READY)
    assert gateway.stop() == 0
    assert "Traceback" not in fleet.logs()


def test_the_cluster_service_warns_when_it_is_given_no_cluster(fleet):
    idle = fleet.add("cluster", *fleet.program, "run", "cluster", "--state", fleet.state)
    idle.wait_for("there is no cluster to mirror; give --cluster-kubeconfig")


def test_a_gateway_is_ready_only_while_nodes_can_reach_it(fleet):
    state = fleet.directory
    keys = service_keys.issue(state, "gateway", wiring.declared("gateway"))
    # With this right, the gateway would undo the revocation itself.
    service_keys.save(state, replace(keys, revoking=replace(keys.revoking, subject="nobody")))
    tell_nats(state, "nodes", revoked=["*"])
    gateway, health = start_gateway(fleet)
    gateway.wait_for("Authorization Violation")
    assert health() == NOT_READY
    assert "ready" not in gateway.log.read_text()

    tell_nats(state, "nodes", revoked=[])
    gateway.wait_for("ready")
    assert health() == READY


def tell_nats(state, account, revoked):
    jwt = state.keys.account(account).jwt(
        state.keys.operator, revoked=revoked, issued=int(time.time())
    )
    address = state.bus("system")

    async def send():
        async with connect(address, "test") as client:
            await client.request("$SYS.REQ.CLAIMS.UPDATE", jwt.encode(), timeout=10)

    asyncio.run(send())


@pytest.mark.parametrize("account", ["store", "nodes"])
def test_a_service_that_nats_revokes_ends_so_that_it_is_started_again(fleet, account):
    (gateway, _), state = start_gateway(fleet), fleet.directory
    gateway.wait_for("ready")

    tell_nats(state, account, revoked=["*"])

    assert gateway.process.wait(30) == 1
    assert "the connection to NATS has ended for good" in gateway.log.read_text()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({}, "make one with `trueup init`"),
        ({"TRUEUP_HEARTBEAT_SECONDS": "0"}, "--heartbeat-seconds"),
        ({"TRUEUP_HEALTH": "9000"}, "is not HOST:PORT"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, env, cause):
    done = SplitFleet(tmp_path, env=env).trueup("run", "gateway", "--state", tmp_path, check=False)
    assert done.returncode and cause in done.stderr
