"""`trueup rotate` in the middle of a rollout, with a node that is offline and a released agent."""

import asyncio
import json
import shutil
import ssl

import httpx2
import nats
import pytest
from nats.aio.client import RawCredentials

from builders import machine_config, rollout_policy
from released.fleets import CHECKED_UNIT, old_program
from rigs.fleet import CORE, SplitFleet
from rigs.programs import require
from rigs.waiting import eventually
from trueup.core.protocol import gateway_client, joining
from trueup.core.trust.keys import uid_of
from trueup.core.trust.state import StateFolder

pytestmark = pytest.mark.slow

SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept"}, "data": {"a": "Yg=="}}


def rotate(fleet, *flags, check=True):
    return fleet.trueup("rotate", "--state", fleet.state, *flags, check=check)


def restart_control_plane(fleet):
    for name in (*CORE, "nats"):
        fleet.parts[name].stop()
    for name in ("nats", *CORE):
        fleet.parts[name].start()
    for name in CORE:
        fleet.parts[name].wait_for("ready")


def on_old_keys(fleet):
    lines = (
        line.partition(" is on the old keys: ")
        for line in rotate(fleet, "--status").stdout.splitlines()
    )
    return {name: why for name, _, why in lines if why}


def token_name(fleet, *flags):
    """Make a join token."""
    return "jointoken/" + json.loads(fleet.token("-o", "json", *flags))["name"]


def nodes(fleet):
    """Each node's uid, which joining again would change, and its boot ID."""
    return {
        node["metadata"]["name"]: (node["metadata"]["uid"], node["status"]["nodeInfo"]["bootID"])
        for node in fleet.get("nodes")["items"]
    }


def accepted_by_nats(fleet, credentials):
    tls = ssl.create_default_context(cafile=fleet.directory.authority)

    async def ignore(_):
        pass

    async def connect():
        client = nats.NATS()
        try:
            await client.connect(
                list(fleet.directory.site.nats),
                user_credentials=RawCredentials(credentials),
                tls=tls,
                allow_reconnect=False,
                error_cb=ignore,
            )
            return True
        except nats.errors.Error as error:
            assert "Authorization Violation" in str(error)
            return False
        finally:
            await client.close()

    return asyncio.run(connect())


def api_answers(fleet, authority):
    tls = ssl.create_default_context(cadata=authority)
    try:
        return httpx2.get(
            f"{fleet.directory.site.api}/healthz", verify=tls, trust_env=False
        ).is_success
    except httpx2.ConnectError as error:
        assert "CERTIFICATE_VERIFY_FAILED" in str(error)
        return False


@pytest.mark.timeout(300)
def test_a_rotation_loses_nothing_and_the_dropped_keys_open_nothing(tmp_path):
    old_trueup = old_program(tmp_path)
    env = {"TRUEUP_NATS_SERVER": require("nats-server-newest"), "TRUEUP_HEARTBEAT_SECONDS": "0.5"}
    with SplitFleet(tmp_path, "worker=2", env=env) as fleet:
        where = ("--host", "sandbox", "--state", fleet.root("old").parent)
        fleet.run(*old_trueup, "join", fleet.token(), "--name", "old", *where)
        fleet.add("agent-old", *old_trueup, "agent", *where)
        fleet.wait("node/old", "Ready")
        fleet.wait()
        early = token_name(fleet)
        old = StateFolder.open(
            shutil.copytree(
                fleet.state, tmp_path / "leaked", ignore=shutil.ignore_patterns("nats", "nodes")
            )
        )
        fleet.kill("agent-worker-1")
        fleet.wait("node/worker-1", "Ready=Unknown")
        joined = nodes(fleet)

        # The rollout stays at its first node for as long as that node lacks the unit.
        fleet.kubectl("patch", "mcp/worker", "--type=merge", '-p={"spec": {"maxUnavailable": 2}}')
        checks = [{"unit": "checked.service", "timeoutSeconds": 600}]
        fleet.apply(SECRET, rollout_policy("checks", healthChecks=checks))
        fleet.apply(machine_config("50-app", {"/etc/app": "new"}))
        [first] = eventually(lambda: [n for n, now in nodes(fleet).items() if now != joined[n]])
        rebooted = nodes(fleet)[first]

        rotate(fleet)
        before_restart = token_name(fleet, "--kubeconfig", old.kubeconfig)
        restart_control_plane(fleet)

        assert api_answers(fleet, old.authority_pem)
        fleet.kubectl("--kubeconfig", old.kubeconfig, "get", "mcp")
        assert not accepted_by_nats(fleet, old.bus("store").credentials)
        assert accepted_by_nats(fleet, old.bus("nodes").credentials)
        for name in fleet.get("nodes")["items"]:
            unit = fleet.root(name["metadata"]["name"]) / CHECKED_UNIT
            unit.parent.mkdir(parents=True, exist_ok=True)
            unit.write_text("[Service]\nExecStart=/bin/true\n")
        eventually(lambda: fleet.get("mcp/worker")["status"]["updatedMachineCount"] == 2)
        assert [fleet.read(name, "/etc/app") for name in joined] == ["new", "new", None]
        eventually(lambda: "node/worker-0" not in on_old_keys(fleet))
        token_name(fleet)
        left = on_old_keys(fleet)
        assert "too old to renew" in left.pop("node/old")
        assert "offline" in left.pop("node/worker-1")
        assert left.keys() == {early, before_restart}
        refused = rotate(fleet, "--drop", check=False)
        assert refused.returncode == 1 and "node/old, node/worker-1" in refused.stderr

        fleet.start("agent-worker-1")
        fleet.wait()
        assert fleet.read("worker-1", "/etc/app") == "new"
        eventually(lambda: "node/worker-1" not in on_old_keys(fleet))
        updated = nodes(fleet)
        assert updated[first] == rebooted

        dropped = rotate(fleet, "--drop", "--force").stdout
        assert "cuts off node/old" in dropped and before_restart in dropped
        too_soon = rotate(fleet, "--status", check=False)
        [message] = too_soon.stderr.splitlines()
        assert too_soon.returncode == 1 and "not with the present keys; restart NATS" in message
        restart_control_plane(fleet)

        assert not api_answers(fleet, old.authority_pem)
        for account in ("system", "store", "nodes"):
            assert not accepted_by_nats(fleet, old.bus(account).credentials)
            assert accepted_by_nats(fleet, fleet.directory.bus(account).credentials)
        stale = joining.credential(fleet.root("old").parent)
        with pytest.raises(gateway_client.Unanswered, match="is not this fleet's server"):
            asyncio.run(log_in(stale))
        cut_off = {"node/old": "it is cut off; run a new join command on it"}
        eventually(lambda: on_old_keys(fleet) == cut_off)
        assert fleet.get("secret/kept")["data"] == SECRET["data"]

        # The host that was left behind keeps its Node when it is joined with a new token.
        fleet.kill("agent-old")
        fleet.join("old")
        for name in joined:
            fleet.wait(f"node/{name}", "Ready")
        assert nodes(fleet) == updated
        assert [uid for uid, _ in updated.values()] == [uid for uid, _ in joined.values()]
        assert "NATS refused" not in fleet.logs()
        fleet.kubectl("delete", "mc/50-app")
        fleet.wait()
        assert [fleet.read(name, "/etc/app") for name in joined] == [None] * 3


async def log_in(credential):
    async with gateway_client.connect_to_gateway(credential, uid_of(credential.key.public)):
        pass
