"""The systemd host with real apt and real dnf. test_ordinary_work.py runs this in a container."""

# ruff: noqa: ASYNC240

import contextlib
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import anyio
import pytest

from builders import file
from rigs.agents import goal
from rigs.repositories import AptRepository, DnfRepository
from trueup.agent import images
from trueup.agent.control import Unsupported
from trueup.agent.hosts.systemd import Systemd
from trueup.agent.packages import commands, detect
from trueup.agent.packages.dnf import Dnf
from trueup.agent.packages.workspace import FOLDER
from trueup.builder import packages as image_packages
from trueup.core.domain.failure import Failure
from trueup.core.domain.paths import REBOOT_NEEDED_FILE
from trueup_schemas.assignments import Drift

if os.environ.get("container") != "trueup-test":  # noqa: SIM112
    sys.exit("this changes the machine's packages, so it runs only in a container")

HOLD = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); input('!')"
CONF = Path("/etc/app.conf")


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Site:
    """A host, and a repository whose settings arrive with each goal."""

    def __init__(self, kind, host, repository):
        self.is_apt, self.host, self.repository = kind == "apt", host, repository
        self.publish = repository.publish

    def goal(self, *packages, files=(), **parts):
        settings = [file(*pair) for pair in self.repository.settings().items()]
        return goal([*settings, *files], packages=packages, **parts)

    def by_hand(self, verb, *names):
        run("apt-get" if self.is_apt else "dnf", "-y", verb, *names)

    def install_by_hand(self, name, version):
        (package,) = self.repository.folder.rglob(f"{name}[_-]{version}[.-]*")
        self.by_hand("install", str(package))

    def installed(self):
        """The versions of the repository's packages, as the host's own tools give them."""
        if self.is_apt:
            fields = "${Package} ${Version} ${db:Status-Status}${Maintainer}\\n"
            rows = map(str.split, run("dpkg-query", "-Wf", fields).splitlines())
            return {row[0]: row[1] for row in rows if row[2] == "installednobody"}
        return dict(map(str.split, run("rpm", "-qa", "--qf", "%{NAME} %{VERSION}\\n").splitlines()))

    @contextlib.contextmanager
    def offline(self):
        away = self.repository.folder.rename(self.repository.folder.with_name("away"))
        try:
            yield
        finally:
            away.rename(self.repository.folder)

    async def apply(self, wanted):
        before = self.installed()
        changes = await self.host.stage(wanted, ())
        assert self.installed() == before
        with self.offline():
            await self.host.write(wanted)
            await self.host.verify(wanted)
        return changes

    async def roll_back(self, wanted):
        with self.offline():
            await self.host.write(wanted := replace(wanted, is_rollback=True))
            await self.host.verify(wanted)


@pytest.fixture(params=["apt", "dnf"])
async def site(request, tmp_path, monkeypatch):
    if request.param == "apt":
        repository = AptRepository("/srv/contract")
        repository.sign_with_new_key(tmp_path)
    else:
        repository = DnfRepository("/srv/contract")
        # Debian's rpm would keep its database in the user's home.
        Path("/etc/rpm").mkdir(exist_ok=True)
        Path("/etc/rpm/macros").write_text("%_dbpath /var/lib/rpm\n")
        monkeypatch.setattr(detect, "detect", lambda: Dnf(FOLDER, "dnf"))
    with contextlib.closing(Systemd(tmp_path, images.systemd_images(tmp_path))) as host:
        yield (site := Site(request.param, host, repository))
        await host.write(goal())
    if site.is_apt:  # dpkg also remembers the conffiles of a package that was only removed.
        run("dpkg", "--purge", *{it.name.split("_")[0] for it in repository.folder.glob("*.deb")})
    elif names := list(site.installed()):
        run("rpm", "--erase", *names)
    for path in (*CONF.parent.glob(f"{CONF.name}*"), Path(REBOOT_NEEDED_FILE)):
        path.unlink(missing_ok=True)
    shutil.rmtree(repository.folder)
    shutil.rmtree(FOLDER)


