"""`trueup run`, as Compose or systemd would use it: set by variables, watched over HTTP."""

import asyncio
import time

import httpx2
import pytest

from rigs.fleet import SplitFleet
from rigs.waiting import eventually
from trueup.runtime.bus import connect
from trueup.trust import accounts

pytestmark = pytest.mark.slow


def test_a_service_is_ready_only_while_it_has_the_store_and_stops_cleanly(tmp_path):
    with SplitFleet(tmp_path, "", services=()) as fleet, httpx2.Client(trust_env=False) as http:
        address = f"127.0.0.1:{fleet.port()}"

        def status(path):
            try:
                return http.get(f"http://{address}/{path}").status_code
            except httpx2.TransportError:
                return None

        fleet.kill("nats")
        settings = {"TRUEUP_STATE": str(fleet.state), "TRUEUP_HEALTH": address}
        gateway = fleet.add("gateway", *fleet.program, "run", "gateway", env=settings)
        eventually(lambda: (status("healthz"), status("readyz")) == (200, 503))
        fleet.start("nats")
        eventually(lambda: status("readyz") == 200)
        fleet.kill("nats")
        eventually(lambda: (status("healthz"), status("readyz")) == (200, 503))
        assert gateway.stop() == 0
        assert "Traceback" not in fleet.logs()


async def revoke_everyone(state, account):
    claims = {"limits": accounts._ACCOUNT, "revocations": {"*": accounts.LONG_AGO}}
    jwt = state.accounts._account(account, "revoked", claims, int(time.time()))
    async with connect(state.bus("system"), "test") as client:
        await client.request("$SYS.REQ.CLAIMS.UPDATE", jwt.encode(), timeout=10)


@pytest.mark.parametrize("account", ["store", "nodes"])
def test_a_service_that_nats_shuts_out_ends_so_that_it_is_started_again(tmp_path, account):
    # The gateway is ready before it connects as the nodes do. A node that has joined proves both.
    with SplitFleet(tmp_path, "worker=1") as fleet:
        gateway, state = fleet.parts["gateway"], fleet.directory
        asyncio.run(revoke_everyone(state, getattr(state.accounts, account)))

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
