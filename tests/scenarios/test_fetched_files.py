"""Files from Secrets and URLs, with a process for each service, so that render has no key."""

import asyncio
import hashlib
import http.server
import json
import re
import threading
from pathlib import Path

import msgspec
import pytest

from builders import disruption_policy, host_config, secret, secret_file
from rigs.fleet import SplitFleet
from rigs.waiting import eventually
from trueup.agent import link
from trueup.core.domain.failure import Failure
from trueup.core.ignition import fetched
from trueup_schemas.host_configs import HostFile
from trueup_schemas.ignition import RenderedSpec

pytestmark = pytest.mark.slow

MEGABYTE = bytes(range(250)) * 4000


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("fleet"), {"no_proxy": "127.0.0.1"}
    with SplitFleet(folder, nodes="worker=1,master=1", env=env) as fleet:
        fleet.apply(disruption_policy("/etc/web", "/opt"))
        yield fleet


@pytest.fixture(scope="module")
def server():
    """It answers /NAME with as many megabytes as `sizes` has for that name."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            size = server.sizes.get(self.path[1:].partition("?")[0])
            self.send_response(404 if size is None else 200)
            self.end_headers()
            for _ in range(size or 0):
                self.wfile.write(MEGABYTE)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sizes = {}
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def download(server, name, megabytes):
    hashed = hashlib.sha256()
    for _ in range(megabytes):
        hashed.update(MEGABYTE)
    url = f"http://127.0.0.1:{server.server_port}/{name}?token=hush"
    return HostFile(path=f"/opt/{name}", url=url, sha256=hashed.hexdigest(), mode=0o755)


def test_a_secret_reaches_only_its_pool_and_a_rotation_rolls_out_as_planned(fleet):
    boots = fleet.boot_ids()
    fleet.apply(host_config("web", secret_file("/etc/web/key", "tls")))
    fleet.wait(condition="RenderDegraded")
    for value in ("one", "two"):
        asked = json.dumps(secret("tls", key=value).manifest())
        (plan,) = json.loads(fleet.trueup("plan", "-ojson", "-f-", stdin=asked).stdout)["pools"]
        fleet.trueup("apply", "-f-", stdin=asked)
        fleet.wait()
        assert fleet.read("worker-0", "/etc/web/key") == value
        assert fleet.get("mcp/worker")["status"]["configuration"]["name"] == plan["after"]
    assert (fleet.root("worker-0") / "etc/web/key").stat().st_mode & 0o777 == 0o600
    rotation = json.loads(fleet.trueup("history", "-ojson").stdout)["items"][0]["number"]
    assert f"{rotation} by admin" in fleet.trueup("blame", "node/worker-0", "/etc/web/key").stdout

    kept = fleet.root("worker-0").parent / "agent/kept"
    blob = next(kept.glob(f"{plan['after'][-32:]}*.secrets")).stem
    (key,) = fetched.secret_keys(msgspec.json.decode((kept / blob).read_bytes(), type=RenderedSpec))
    own = fleet.get("mcp/master")["status"]["configuration"]["name"][-32:]
    (own_blob,) = (fleet.root("master-0").parent / "agent/kept").glob(f"{own}*")

    async def fetch_as(node, digest):
        async with link.connect(fleet.root(node).parent) as connected:
            try:
                return await connected.fetch(digest, key.version)
            except Failure as error:
                return str(error)

    assert asyncio.run(fetch_as("worker-0", blob)) == b"two"
    assert "not this node's target" in asyncio.run(fetch_as("master-0", blob))
    assert "not in this node's target" in asyncio.run(fetch_as("master-0", own_blob.name))

    fleet.kubectl("delete", "hostconfig/web")
    fleet.wait()
    assert (fleet.read("worker-0", "/etc/web/key"), fleet.boot_ids()) == (None, boots)


def test_a_wrong_download_touches_nothing_names_its_cause_and_clears_by_itself(fleet, server):
    def says(words):
        message = eventually(
            lambda: (
                words in (it := fleet.condition("mcp/worker", "Degraded").get("message", "")) and it
            )
        )
        assert "hush" not in message

    fleet.apply(host_config("tool", download(server, "tool", 4)))
    says("the server answered 404")
    server.sizes["tool"] = 3
    says("has the sha256")
    assert not (fleet.root("worker-0") / "opt").exists()

    server.sizes["tool"] = 4
    fleet.wait()
    assert (fleet.root("worker-0") / "opt/tool").read_bytes() == MEGABYTE * 4


def test_500_mb_arrive_with_the_agent_under_80_mib_and_leave_nothing_behind(fleet, server):
    server.sizes["big"] = 500
    fleet.apply(host_config("big", download(server, "big", 500)))
    fleet.wait()

    assert (fleet.root("worker-0") / "opt/big").stat().st_size == 500_000_000
    status = Path(f"/proc/{fleet.parts['agent-worker-0'].process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s+(\d+) kB", status)[1])
    print(f"the agent's peak was {peak / 1024:.0f} MiB")
    assert peak < 80 * 1024

    for texts in ((), (HostFile(path="/opt/small", text=""),)):
        fleet.apply(host_config("big", *texts))
        fleet.wait()
    folder = fleet.root("worker-0").parent
    eventually(lambda: sum(it.stat().st_size for it in folder.rglob("*")) < 100_000_000)