def chosen(site):
    """The packages that the host's own clean-up of dependencies would leave."""
    dnf = "dnf", "-q", "repoquery", "--userinstalled", "--queryformat=%{name}"
    return set(run(*(("apt-mark", "showmanual") if site.is_apt else dnf)).split())


async def test_packages_come_and_go_offline_and_the_hosts_own_stay(site):
    user = f"{'deb' if site.is_apt else 'rpm'}-app"
    for name in ("own", "lib", "shared", "adopted"):
        site.publish(name, "1")
    site.publish("tool", "1", needs=["shared"])
    adds_user = f"id {user} || useradd --system {user}"
    needs = ["own", "lib", "shared", "adopted"]
    site.publish("app", "1", {str(CONF): "stock"}, needs=needs, after=adds_user)
    site.install_by_hand("own", "1")

    conffile = file(str(CONF), "ours", user={"name": user})
    member = {"name": "member", "groups": [user], "noCreateHome": True}
    with_app = site.goal("app", files=[conffile], users=[member])
    assert (await site.apply(with_app)).packages == {"app", "lib", "shared", "adopted"}
    assert (CONF.read_text(), CONF.owner()) == ("ours", user)
    assert user in run("id", "member")
    assert chosen(site) & {"app", "lib"} == {"app"}

    site.install_by_hand("tool", "1")
    run(*(("apt-mark", "manual") if site.is_apt else ("dnf", "mark", "install")), "adopted")
    await site.apply(site.goal())
    assert site.installed().keys() == {"own", "shared", "tool", "adopted"}
    assert not CONF.exists() or CONF.read_text() == "stock"

    await site.roll_back(with_app)
    assert (site.installed().keys() >= {"app", "lib"}, CONF.read_text()) == (True, "ours")
    assert (await site.host.inspect()).drift == ()
    site.by_hand("remove", "app")
    assert (
        Drift(path="package app", difference="not installed") in (await site.host.inspect()).drift
    )


async def test_a_version_goes_back_and_one_package_gives_way_to_another(site):
    for version in "12":
        site.publish("own", version)
    site.publish("first", "1")
    site.publish("second", "1", conflicts=["first"])
    site.install_by_hand("own", "2")
    await site.apply(first := site.goal("own=1", "first"))
    assert site.installed() == {"own": "1", "first": "1"}
    await site.apply(site.goal("second"))
    assert site.installed() == {"own": "2", "second": "1"}
    await site.roll_back(first)
    assert site.installed() == {"own": "1", "first": "1"}


async def test_what_stops_an_installation_is_named_while_staging(site):
    site.publish("own", "1")
    site.publish("rival", "1", conflicts=["own"])
    site.publish("real", "1", provides=["virtual"])
    site.install_by_hand("own", "1")
    causes = {"ngnix": "ngnix", "rival": "would remove own", "virtual": "no package is named"}
    for name, cause in causes.items():
        with pytest.raises(Unsupported, match=cause):
            await site.host.stage(site.goal(name), ())

    if site.is_apt:
        untrusted = site.repository.settings() | {"/etc/site.asc": ""}
    else:
        untrusted = site.repository.settings("gpgcheck=1\nusername=hush\npassword=hush")
    shutil.rmtree(FOLDER)
    with pytest.raises(Failure, match=r"not signed|GPG") as failure:
        await site.host.stage(goal(untrusted, packages=["real"]), ())
    assert "hush" not in str(failure.value)

    lock = "/var/lib/dpkg/lock-frontend" if site.is_apt else "/var/lib/rpm/.rpm.lock"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, lock], **pipes) as holder:  # noqa: ASYNC220
        holder.stdout.read(1)
        with pytest.raises(Failure, match=rf"\(process {holder.pid}\) holds the lock {lock}"):
            await site.host.stage(site.goal("real"), ())
        holder.communicate(b"\n")
    assert (await site.host.stage(site.goal("real"), ())).packages == {"real"}
    assert not any(Path(path).exists() for path in site.repository.settings())


