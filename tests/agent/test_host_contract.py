"""What every host does. test_debian.py runs this again, in a container, on the systemd host."""

import contextlib
import os
import stat
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import anyio
import pytest

from builders import file
from rigs.agents import goal, sandbox, snapshot
from rigs.programs import require_root
from rigs.waiting import LIMIT
from trueup.agent import images
from trueup.agent.control import UNMANAGED, Unsupported
from trueup.agent.files import watch
from trueup.agent.hosts.systemd import Systemd
from trueup.core.domain.failure import Failure
from trueup_schemas.assignments import Drift, HealthCheck

UNITS = "etc/systemd/system"
APP = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
WANTS = f"{UNITS}/multi-user.target.wants"
HASH = "$6$salt$abcdef"


@pytest.fixture(autouse=True)
def _no_sweeps(monkeypatch):
    """A change must be noticed as it happens, and a sweep must not pass for that."""
    monkeypatch.setattr(watch, "SWEEP_SECONDS", 3600)


@pytest.fixture
async def host(tmp_path):
    """Every test ends by checking that taking the config away leaves what the host had."""
    if os.environ.get("TRUEUP_TEST_HOST") == "systemd":
        if os.environ.get("container") != "trueup-test":  # noqa: SIM112
            sys.exit("the systemd host is tested only in the container that test_debian.py makes")
        opened = contextlib.closing(Systemd(tmp_path, images.systemd_images(tmp_path)))
    else:
        opened = sandbox(tmp_path / "node")
    with opened as host:
        root = host.tree.root
        add_host_files(root)
        folders = [root / path for path in ("etc", "home", "srv")]
        before = snapshot(*folders)
        yield host
        await host.write(UNMANAGED)
        assert snapshot(*folders) == before


def add_host_files(root):
    for folder in (WANTS, "home/core", "srv", "usr/lib/systemd/system"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "etc/own.conf").write_text("the host's\n")
    (root / "etc/own.conf").chmod(0o640)
    for name in ("on", "off", "masked"):
        (root / f"usr/lib/systemd/system/{name}.service").write_text(APP)
    links = {
        f"{WANTS}/on.service": "/usr/lib/systemd/system/on.service",
        f"{UNITS}/masked.service": "/dev/null",
        "etc/own.link": "own.conf",
        "etc/elsewhere": "../srv",
    }
    for path, target in links.items():
        if not (root / path).is_symlink():
            (root / path).symlink_to(target)


@pytest.fixture
def root(host):
    return host.tree.root


async def apply(host, wanted):
    changes = await host.stage(wanted, ())
    await host.write(wanted)
    await host.verify(wanted)
    assert not await host.stage(wanted, ())
    return changes


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def appended(path, text):
    return {"path": path, "append": [file(path, text)["contents"]]}


async def test_staging_says_what_would_change_and_changes_nothing(host, root):
    before = snapshot(root / "etc")
    wanted = goal(
        {"/etc/new/file": "x"},
        units=[{"name": "off.service", "enabled": True}, {"name": "on.service", "enabled": True}],
        users=[{"name": "core", "passwordHash": HASH}],
    )
    changes = await host.stage(wanted, ())
    assert changes.files == {"/etc/new/file"}
    assert changes.units == {"off.service"}
    assert changes.users == {"core"}
    assert snapshot(root / "etc") == before


async def test_files_get_their_bytes_and_modes_and_the_directories_above_them(host, root):
    await apply(host, goal([file("/etc/a/b/c", b"\0\xff"), file("/etc/own.conf", "x", mode=0o600)]))
    assert (root / "etc/a/b/c").read_bytes() == b"\0\xff"
    assert [mode(root / path) for path in ("etc/a", "etc/a/b/c")] == [0o755, 0o644]
    assert ((root / "etc/own.conf").read_text(), mode(root / "etc/own.conf")) == ("x", 0o600)


async def test_special_mode_bits_and_owners_hold_together(host, root):
    require_root()
    owned = {"user": {"name": "core"}, "group": {"id": 7}}
    directories = [{"path": "/srv/drop", "mode": 0o3777, **owned}]
    files = [file("/srv/tool", "x", mode=0o6755, **owned)]
    await apply(host, goal(files, storage={"directories": directories}))
    tool, drop = (root / "srv/tool").stat(), (root / "srv/drop").stat()
    assert (stat.S_IMODE(tool.st_mode), tool.st_uid, tool.st_gid) == (0o6755, 1000, 7)
    assert (stat.S_IMODE(drop.st_mode), drop.st_uid, drop.st_gid) == (0o3777, 1000, 7)
    assert (await host.inspect()).drift == ()


