"""Enablement makes and removes the same links as systemctl."""

import subprocess

import pytest

from rigs.agents import goal, sandbox
from rigs.programs import require

FILES = {
    "plain.service": "WantedBy=a.target b.target\nRequiredBy=c.target",
    "alias.service": "Alias=other.service\nAlso=plain.service\n# WantedBy=no.target",
    "reset.service": "WantedBy=no.target\nWantedBy=\nWantedBy=a.target \\\n  b.target",
    "each@.service": "WantedBy=%p-%i.target\nDefaultInstance=first",
}


def links(root):
    found = (root / "etc/systemd/system").rglob("*")
    return {
        str(each.relative_to(root)): each.readlink().name for each in found if each.is_symlink()
    }


@pytest.mark.parametrize("name", [*FILES, "each@second.service"])
async def test_a_unit_is_enabled_and_disabled_as_systemctl_would(tmp_path, name):
    systemctl = [require("systemctl"), f"--root={tmp_path}/theirs/root"]
    with sandbox(tmp_path / "ours") as ours, sandbox(tmp_path / "theirs") as theirs:
        for host in (ours, theirs):
            for unit, install in FILES.items():
                text = f"[Service]\nExecStart=/bin/true\n[Install]\n{install}\n"
                host.tree.put(f"/usr/lib/systemd/system/{unit}", text.encode())
        subprocess.run([*systemctl, "enable", name], check=True)  # noqa: ASYNC221
        await ours.write(goal(units=[{"name": name, "enabled": True}]))
        assert links(ours.tree.root) == links(theirs.tree.root) != {}
        await theirs.write(goal(units=[{"name": name, "enabled": False}]))
        assert links(theirs.tree.root) == {}