async def test_an_upgrade_keeps_pins_and_managed_files(site):
    def publish(version, needs=()):
        files = {str(CONF): f"stock {version}", "/usr/share/app.txt": f"stock {version}"}
        site.publish("app", version, files, needs=["lib", *needs])
        site.publish("lib", version)
        site.publish("pinned", version)

    publish("1")
    files = [file(str(CONF), "ours"), file("/usr/share/app.txt", "ours")]
    await site.apply(wanted := site.goal("app", "pinned=1", files=files))
    site.publish("extra", "1")
    publish("2", ["extra"])
    assert (
        {"app", "lib"} <= {*(await site.host.pending_updates()).packages} <= {"app", "lib", "extra"}
    )

    assert await site.host.stage_upgrade(wanted)
    with site.offline():
        assert not await site.host.upgrade(on_trial=True)
        await site.host.write(wanted)
    assert site.installed() == {"app": "2", "lib": "2", "extra": "1", "pinned": "1"}
    assert CONF.read_text() == Path("/usr/share/app.txt").read_text() == "ours"
    assert not await site.host.stage_upgrade(wanted)
    assert chosen(site) & {"app", "lib", "extra"} == {"app"}

    await site.host.write(site.goal("app", "pinned=1"))
    assert Path("/usr/share/app.txt").read_text() == "stock 2"


@pytest.mark.parametrize("edit", ["chmod 600", "sed -i s/$/!/"])
async def test_a_file_that_a_packages_script_edits_does_not_become_the_original(site, edit):
    site.publish("app", "1", {str(CONF): "stock"})
    site.install_by_hand("app", "1")
    await site.apply(wanted := site.goal(files=[file(str(CONF), "hush")]))
    site.publish("app", "2", {str(CONF): "stock"}, after=f"{edit} {CONF}")
    assert await site.host.stage_upgrade(wanted)
    await site.host.upgrade(on_trial=False)
    await site.host.write(wanted)

    await site.apply(site.goal())

    assert CONF.read_text() == "stock"


async def test_removing_a_package_that_a_patch_run_upgraded_can_be_rolled_back(site):
    site.publish("app", "1")
    await site.apply(wanted := site.goal("app"))
    site.publish("app", "2")
    assert await site.host.stage_upgrade(wanted)
    await site.host.upgrade(on_trial=False)
    await site.host.prune([wanted.target])

    await site.apply(goal())
    await site.roll_back(wanted)

    assert site.installed() == {"app": "2"}


@pytest.mark.parametrize("site", ["apt"], indirect=True)
async def test_the_hosts_own_package_stays_its_own_after_being_half_installed(site):
    for version in "12":
        site.publish("own", version)
    site.install_by_hand("own", "1")
    await site.apply(wanted := site.goal("own=2"))
    run("dpkg", "--unpack", str(site.repository.folder / "own_2.deb"))
    with pytest.raises(Failure, match="own is only partly installed"):
        await site.host.stage(wanted, ())

    await site.apply(site.goal())

    assert site.installed() == {"own": "1"}


@pytest.mark.parametrize("site", ["apt"], indirect=True)
async def test_a_package_finds_the_configs_ids_taken_and_its_second_try_finds_its_users(site):
    site.publish("app", "1", after="id -u fixed | grep -x 4100 && id late")
    fixed = {"name": "fixed", "uid": 4100, "primaryGroup": "band", "noCreateHome": True}
    accounts = {"users": [fixed, {"name": "late", "noCreateHome": True}]}
    await site.apply(site.goal("app", groups=[{"name": "band"}], **accounts))
    assert site.installed() == {"app": "1"}

    site.publish("tool", "1")
    with pytest.raises(Unsupported, match="has no group band"):
        await site.host.stage(
            site.goal("app", "tool", users=[{"name": "late", "groups": ["band"]}]), ()
        )


async def test_an_upgrade_does_not_push_out_a_package_that_came_after_staging(site):
    site.publish("lib", "1")
    site.publish("late", "1")
    await site.apply(wanted := site.goal("lib"))
    site.publish("lib", "2", conflicts=["late"])
    assert await site.host.stage_upgrade(wanted)
    site.install_by_hand("late", "1")
    with pytest.raises(Failure, match="lib can no longer be installed"):
        await site.host.upgrade(on_trial=False)
    assert site.installed() == {"lib": "1", "late": "1"}


