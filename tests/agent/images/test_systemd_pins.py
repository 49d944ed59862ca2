"""Pinning on a systemd host, in a temporary root, with scripts for skopeo and systemctl."""

import contextlib
import shutil
import tomllib
from types import SimpleNamespace

import anyio
import pytest

from rigs.waiting import until
from trueup.agent.images import systemd_pins
from trueup.agent.images.storage import DROP_IN
from trueup_schemas.assignments import PinnedSet

IMAGE = f"registry.test/tools@sha256:{'1' * 64}"
MIB = 2**20

SKOPEO = """
for place; do :; done
case $1:$place in
inspect:docker://*) echo '{"layers": [{"digest": "sha256:2", "size": 1048576}]}' ;;
inspect:*) [ -e stored ] || { echo "$place does not resolve to an image ID" >&2; exit 1; } ;;
--tmpdir=*) echo "$place" >>stored ;;
esac
"""
SYSTEMCTL = """
case $* in
"show --property=ActiveState --value crio.service") read -r state <crio; echo "$state" ;;
"reload crio.service") [ ! -e broken ] || { echo Job failed >&2; exit 1; }; echo >>reloads ;;
*) exit 64 ;;
esac
"""


class Host:
    def __init__(self, folder):
        self.folder, self.root, self.free = folder, folder / "root", 50 * MIB
        self.root.mkdir()
        (folder / "crio").write_text("active\n")
        for name, text in (("skopeo", SKOPEO), ("systemctl", SYSTEMCTL)):
            (folder / name).write_text(f"#!/bin/sh\ncd {folder}\n{text}")
            (folder / name).chmod(0o755)

    def lines(self, name):
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / name).read_text().splitlines()
        return []

    async def pin(self, *images):
        """Start an agent, and stop it once it has succeeded or failed. Gives the error."""
        pins, told = systemd_pins(self.folder, root=self.root), []
        pins.want((PinnedSet(name="tools", uid="u", generation=1, images=images),), ())
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pins.run, told.extend)
            await until(lambda: told and (told[-1].error or told[-1].current_generation))
            tasks.cancel_scope.cancel()
        return told[-1].error


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host(tmp_path)
    # Nothing else is on the path, so this machine's own programs are out of reach.
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(total=100 * MIB, free=host.free)
    )
    return host


async def test_crio_is_reloaded_once_for_each_change(host):
    drop_in = host.root / DROP_IN[1:]

    assert [await host.pin(IMAGE), await host.pin(IMAGE)] == ["", ""]

    assert host.lines("stored") == [f"containers-storage:{IMAGE}"]
    assert tomllib.loads(drop_in.read_text()) == {"crio": {"image": {"pinned_images": [IMAGE]}}}
    assert len(host.lines("reloads")) == 1
    assert await host.pin() == ""
    assert (drop_in.exists(), len(host.lines("reloads"))) == (False, 2)


async def test_a_reload_that_failed_is_still_owed_after_a_restart(host):
    (host.folder / "broken").touch()
    assert await host.pin(IMAGE) == "cannot tell CRI-O to keep the images: Job failed"

    (host.folder / "broken").unlink()

    assert (await host.pin(IMAGE), len(host.lines("reloads"))) == ("", 1)


async def test_a_host_where_crio_does_not_run_pins_all_the_same(host):
    (host.folder / "crio").write_text("inactive\n")

    assert (await host.pin(IMAGE), host.lines("reloads")) == ("", [])
    assert (host.root / DROP_IN[1:]).exists()


async def test_a_pull_leaves_the_room_that_the_kubelet_needs(host):
    host.free = 16 * MIB

    assert "the disk cannot spare" in await host.pin(IMAGE)
    assert host.lines("stored") == []
