"""File contents and secrets reach the nodes, and nothing that people or collectors read."""

import asyncio
import base64
import json

import pytest

from builders import file, host_config, machine_config, secret_file
from rigs.fleet import Fleet
from trueup.core.protocol import joining
from trueup.core.protocol.credentials import Invitation

MARKER = "xyzzy7plugh7marker"
KEY = "frotz7gnusto7marker"
"""A Secret's value, which even an admin finds only in that Secret."""


def spellings(text):
    """The text itself, and its base64 at each of the three alignments."""
    encoded = (base64.b64encode(bytes(shift) + text.encode()).decode() for shift in range(3))
    return [text, *(form[4:-4] for form in encoded)]


@pytest.mark.slow
def test_a_marker_in_a_file_or_secret_is_in_no_log_span_event_status_or_error(tmp_path, otlp):
    env = otlp.environment | {"TRUEUP_LOG_LEVEL": "debug"}
    with Fleet(tmp_path, "worker=1", env=env) as fleet:
        login = ("--docker-server=r.example", "--docker-username=u", f"--docker-password={MARKER}")
        fleet.kubectl(
            "create", "secret", "docker-registry", "pull-secret", "-n", "openshift-config", *login
        )
        unit = {"name": "a.service", "contents": f"[Service]\nExecStart=/bin/echo {MARKER}\n"}
        user = {"name": "core", "passwordHash": f"$6$salt${MARKER}"}
        fleet.apply(machine_config("50-a", {"/etc/a": MARKER}, units=[unit], users=[user]))
        fleet.wait()
        assert fleet.read("worker-0", "/etc/a") == MARKER

        fleet.kubectl("create", "secret", "generic", "tls", f"--from-literal=key={KEY}")
        web = json.dumps(host_config("web", secret_file("/etc/key", "tls")).manifest())
        planned = fleet.trueup("plan", "--show-private", "-f", "-", stdin=web).stdout
        fleet.trueup("apply", "-f", "-", stdin=web)
        fleet.wait()
        assert fleet.read("worker-0", "/etc/key") == KEY
        with fleet.http() as client:
            accept = {"Accept": "application/vnd.coreos.ignition+json;version=3.4.0"}
            ignition = client.get("/config/worker", headers=accept).raise_for_status().text
        number = json.loads(fleet.trueup("history", "-ojson").stdout)["items"][0]["number"]
        for_admins = {
            "plan": planned,
            "rendered": fleet.kubectl("get", "mc,hostconfigs", "-o", "json").stdout,
            "change": fleet.trueup("undo", number, "--show-private", check=False).stdout,
            "blame": fleet.trueup("blame", "node/worker-0", "/etc/key").stdout,
        }
        assert all("/etc/key" in text for text in for_admins.values()), for_admins
        assert "/etc/key" not in ignition

        broken = file("/etc/b", MARKER)
        broken["contents"]["compression"] = "gzip"
        refused = fleet.trueup(
            "apply",
            "-f",
            "-",
            stdin=json.dumps(machine_config("b", [broken]).manifest()),
            check=False,
        )
        assert refused.returncode == 1
        (fleet.root("worker-0") / "etc/a").write_text(f"drifted {MARKER}")
        fleet.wait(condition="NodeDegraded")
        fleet.apply(machine_config("60-clash", {"/etc/a/below": MARKER}))
        fleet.wait(condition="RenderDegraded")
        token = fleet.token()

        as_reader = ("--kubeconfig", fleet.read_only_kubeconfig)
        places = {
            "errors": refused.stderr,
            "events": fleet.kubectl("get", "events", "-A", "-o", "json").stdout,
            "status": fleet.kubectl(
                "get", "mcp,nodes,machineconfignodes,jointokens", "-o", "json"
            ).stdout,
            "read-only": fleet.kubectl(*as_reader, "get", "mc", "-o", "json").stdout,
            "history": repr(asyncio.run(history(fleet))),
        }
    places |= {"logs": fleet.logs(), "spans": repr(otlp.spans)}
    places["nats"] = (fleet.state / "nats/nats.log").read_text()
    for place in ("status", "logs", "spans", "events", "history"):
        assert "worker-0" in places[place], f"nothing was caught in {place}"
    stored = b"".join(path.read_bytes() for path in (fleet.state / "nats").rglob("*.blk"))
    for_admins["store"] = stored.decode("latin-1")
    assert [at for at, text in for_admins.items() if any(it in text for it in spellings(KEY))] == []
    secrets = [
        *spellings(KEY),
        *spellings(MARKER),
        Invitation.decode(token).seed,
        joining.credential(fleet.root("worker-0").parent).seed,
        fleet.directory.users.find("admin").token,
    ]
    assert [
        place for place, text in places.items() if any(secret in text for secret in secrets)
    ] == []


async def history(fleet):
    async with fleet.store() as store:
        return await store.history.recent()