async def test_links_and_directories_are_made_on_a_running_host(host, root):
    links = [
        {"path": "/etc/own.link", "target": "/usr/share/zoneinfo/UTC"},
        {"path": "/etc/twin", "target": "/etc/one", "hard": True},
    ]
    storage = {"links": links, "directories": [{"path": "/srv", "mode": 0o750}]}
    for text in ("first", "second"):
        await apply(host, goal({"/etc/one": text}, storage=storage))
        assert (root / "etc/twin").samefile(root / "etc/one")
    assert (root / "etc/own.link").readlink() == Path("/usr/share/zoneinfo/UTC")
    assert mode(root / "srv") == 0o750


async def test_append_always_adds_to_the_original(host, root):
    for text in ("one\n", "one\n", "two\n"):
        await apply(host, goal([appended("/etc/own.conf", text)]))
        assert (root / "etc/own.conf").read_text() == f"the host's\n{text}"
    assert mode(root / "etc/own.conf") == 0o640


async def test_a_path_may_go_from_file_to_directory_to_link(host, root):
    await apply(host, goal({"/etc/own.conf": "file"}))
    directory = {"directories": [{"path": "/etc/own.conf"}]}
    await apply(host, goal({"/etc/own.conf/inside": "x"}, storage=directory))
    await apply(host, goal(storage={"links": [{"path": "/etc/own.conf", "target": "/srv"}]}))
    assert (root / "etc/own.conf").is_symlink()


async def test_the_hosts_own_links_are_followed_and_kept(host, root):
    await apply(host, goal({"/etc/elsewhere/file": "x"}))
    assert (root / "srv/file").read_text() == "x"
    assert (root / "etc/elsewhere").is_symlink()


async def test_units_are_written_enabled_disabled_and_masked(host, root):
    dropin = {"name": "10-nice.conf", "contents": "[Service]\nNice=5\n"}
    units = [
        {"name": "app.service", "contents": APP, "enabled": True, "dropins": [dropin]},
        {"name": "on.service", "enabled": False},
        {"name": "off.service", "mask": True},
        {"name": "masked.service", "mask": False, "enabled": True},
    ]
    await apply(host, goal(units=units))
    assert (root / UNITS / "app.service").read_text() == APP
    assert (root / UNITS / "app.service.d/10-nice.conf").read_text() == dropin["contents"]
    assert (root / WANTS / "app.service").readlink() == Path("/", UNITS, "app.service")
    assert (root / UNITS / "off.service").readlink() == Path("/dev/null")
    assert (root / WANTS / "masked.service").is_symlink()
    assert not (root / WANTS / "on.service").is_symlink()
    assert not (root / UNITS / "masked.service").is_symlink()


@pytest.mark.parametrize("after", [[], [{"name": "off.service", "mask": False}]])
async def test_both_ways_back_from_a_mask_lift_it(host, root, after):
    await apply(host, goal(units=[{"name": "off.service", "mask": True}]))
    await apply(host, goal(units=after))
    assert not (root / UNITS / "off.service").is_symlink()


async def test_any_user_gets_keys_and_a_password(host, root):
    keys = ["ssh-ed25519 AAAA one", "ssh-ed25519 BBBB two"]
    users = [{"name": "core", "sshAuthorizedKeys": keys}, {"name": "root", "passwordHash": HASH}]
    await apply(host, goal(users=users))
    (written,) = [path for path in (root / "home/core/.ssh").rglob("*") if path.is_file()]
    assert [line.partition(" #")[0] for line in written.read_text().splitlines()] == keys
    assert (mode(written), mode(root / "home/core/.ssh")) == (0o600, 0o700)
    assert written.stat().st_uid == (1000 if os.geteuid() == 0 else os.geteuid())
    assert f"root:{HASH}:" in (root / "etc/shadow").read_text()


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"extensions": ("usbguard",)}, "the extension usbguard needs an OS image"),
        ({"kernel_type": "realtime"}, "the kernel type realtime needs an OS image"),
        ({"units": [{"name": "trueup-agent.service", "mask": True}]}, "must stay enabled"),
        ({"units": [{"name": "trueup-agent.service", "enabled": False}]}, "must stay enabled"),
        ({"fips": True}, "FIPS mode is off"),
        ({"files": [file("/etc/x", user={"name": "ghost"})]}, "file /etc/x: .* no user ghost"),
        ({"files": {"/srv": ""}}, "/srv is a directory"),
        ({"files": {"/etc/own.conf/x": ""}}, "/etc/own.conf is not a directory"),
        ({"files": [appended("/etc/own.link", "x")]}, "/etc/own.link: is not a regular file"),
        ({"files": {"/srv/x": "1", "/etc/elsewhere/x": "2"}}, "/srv/x is also where"),
        (
            {"storage": {"links": [{"path": "/etc/x", "target": "/etc/none", "hard": True}]}},
            "its target /etc/none is not a file",
        ),
    ],
)
async def test_what_a_host_cannot_do_is_named_while_staging(host, parts, named):
    with pytest.raises(Unsupported, match=named):
        await host.stage(goal(**parts), ())


