"""What the systemd host learns from the name service about users that /etc/passwd may lack."""

import grp
import os

from trueup.agent.hosts.systemd import Systemd

NAMELESS_GID = 2**31 - 5


def test_a_gid_without_a_name_does_not_hide_a_users_other_groups(monkeypatch):
    monkeypatch.setattr(os, "getgrouplist", lambda _user, _gid: [NAMELESS_GID, 0])

    assert Systemd.setting.name_service("initgroups", "root") == [grp.getgrgid(0).gr_name]
