"""Users and groups on every host. test_ordinary_work.py runs this again with the real useradd."""

import contextlib
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from builders import file
from rigs.agents import goal, sandbox
from rigs.programs import require_root
from trueup.agent import images
from trueup.agent.accounts.programs import SandboxTools, ShadowUtils
from trueup.agent.accounts.tables import FILES
from trueup.agent.control import UNMANAGED, Goal, Unsupported
from trueup.agent.hosts.systemd import Systemd
from trueup_schemas.assignments import Drift
from trueup_schemas.ignition import User

IS_REAL = os.environ.get("TRUEUP_TEST_HOST") == "systemd"
KEY, HASH = "ssh-ed25519 AAAA", "$6$salt$abcdef"
OPS = {"name": "ops", "gid": 3000}


@pytest.fixture
async def host(tmp_path):
    """It has the user `own`, in the group `crew`. An undo must leave its accounts as they were."""
    if IS_REAL and os.environ.get("container") != "trueup-test":  # noqa: SIM112
        sys.exit("the systemd host is tested only in a container")
    real = IS_REAL and contextlib.closing(Systemd(tmp_path, images.systemd_images(tmp_path)))
    with real or sandbox(tmp_path / "node") as host:
        host.tools = tools = (ShadowUtils if IS_REAL else SandboxTools)(host.tree)
        if not user(host, "own"):
            tools.add_group("crew", 1600, system=False)
            tools.add_user(User(name="own", uid=1500), None)
            tools.change("user", "own", "groups", "crew")
            tools.change("user", "own", "password", "$6$own")
            tools.change("user", "own", "expiredate", "30000")
        before = accounts(host)
        yield host
        await host.write(UNMANAGED)
        assert accounts(host) == before


def accounts(host):
    tables = host.tools.read()
    kinds = ("user", "group")
    return {(kind, n): tables.get(kind, n) for kind in kinds for n in tables.ids(kind).values()}


def user(host, name):
    return host.tools.read().get("user", name)


async def apply(host, wanted):
    before = [host.tree.get(path) for path in FILES]
    changes = await host.stage(wanted, ())
    assert [host.tree.get(path) for path in FILES] == before
    await host.write(wanted)
    await host.verify(wanted)
    assert not await host.stage(wanted, ())
    return changes


async def test_a_user_comes_with_a_group_keys_and_files_and_leaves_a_home_behind(host):
    require_root()
    fields = {"gecos": "-Ann", "shell": "/bin/false", "groups": ["ops", "crew"]}
    ann = {"name": "ann", "sshAuthorizedKeys": [KEY], "passwordHash": HASH, **fields}
    owned = file("/etc/anns", "x", user={"name": "ann"}, group={"name": "ops"})
    wanted = goal([owned], users=[ann], groups=[OPS | {"passwordHash": HASH}])
    assert (await apply(host, wanted)).users == {"ann", "group ops"}
    made = user(host, "ann")
    assert [made[it] for it in ("comment", "shell", "groups", "gid", "password")] == [
        *("-Ann", "/bin/false", "crew,ops", "ann", HASH)
    ]
    facts = (host.tree.root / "etc/anns").stat()
    assert (facts.st_uid, facts.st_gid) == (int(made["uid"]), 3000)
    host.tree.put("/home/ann/notes", b"hers")

    await apply(host, goal(users=[{"name": "bob"}]))
    assert (user(host, "ann"), host.tree.get("/home/ann/notes")) == (None, b"hers")
    assert not host.tree.names("/home/ann/.ssh")

    # Nobody else is handed her ID, and with it her home.
    await apply(host, goal())
    await apply(host, goal(users=[{"name": "cy"}]))
    assert user(host, "cy")["uid"] != made["uid"]
    await apply(host, wanted)
    assert user(host, "ann") == made


