"""The fleet that a release left behind: how `record.py` runs it, and how tests open it again."""

import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path

from released import surface
from rigs.fleet import Fleet
from rigs.programs import CHECKOUT, lacking, require, require_root

RELEASE = "6059f2c"
RECORDED = Path(__file__).with_name(RELEASE)
STATE = RECORDED / "test-data-state.tar.gz"
BACKUP = RECORDED / "test-data-backup.tar.gz"

ROLES = ("idle", "draining", "verifying", "stranded")
"""Each has a pool, and one node that the release left in the state of that name.

These names are in the recorded data. "stranded" is the release's word for a failed rollback.
"""
NODES = ",".join(f"{role}=1" for role in (*ROLES, "worker", "master"))
REGISTRY = ("127.60.59.2", 5000)
"""Stored image names hold this loopback address, so it is one that no other test uses."""
REGISTRY_HOST = "{}:{}".format(*REGISTRY)

FILE, ORIGINAL, ORIGINAL_MODE = "/etc/app.conf", "the host's own\n", 0o640
CHECKED_UNIT = "etc/systemd/system/checked.service"
"""A node's health check waits for as long as this file is missing."""


def python_of(source):
    """A command that runs Python with the trueup of another checkout."""
    return ("env", f"PYTHONPATH={source}/services:{source}/schemas", sys.executable)


def old_program(folder):
    """The command that runs the release, which this unpacks from the repository's history."""
    git = (require("git"), "-C", CHECKOUT)
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        lacking(f"this checkout's history lacks the release {RELEASE}; use a full clone")
    archive = subprocess.check_output([*git, "archive", RELEASE, "services", "schemas"])
    (source := folder / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    where = "import trueup, trueup_schemas; print(trueup.__file__, trueup_schemas.__file__)"
    imported = subprocess.check_output([*python_of(source), "-c", where], text=True)
    assert imported.count(str(source)) == 2
    return (*python_of(source), "-m", "trueup")


def new_fleet(folder, drain_command="true", **options):
    flags = ("--insecure-registry", REGISTRY_HOST, "--drain-command", drain_command)
    return Fleet(folder, NODES, flags=flags, **options)


def objects(fleet):
    """All that the API serves, by path, but for Events, which last only a day."""
    with fleet.http() as client:
        return {
            f"{root}/{kind['name']}/{item['metadata'].get('namespace', '')}/"
            f"{item['metadata']['name']}": item
            for root, kind in surface.served(client)
            if "list" in kind["verbs"] and kind["kind"] != "Event"
            for item in client.get(f"{root}/{kind['name']}").json()["items"]
        }


@contextlib.contextmanager
def reopened(folder, *, from_backup=False, **options):
    """Today's trueup on the recorded state folder, or on the backup and the recorded nodes."""
    require_root()  # The recorded hosts' files belong to root.
    fleet = new_fleet(folder, **options)
    members = ("objects.json", "state/nodes", "state/machines") if from_backup else ()
    if from_backup:
        fleet.trueup("restore", BACKUP, "--state", fleet.state)
    subprocess.run(["tar", "-xpzf", STATE, "-C", folder, *members], check=True)
    fleet.recorded = json.loads((folder / "objects.json").read_text())
    with contextlib.ExitStack() as stack:
        # Nothing listens at the registry's address, so no image can be built or pulled unnoticed.
        _reserve(stack, REGISTRY)
        # Tests that run at once would otherwise compete for the recorded ports.
        api, nats = (_reserve(stack, ("127.0.0.1", 0)) for _ in range(2))
        site = (f"--api=https://127.0.0.1:{api}", f"--nats=tls://127.0.0.1:{nats}")
        fleet.trueup("init", "--state", fleet.state, *site)
        yield stack.enter_context(fleet)


def _reserve(stack, address):
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(address)
    return holder.getsockname()[1]
