"""The release's `trueup backup` and `trueup restore`, with today's control plane."""

import pytest

from released.fleets import old_program
from rigs.fleet import Fleet
from trueup.core.backup import archive

pytestmark = pytest.mark.slow

SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept"}, "data": {"a": "Yg=="}}


def test_the_old_command_saves_a_whole_backup_that_only_todays_restore_loads(tmp_path):
    old_trueup = old_program(tmp_path)
    by_old, by_new = tmp_path / "old.tar.gz", tmp_path / "new.tar.gz"
    with Fleet(tmp_path / "lost", "") as lost, lost.http() as http:
        stored = http.post("/api/v1/namespaces/default/secrets", json=SECRET).json()
        assert "holds the keys" in lost.run(*old_trueup, "backup", by_old).stdout
        lost.trueup("backup", by_new)
    assert archive.unpack(by_old).files == archive.unpack(by_new).files

    fleet = Fleet(tmp_path / "restored", "")
    for file, cause in ((by_new, "has format 2"), (by_old, "trust/accounts.json is damaged")):
        refused = fleet.run(*old_trueup, "restore", file, "--state", fleet.state, check=False)
        assert refused.returncode == 1 and cause in refused.stderr
    assert "from a later release" in (fleet.state / "trust/accounts.json").read_text()
    assert (fleet.state / "restoring").exists() and not (fleet.state / "nats/data").exists()

    fleet.trueup("restore", by_old, "--state", fleet.state)
    with fleet, fleet.http() as http:
        restored = http.get("/api/v1/namespaces/default/secrets/kept").json()
    assert restored["data"] == SECRET["data"]
    assert restored["metadata"]["uid"] == stored["metadata"]["uid"]
    assert fleet.directory.keys == lost.directory.keys
