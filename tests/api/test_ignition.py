import base64
import gzip
import hashlib
import json
import subprocess

import msgspec
import pytest
from msgspec.structs import replace

from builders import file, machine_config, pool
from rigs.programs import require
from trueup.api.rules.admission.parsing import parse
from trueup.api.rules.joining import safe_target
from trueup.core.documents import fields
from trueup.core.domain.refusal import Refused
from trueup.core.ignition import contents, legacy
from trueup.core.ignition.first_boot import first_boot, negotiate
from trueup.core.ignition.versions import lift
from trueup.render.rules.rendering import render
from trueup_schemas.assignments import Assignment
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.names import FIRST_BOOT_FILE
from trueup_schemas.pools import MachineConfigPool

TYPE = "application/vnd.coreos.ignition+json"


@pytest.mark.parametrize(
    ("accept", "served"),
    [
        ("", "2.2.0"),
        ("*/*", "2.2.0"),
        (f"{TYPE}; version=2.4.0, {TYPE}; version=1; q=0.5, */*; q=0.1", "2.2.0"),
        (f"{TYPE};version=3.0.0, */*;q=0.1", "3.0.0"),
        (f"{TYPE};version=3.2.7", "3.2.0"),
        (f"{TYPE};version=3.6.0, */*;q=0.1", "3.6.0"),
        (f"{TYPE};version=3.6.0-experimental", "3.5.0"),
        (f"{TYPE};version=3.10.0-experimental", "3.6.0"),
        (f"{TYPE};version=3.1.0;q=0.2, {TYPE};version=3.4.0;q=0.9", "3.4.0"),
        (f"{TYPE};version=4.0.0, {TYPE};version=3.3.0;q=nonsense", "3.3.0"),
        (f"{TYPE};version=2.1.0", None),
        (f"{TYPE};version=4.0.0", None),
    ],
)
def test_the_version_is_one_that_the_client_accepts(accept, served):
    assert negotiate(accept) == served


def everything():
    zipped = {
        "source": "data:;base64," + base64.b64encode(gzip.compress(b"packed")).decode(),
        "compression": "gzip",
        "verification": {"hash": "sha256-" + hashlib.sha256(b"packed").hexdigest()},
    }
    config = machine_config(
        "50-all",
        [
            file("/etc/motd", "hello", overwrite=False, user={"name": "core"}),
            {"path": "/etc/zipped", "contents": zipped, "mode": 0o600},
            {"path": "/etc/hosts", "append": [{"source": "data:,more"}]},
        ],
        storage={
            "directories": [{"path": "/etc/app", "overwrite": True}],
            "links": [{"path": "/etc/localtime", "target": "/usr/share/zoneinfo/UTC"}],
        },
        units=[
            {"name": "a.service", "enabled": True, "contents": "[Install]\nWantedBy=b.target\n"}
        ],
        users=[{"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 AAAA"]}],
    )
    own = machine_config("60-own", {"/etc/name": "${node.name}"})
    own = replace(own, metadata=replace(own.metadata, annotations={"trueup.dev/per-node": "true"}))
    return msgspec.json.decode(render("worker", [config, own]).data, type=RenderedSpec)


@pytest.mark.parametrize("version", ["3.0.0", "3.1.0", "3.2.0", "3.3.0"])
def test_ignitions_own_validator_finds_nothing(version):
    served = json.dumps(first_boot(everything(), version))
    done = subprocess.run(
        [require("ignition-validate"), "-"], input=served, text=True, capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.parametrize("version", ["2.2.0", "3.0.0", "3.5.0", "3.6.0"])
def test_each_version_writes_the_same_and_leaves_the_rest_to_the_agent(version):
    served = first_boot(everything(), version)
    assert served["ignition"]["version"] == version
    storage = lift(served).storage
    written = {entry.path: contents.file_bytes(entry) for entry in storage.files}
    note = msgspec.json.decode(written.pop(FIRST_BOOT_FILE), type=RenderedSpec)
    assert written == {"/etc/motd": b"hello", "/etc/zipped": b"packed"}
    assert {entry.path for entry in note.config.storage.files} == set(written)
    assert all(entry.overwrite for entry in (*storage.files, *storage.links))
    assert not any(entry.overwrite for entry in storage.directories)


def test_version_2_gets_filesystems_and_modes():
    served = first_boot(everything(), "2.2.0")
    assert not list(fields.check(served, legacy.Config))
    motd = next(entry for entry in served["storage"]["files"] if entry["path"] == "/etc/motd")
    assert (motd["filesystem"], motd["mode"]) == ("root", 0o644)


@pytest.mark.parametrize("version", ["2.2.0", "3.1.0"])
def test_what_an_old_version_cannot_say_is_refused_and_never_dropped(version):
    config = machine_config("50-luks", storage={"luks": [{"name": "data", "device": "/dev/vdb"}]})
    with pytest.raises(Refused, match=f"storage.luks: is not supported by Ignition {version}"):
        first_boot(render("worker", [config]).spec, version)


def test_a_config_of_version_3_6_is_served_as_that_with_its_special_mode_bits():
    manifest = machine_config("50-a", [file("/usr/local/bin/a", mode=0o4755)]).manifest()
    older = render("worker", [parse(manifest).resource])
    manifest["spec"]["config"]["ignition"]["version"] = "3.6.0"
    newer = render("worker", [parse(manifest).resource])
    served = first_boot(newer.spec, negotiate(f"{TYPE};version=3.6.0"))
    assert (served["ignition"]["version"], served["storage"]["files"][0]["mode"]) == (
        "3.6.0",
        0o4755,
    )
    assert newer.rendering.target == older.rendering.target


def test_a_pin_that_only_3_6_knows_is_not_served_to_3_5():
    custom = {"pin": "pkcs11", "config": "{}"}
    luks = [{"name": "data", "device": "/dev/vdb", "clevis": {"custom": custom}}]
    spec = render("worker", [machine_config("50-luks", storage={"luks": luks})]).spec
    assert first_boot(spec, "3.6.0")["storage"]["luks"] == luks
    with pytest.raises(Refused, match=r"custom.pin: is not supported by Ignition 3.5.0"):
        first_boot(spec, "3.5.0")


def test_a_stored_unit_that_ignition_rejects_still_renders_but_is_not_served():
    unit = {"name": "nap.service", "contents": "[Service]\nExecStart=/bin/sleep \\ \n  30\n"}
    spec = render("worker", [machine_config("50-nap", units=[unit])]).spec
    with pytest.raises(Refused, match="line 2 has a space after its backslash"):
        first_boot(spec, "3.4.0")


def served(table):
    return safe_target(table, table.get(MachineConfigPool, "worker"))


def test_a_new_config_is_served_once_a_node_runs_it_and_until_one_fails(table):
    table.fleet(3)
    old = served(table)
    table.change()
    new = table.get(Assignment, "worker-0").target
    assert served(table) == old != new
    table.finishes("worker-0")
    assert served(table) == new
    table.fails("worker-1")
    assert served(table) == old


def test_a_paused_pool_serves_its_last_good_config(table):
    table.fleet(2)
    old = served(table)
    table.change()
    table.finishes("worker-0")
    table.apply(pool(paused=True))
    assert served(table) == old


def test_an_empty_pool_serves_its_newest_config(table):
    table.fleet(0)
    old = served(table)
    table.change()
    assert served(table) not in (old, None)