@pytest.mark.parametrize(
    ("edit", "difference"),
    [
        (lambda path: path.write_text("SECRET"), "content mismatch"),
        (lambda path: path.chmod(0o4644), "mode mismatch"),
        (lambda path: path.unlink(), "missing"),
        (lambda path: (path.unlink(), path.symlink_to("/etc/own.conf")), "not a file"),
        (lambda path: (path.unlink(), path.parent.rmdir()), "missing"),
    ],
)
async def test_drift_is_noticed_by_path_and_repaired(host, root, edit, difference):
    wanted = goal({"/etc/app/token": "secret"})
    await apply(host, wanted)
    assert (await host.inspect()).drift == ()
    edit(root / "etc/app/token")
    with anyio.fail_after(LIMIT):
        await host.disturbed()
    assert (await host.inspect()).drift == (Drift(path="/etc/app/token", difference=difference),)
    with pytest.raises(Failure, match=f"/etc/app/token .* {difference}"):
        await host.verify(wanted)
    assert (await apply(host, wanted)).files == {"/etc/app/token"}


async def test_enabling_a_unit_that_a_config_disables_is_drift(host, root):
    await apply(host, goal(units=[{"name": "off.service", "enabled": False}]))
    (root / WANTS / "off.service").symlink_to("/usr/lib/systemd/system/off.service")
    (drift,) = (await host.inspect()).drift
    assert (drift.path, drift.difference) == (f"/{WANTS}/off.service", "should not exist")


async def test_the_force_file_is_noticed(host, root):
    assert not (await host.inspect()).forced
    (root / "run/machine-config-daemon-force").touch()
    with anyio.fail_after(LIMIT):
        await host.disturbed()
    forced = (await host.inspect()).forced
    (root / "run/machine-config-daemon-force").unlink()
    assert forced


async def test_a_directory_that_others_have_used_is_left_to_them(host, root):
    await apply(host, goal({"/etc/app/ours": ""}))
    (root / "etc/app/theirs").touch()
    with pytest.raises(Unsupported, match="files that are not trueup's"):
        await host.stage(goal({"/etc/app": ""}), ())
    await apply(host, goal())
    (root / "etc/app/theirs").unlink()
    (root / "etc/app").rmdir()


async def test_what_is_saved_is_private_and_outlives_pruning_only_if_in_use(host):
    kept, dropped = goal({"/etc/a": ""}).target, goal({"/etc/b": ""}).target
    for name in (kept.blob, dropped.blob, "journal.json"):
        await host.save(name, b"data")
    await host.prune([kept])
    loaded = [await host.load(name) for name in (kept.blob, dropped.blob, "journal.json")]
    assert loaded == [b"data", None, b"data"]
    assert mode(host.state.root) == 0o700


async def test_only_a_real_host_can_say_that_it_lacks_a_unit(host):
    assert await host.lacks("none.service") == (host.kind == "systemd")
    assert not await host.lacks("off.service")
    assert not await host.lacks("masked.service")


async def test_a_check_of_a_missing_unit_fails(host):
    with pytest.raises(Failure, match=r"none\.service is"):
        await host.check(HealthCheck(unit="none.service"))


async def test_a_check_of_a_unit_that_is_there_passes(host):
    await apply(host, goal(units=[{"name": "systemd-journald.service", "contents": APP}]))
    await host.check(HealthCheck(unit="systemd-journald.service"))


async def test_only_a_real_host_runs_a_command_and_its_output_is_not_quoted(host, tmp_path):
    check = HealthCheck(command=("sh", "-c", f"touch {tmp_path}/ran; echo secret >&2; exit 3"))
    real = host.kind == "systemd"
    with pytest.raises(Failure, match=r"^sh exited with 3$") if real else contextlib.nullcontext():
        await host.check(check)
    assert (tmp_path / "ran").exists() == real


async def test_an_http_check_needs_2xx_and_quotes_no_secret(host):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(int(self.path[1:4]))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            await host.check(HealthCheck(http=f"{url}/204"))
            with pytest.raises(Failure) as failure:
                await host.check(HealthCheck(http=f"{url}/503?token=secret"))
        finally:
            server.shutdown()
    assert str(failure.value) == f"{url}/503 answered 503"