async def test_a_field_that_is_dropped_gets_its_earlier_value(host):
    own = user(host, "own")
    given = {"shell": "/bin/false", "groups": ["ops"], "primaryGroup": "crew", "uid": 1501}
    await apply(host, goal(users=[{"name": "own", "sshAuthorizedKeys": [KEY]}]))
    keyed = {"name": "own", "sshAuthorizedKeys": [KEY], **given}
    await apply(host, goal(users=[keyed], groups=[OPS, {"name": "crew", "gid": 1601}]))
    changed = {"shell": "/bin/false", "groups": "ops", "gid": "crew", "uid": "1501"}
    assert user(host, "own") == own | changed
    await apply(host, goal(users=[{"name": "own", "shell": "/bin/false"}]))
    assert user(host, "own") == own | {"shell": "/bin/false"}


async def test_accounts_that_must_not_exist_go_and_come_back_whole(host):
    absent = {"shouldExist": False}
    users = [{"name": "own", "sshAuthorizedKeys": [KEY], **absent}, {"name": "never", **absent}]
    with contextlib.ExitStack() as stack:
        if IS_REAL:
            process = stack.enter_context(subprocess.Popen(["sleep", "60"], user=1500))  # noqa: ASYNC220
            stack.callback(process.kill)
        await apply(host, goal(users=users, groups=[{"name": "crew", **absent}]))
    assert not {("user", "own"), ("group", "own"), ("group", "crew")} & accounts(host).keys()
    assert "own" in host.tree.names("/home")


async def test_a_group_that_the_host_had_outlasts_a_user_of_its_name(host):
    host.tools.add_group("web", 1700, system=False)
    await apply(host, goal(users=[{"name": "web", "system": True, "noCreateHome": True}]))
    assert (user(host, "web")["gid"], int(user(host, "web")["uid"]) < 1000) == ("web", True)
    await apply(host, goal())
    assert accounts(host)["group", "web"]["gid"] == "1700"
    host.tools.delete("group", "web")


async def test_a_change_by_hand_is_drift_and_is_repaired(host):
    await apply(host, wanted := goal(users=[{"name": "dee", "shell": "/bin/false"}]))
    made = user(host, "dee")
    host.tools.change("user", "dee", "shell", "/bin/sh")
    drift = Drift(path="/etc/passwd", difference="shell mismatch for user dee")
    assert (await host.inspect()).drift == (drift,)
    host.tools.delete("user", "dee")
    assert (await host.inspect()).drift[0].difference == "user dee is missing"
    await apply(host, wanted)
    assert user(host, "dee") == made


async def test_fields_that_were_for_first_boot_are_left_alone(host):
    wanted = goal(users=[{"name": "own", "shell": "/bin/false"}, {"name": "eve", "uid": 4000}])
    before = accounts(host)
    assert not await apply(host, Goal(replace(wanted.target, needs=()), wanted.spec))
    assert accounts(host) == before


async def test_a_group_cannot_go_while_a_user_of_the_config_is_in_it(host):
    users = [{"name": "own", "groups": ["ops"]}]
    await apply(host, goal(users=users, groups=[OPS]))
    with pytest.raises(Unsupported, match="user own: /etc/group has no group ops"):
        await host.stage(goal(users=users), ())


async def test_a_primary_group_may_be_given_by_number(host):
    await apply(host, goal(users=[{"name": "gus", "primaryGroup": "1600"}]))
    assert user(host, "gus")["gid"] == "crew"


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"users": [{"name": "fay", "uid": 1500}]}, "cannot have the uid 1500, which own has"),
        ({"users": [{"name": "fay", "groups": ["opps"]}]}, "has no group opps"),
        ({"users": [{"name": "root", "shouldExist": False}]}, "has the ID 0"),
        ({"users": [{"name": "root", "uid": 5}]}, "must keep the uid 0"),
        ({"groups": [{"name": "own", "shouldExist": False}]}, "is the primary group of own"),
        ({"groups": [OPS], "files": {"/etc/group": ""}}, "/etc/group is a file of the config"),
    ],
)
async def test_what_cannot_be_done_is_named_while_staging(host, parts, named):
    with pytest.raises(Unsupported, match=named):
        await host.stage(goal(**parts), ())
