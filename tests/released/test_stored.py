"""Today's trueup opens what the release stored, and carries on from there."""

import json
import shutil
import tarfile

import msgspec
import pytest

from released import fleets, surface
from released.fleets import BACKUP, CHECKED_UNIT, FILE, RECORDED, STATE
from trueup_schemas import catalog


def lost(old, new, path=""):
    """The paths of the values in `old` that `new` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [gap for key in old for gap in lost(old[key], new.get(key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [gap for pair in zip(old, new, strict=True) for gap in lost(*pair, f"{path}[]")]
    return [] if old == new else [path]


def members(file):
    with tarfile.open(file) as archive:
        return {
            member.name: archive.extractfile(member).read() for member in archive if member.isfile()
        }


def test_every_record_and_blob_reads_back_whole():
    backup = members(BACKUP)
    lines = [json.loads(text) for text in backup["records.jsonl"].splitlines()]
    assert len({entry["kind"] for entry in lines}) >= 30
    for line in lines:
        record = msgspec.json.decode(
            json.dumps(line["record"]), type=catalog.records()[line["kind"]]
        )
        assert record.key == line["key"]
        assert not lost(line["record"], json.loads(msgspec.json.encode(record)), line["kind"])
        for digest in record.blobs():
            assert f"blobs/{digest}" in backup


@pytest.fixture
def fleet(tmp_path):
    with fleets.reopened(tmp_path) as fleet:
        yield fleet


def lasting(manifest):
    """An object without what changes as nodes reconnect and finish their updates."""
    metadata = {
        key: value for key, value in manifest["metadata"].items() if key != "resourceVersion"
    }
    if manifest["kind"] in ("Node", "MachineConfigNode"):
        return {"metadata": {key: metadata.get(key) for key in ("uid", "labels")}}
    return {key: value for key, value in manifest.items() if key != "status"} | {
        "metadata": metadata
    }


def assert_untouched(fleet, *folders):
    """The nodes in these folders have not joined again, rebooted or restarted a unit."""
    signs = {
        name: data
        for name, data in members(STATE).items()
        if name.startswith(folders) and name.endswith(("boot-id", "actions.log", "credential.json"))
    }
    assert len(signs) == 3 * len(folders)
    for name, data in signs.items():
        found = (fleet.folder / name).read_bytes()
        if name.endswith("credential.json"):  # A node renews its JWT, and keeps its key.
            found, data = (json.loads(text)["seed"] for text in (found, data))
        assert found == data, name


def assert_undo_restores_the_original(fleet, role):
    fleet.kubectl("delete", f"mc/70-{role}")
    fleet.wait(f"mcp/{role}")
    file = fleet.root(f"{role}-0") / FILE[1:]
    assert file.read_text() == fleets.ORIGINAL
    assert file.stat().st_mode & 0o777 == fleets.ORIGINAL_MODE
    assert not fleet.get(f"node/{role}-0")["spec"].get("unschedulable")


@pytest.mark.slow
def test_the_http_api_is_still_there(fleet):
    released = json.loads((RECORDED / "http-api.json").read_text())
    assert surface.breaks(released, surface.http_api(fleet)) == []


def assert_nothing_is_lost_disrupted_or_built(fleet):
    # The draining node is updated only once today's services are all at work.
    for pool in ("draining", "idle", "worker", "master"):
        fleet.wait(f"mcp/{pool}")

    today = fleets.objects(fleet)
    pools = [item for item in fleet.recorded.values() if item["kind"] == "MachineConfigPool"]
    wanted = {pool["spec"]["configuration"]["name"] for pool in pools}
    for path, old in fleet.recorded.items():
        name = old["metadata"]["name"]
        if name.startswith("rendered-") and name not in wanted:
            continue  # An earlier rendered config is deleted once no node needs it.
        assert lost(lasting(old), today.get(path), path) == []
        if old["kind"] == "MachineOSBuild":
            assert lost(old["status"], today[path]["status"], path) == []
    made = ("MachineConfig", "MachineOSBuild", "Machine", "Node")
    assert {path for path, item in today.items() if item["kind"] in made} <= fleet.recorded.keys()
    nodes = (f"state/nodes/{role}-0/" for role in ("idle", "worker", "master"))
    assert_untouched(fleet, *nodes, "state/nodes/web-")
    assert fleet.read("idle-0", FILE) == "first"


@pytest.mark.slow
def test_an_upgrade_keeps_every_object_disrupts_no_node_and_builds_no_image(fleet):
    assert_nothing_is_lost_disrupted_or_built(fleet)
    assert_undo_restores_the_original(fleet, "idle")


@pytest.mark.slow
def test_a_restore_keeps_every_object_disrupts_no_node_and_builds_no_image(tmp_path):
    with fleets.reopened(tmp_path, from_backup=True) as fleet:
        # After any restore, a node that is not on its target waits for a repair.
        fleet.wait("mcp/draining", "NodeDegraded")
        assert fleet.read("draining-0", FILE) == "first"
        fleet.kubectl("annotate", "node/draining-0", "trueup.dev/repair=1")
        assert_nothing_is_lost_disrupted_or_built(fleet)
        assert_undo_restores_the_original(fleet, "idle")


@pytest.mark.slow
def test_agents_finish_the_updates_that_the_release_began_and_can_undo_them(fleet):
    assert fleet.condition("mcp/verifying", "Updated")["status"] == "False"
    unit = fleet.root("verifying-0") / CHECKED_UNIT
    unit.parent.mkdir(parents=True, exist_ok=True)
    unit.write_text("[Service]\nExecStart=/bin/true\n")
    for role in ("verifying", "draining"):
        fleet.wait(f"mcp/{role}")
        assert fleet.read(f"{role}-0", FILE) == "second"
    assert_untouched(fleet, "state/nodes/verifying-0/")  # It had rebooted already.
    for role in ("verifying", "draining"):
        assert_undo_restores_the_original(fleet, role)


@pytest.mark.slow
def test_an_agent_recovers_from_a_rollback_that_failed_under_the_release(fleet):
    fleet.wait("mcp/stranded", "NodeDegraded")
    assert "the rollback failed" in fleet.condition("mcp/stranded", "NodeDegraded")["message"]
    assert fleet.get("node/stranded-0")["spec"]["unschedulable"]

    shutil.rmtree(fleet.root("stranded-0") / FILE[1:])
    fleet.kubectl("delete", "rolloutpolicy/stranded")
    fleet.kubectl("annotate", "node/stranded-0", "trueup.dev/repair=1")
    fleet.wait("mcp/stranded")
    assert fleet.read("stranded-0", FILE) == "second"
    assert_undo_restores_the_original(fleet, "stranded")