@pytest.mark.parametrize("site", ["apt"], indirect=True)
async def test_a_package_that_the_host_holds_or_left_unfinished_is_named_while_staging(site):
    for version in "12":
        site.publish("own", version)
    site.install_by_hand("own", "1")
    run("apt-mark", "hold", "own")
    with pytest.raises(Unsupported, match="Held packages"):
        await site.host.stage(site.goal("own=2"), ())
    run("apt-mark", "unhold", "own")

    run("dpkg", "--unpack", str(site.repository.folder / "own_1.deb"))
    with pytest.raises(Failure, match="own is only partly installed"):
        await site.host.stage(site.goal("own"), ())
    run("dpkg", "--configure", "own")


@pytest.mark.parametrize("site", ["apt"], indirect=True)
async def test_an_installation_is_finished_after_the_agent_and_dpkg_are_killed(site, tmp_path):
    started, go_on = tmp_path / "started", tmp_path / "go-on"
    for pipe in (started, go_on):
        os.mkfifo(pipe)
    once = f"if [ -p {started} ]; then echo >{started}; cat {go_on}; kill -KILL $PPID; fi"
    site.publish("lib", "1", after=once)
    site.publish("app", "1", needs=["lib"])
    await site.host.stage(wanted := site.goal("app"), ())
    async with anyio.create_task_group() as agent:
        agent.start_soon(site.host.write, wanted)
        await anyio.Path(started).read_text()
        agent.cancel_scope.cancel()
    await anyio.Path(started).unlink()
    await anyio.Path(go_on).write_text("")

    with contextlib.closing(Systemd(tmp_path, images.systemd_images(tmp_path))) as site.host:
        await site.host.write(wanted)
        assert (site.installed(), run("dpkg", "--audit")) == ({"app": "1", "lib": "1"}, "")
        await site.roll_back(site.goal())
        assert site.installed() == {}
        await site.host.write(goal())


@pytest.mark.parametrize("site", ["dnf"], indirect=True)
async def test_a_dependency_is_still_removed_if_the_agent_was_killed_as_dnf_installed_it(
    site, tmp_path, monkeypatch
):
    site.publish("lib", "1")
    site.publish("app", "1", needs=["lib"])
    await site.host.stage(wanted := site.goal("app"), ())
    change = commands.change

    async def outlive_the_agent(*words):
        await change(*words)
        agent.cancel()
        await anyio.sleep_forever()

    with monkeypatch.context() as patch, anyio.CancelScope() as agent:
        patch.setattr(commands, "change", outlive_the_agent)
        await site.host.write(wanted)
    assert site.installed() == {"app": "1", "lib": "1"}

    with contextlib.closing(Systemd(tmp_path, images.systemd_images(tmp_path))) as site.host:
        await site.host.write(wanted)
        await site.apply(site.goal())
        assert site.installed() == {}
        await site.host.write(goal())


@pytest.mark.parametrize("site", ["apt"], indirect=True)
async def test_a_script_that_fails_gets_the_configs_files_and_is_rolled_back_if_it_still_does(site):
    site.publish("app", "1", after="test -e /etc/app.key")
    site.publish("broken", "1", after="cat /etc/app.key; false")
    await site.apply(good := site.goal("app", files=(key := [file("/etc/app.key", "hush")])))
    with pytest.raises(Failure, match="could not install broken") as failure:
        await site.apply(site.goal("app", "broken", files=key))
    assert "hush" not in str(failure.value)
    await site.roll_back(good)
    assert (site.installed(), run("dpkg", "--audit")) == ({"app": "1"}, "")


async def test_a_conffile_that_was_there_first_stays_and_an_images_command_installs_too(site):
    for version in "12":
        site.publish("app", version, {str(CONF): "stock"})
    site.publish("tool", "1")
    await site.apply(site.goal(files=(conffile := [file(str(CONF), "ours")])))
    await site.apply(site.goal("app=1", files=conffile))
    assert CONF.read_text() == "ours"
    await site.host.write(site.goal("app=1"))
    assert CONF.read_text() == "stock"

    (command,) = image_packages.commands(goal(packages=["app=2", "tool"]).spec)
    run("sh", "-c", command if site.is_apt else command.replace("debian_version", "none"))
    assert site.installed() == {"app": "2", "tool": "1"}
