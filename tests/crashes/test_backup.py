import gzip
import io
import shutil
import tarfile
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from builders import machine_config
from rigs.fleet import Fleet
from rigs.programs import require
from rigs.waiting import eventually
from trueup.cli.commands import restore
from trueup.cli.local_fleet.nats_process import reserved_port
from trueup.core.domain.failure import Failure

pytestmark = pytest.mark.slow

UNSAVED = [
    machine_config(f"50-{name}", {f"/etc/{name}": "unsaved"}, role="master")
    for name in ("late", "later", "latest")
]
OF_A_NEWER_STORE = b'{"format":1,"storeFormat":99,"time":"2026-01-01T00:00:00Z","revision":1}'


def has_taken_in(fleet, config):
    """Whether the pool master has been rendered with the config, and has come to rest."""
    pool = fleet.get("mcp/master")
    sources = [source["name"] for source in pool["spec"]["configuration"]["source"]]
    updated = next(
        condition for condition in pool["status"]["conditions"] if condition["type"] == "Updated"
    )
    return config.key in sources and updated.get("reason", "") in ("OlderStore", "")


def past(fleet):
    questions = ("history", "--diff"), ("blame", "node/worker-0", "/etc/a")
    return [fleet.trueup(*words).stdout for words in questions]


@pytest.fixture(scope="module")
def lost(tmp_path_factory):
    """A fleet that was backed up, changed its master after that, and is now down."""
    with Fleet(tmp_path_factory.mktemp("lost"), "worker=1,master=1") as fleet:
        fleet.apply(machine_config("50-a", {"/etc/a": "saved"}))
        fleet.wait()
        fleet.wait("mcp/master")
        fleet.backup = fleet.folder / "fleet.tar.gz"
        fleet.trueup("backup", fleet.backup)
        fleet.past = past(fleet)
        reader = ("--kubeconfig", fleet.read_only_kubeconfig)
        fleet.refusal = fleet.trueup("backup", fleet.backup, *reader, check=False)
        fleet.apply(*UNSAVED)
        fleet.wait("mcp/master")
        fleet.boots = fleet.boot_ids()
        fleet.last = fleet.get("mcp/master")["metadata"]
    # A restored fleet that found this port taken would move, and so rewrite the credentials.
    with reserved_port(urlsplit(fleet.directory.site.nats[0]).port):
        yield fleet


def test_a_backup_is_for_admins_only(lost):
    assert lost.refusal.returncode and "read-only" in lost.refusal.stderr
    assert lost.backup.stat().st_mode & 0o777 == 0o600
    assert not list(lost.folder.glob(".fleet.tar.gz*"))


@pytest.mark.parametrize("server", ["nats-server", "nats-server-newest"])
def test_nodes_return_to_a_restored_fleet_without_joining_or_rebooting(lost, tmp_path, server):
    fleet = Fleet(tmp_path, "worker=1,master=1", env={"TRUEUP_NATS_SERVER": require(server)})
    fleet.trueup("restore", lost.backup, "--state", fleet.state)
    shutil.copytree(lost.state / "nodes", fleet.state / "nodes", symlinks=True)
    with fleet:
        fleet.wait()
        assert past(fleet) == lost.past and "+saved" in lost.past[0]
        fleet.wait("mcp/master", "NodeDegraded")
        assert "from a backup" in fleet.condition("mcp/master", "NodeDegraded")["message"]
        assert fleet.read("master-0", "/etc/late") == "unsaved"
        master = fleet.get("mcp/master")["metadata"]
        assert master["uid"] == lost.last["uid"]
        assert int(master["resourceVersion"]) > int(lost.last["resourceVersion"])

        # Part of what was lost must not be rolled out, or the node would lose the rest.
        for config in UNSAVED:
            fleet.apply(config)
            eventually(lambda config=config: has_taken_in(fleet, config))
        fleet.wait("mcp/master")
        assert fleet.boot_ids() == lost.boots
        fleet.apply(machine_config("50-a", {"/etc/a": "changed"}))
        fleet.wait()
        assert fleet.read("worker-0", "/etc/a") == "changed"
    for name in fleet.nodes:
        old, new = (site.root(name).parent / "credential.json" for site in (lost, fleet))
        assert old.read_bytes() == new.read_bytes()


def rewritten(data, changes):
    output = io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(data)) as old,
        tarfile.open(fileobj=output, mode="w") as new,
    ):
        members = {member.name: old.extractfile(member).read() for member in old} | changes
        for name, contents in members.items():
            if contents is not None:
                info = tarfile.TarInfo(name)
                info.size = len(contents)
                new.addfile(info, io.BytesIO(contents))
    return gzip.compress(output.getvalue())


def flipped(data):
    """One wrong bit under the old checksum. Some bits of the compressed form change nothing."""
    contents = bytearray(gzip.decompress(data))
    contents[len(contents) // 2] ^= 1
    return gzip.compress(contents)[:-8] + data[-8:]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: rewritten(data, {"backup.json": b'{"format": 99}'}), "has format 99"),
        (lambda data: rewritten(data, {"backup.json": OF_A_NEWER_STORE}), "has format 99"),
        (lambda data: b"", "damaged"),
        (lambda data: data[:-4], "cut short"),
        (flipped, "damaged"),
        (lambda data: rewritten(data, {"end": None}), "cut short"),
        (lambda data: rewritten(data, {"state/trust/../../escaped": b""}), "damaged"),
        (lambda data: rewritten(data, {"blobs/" + "0" * 64: b"other"}), "damaged"),
    ],
)
def test_a_bad_backup_is_refused_before_anything_is_written(lost, tmp_path, spoil, cause):
    file = tmp_path / "bad"
    file.write_bytes(spoil(lost.backup.read_bytes()))
    result = CliRunner().invoke(restore.command, [str(file), "--state", str(tmp_path / "new")])
    assert isinstance(result.exception, Failure) and cause in str(result.exception)
    assert list(tmp_path.iterdir()) == [file]


def test_a_restore_never_replaces_a_control_plane(lost):
    done = lost.trueup("restore", lost.backup, "--state", lost.state, check=False)
    assert done.returncode == 1 and "already holds a control plane" in done.stderr


def test_nothing_runs_on_a_restore_that_was_cut_short_until_it_is_done_again(lost, tmp_path):
    fleet = Fleet(tmp_path)
    (tmp_path / "logs").mkdir()
    words = ("restore", lost.backup, "--state", fleet.state)
    with reserved_port() as port:
        waiting = fleet.add("restore", *fleet.program, *words, f"--nats=tls://127.0.0.1:{port}")
        waiting.wait_for("waiting for NATS")
        waiting.kill()
        refused = fleet.trueup("run", "render", "--state", fleet.state, check=False)
        assert "did not finish" in refused.stderr

        waiting.start().wait_for("waiting for NATS")
        server = ("-c", "nats.conf", "-a", "127.0.0.1", "-p", port)
        nats = fleet.add("nats", require("nats-server"), *server, cwd=fleet.state / "nats")
        try:
            assert waiting.process.wait(60) == 0
        finally:
            waiting.kill()
            nats.kill()
    assert not fleet.directory.restoring.exists()
