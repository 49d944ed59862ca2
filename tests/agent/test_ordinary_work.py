"""Packages, users, Secrets, patching and logs on Debian, with real systemd, apt, dnf and sshd."""

import sys
from pathlib import Path

import pytest
import yaml

from builders import host_config, machine_config, secret, secret_file
from rigs.fleet import Fleet
from rigs.nspawn import Debian
from rigs.programs import CHECKOUT
from rigs.repositories import AptRepository
from rigs.waiting import eventually
from trueup_schemas.host_configs import HostFile

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

POLICY = """
apiVersion: operator.openshift.io/v1
kind: MachineConfiguration
metadata: {name: cluster}
spec:
  nodeDisruptionPolicy:
    files:
    - {path: /etc/apt, actions: [{type: None}]}
    - {path: /etc/web, actions: [{type: Restart, restart: {serviceName: web.service}}]}
    units:
    - {name: web.service, actions: [{type: Restart, restart: {serviceName: web.service}}]}
"""
WEB = {
    "/etc/web/web.conf": "greeting=stock\n",
    "/usr/bin/web": """#!/bin/sh -e
. /etc/web/web.conf
echo "$greeting with $(cat /etc/web/tls.key)" >/run/web/serving
echo "web says $greeting"
[ "$greeting" != nonsense ]
systemd-notify --ready
exec sleep infinity
""",
    "/usr/lib/systemd/system/web.service": """\
[Service]
Type=notify
NotifyAccess=all
User=web
RuntimeDirectory=web
ExecStart=/usr/bin/web
[Install]
WantedBy=multi-user.target
""",
}
# The container shares this machine's network, so its sshd listens on no port.
SSH = ("ssh", "-oProxyCommand=/usr/sbin/sshd -i", "-oStrictHostKeyChecking=no", "-oBatchMode=yes")
MAX_RSS_MIB = 50


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    packages = ("apt", "openssh-server", "dnf", "rpm", "createrepo-c")
    masked = ("ssh.service", "ssh.socket", "apt-daily.timer", "apt-daily-upgrade.timer")
    with Debian(tmp_path_factory.mktemp("host"), packages=packages, masked=masked) as debian:
        (debian.root / "etc/apt/sources.list").write_text("")
        yield debian


@pytest.mark.parametrize("contract", ["test_account_contract.py", "package_contract.py"])
def test_the_systemd_host_keeps_a_contract(debian, contract):
    path = Path(__file__).with_name(contract)
    words = ("-mpytest", "-q", "--tb=short", "-pno:cacheprovider", f"--rootdir={CHECKOUT}", path)
    env = {"TRUEUP_TEST_HOST": "systemd", "container": "trueup-test", "HOME": "/root"}
    assert "skipped" not in debian.run(sys.executable, *words, env=env).stdout


def test_a_packaged_service_and_a_user_are_added_run_patched_and_removed(debian, tmp_path):
    def publish(version, after=""):
        after = f"id web || useradd --system web\n{after}"
        stop = '[ "$1" != remove ] || systemctl stop web'
        repository.publish("web", version, WEB, after=after, before_removal=stop)

    def web(greeting):
        files = [HostFile(path=path, text=text) for path, text in repository.settings().items()]
        files.append(HostFile(path="/etc/web/web.conf", text=f"greeting={greeting}\n"))
        key = secret_file("/etc/web/tls.key", "tls", user="web")
        return host_config("50-web", *files, key, packages=["web"])

    def serving():
        return debian.run("cat", "/run/web/serving").stdout.strip()

    def log_in():
        debian.run("mkdir", "-p", "/run/sshd")
        return debian.run(*SSH, "-i/root/key", "alice@debian", "id -Gn", check=False).stdout

    def node():
        return fleet.get("node/debian")["status"]

    repository = AptRepository(debian.root / "srv/site", "/srv/site")
    publish("1")
    debian.run("ssh-keygen", "-q", "-ted25519", "-N", "", "-f/root/key")
    keys = [debian.run("cat", "/root/key.pub").stdout]
    alice = {"name": "alice", "groups": ["web"], "sshAuthorizedKeys": keys}
    others = machine_config(
        "50-web", units=[{"name": "web.service", "enabled": True}], users=[alice]
    )
    drains = tmp_path / "drains"
    flags = [f"--{verb}-command=echo {verb} >>{drains}" for verb in ("drain", "undrain")]

    with Fleet(tmp_path, nodes="worker=1", flags=flags) as fleet:
        debian.run("trueup", "join", fleet.token("--role", "worker"), "--name", "debian")
        fleet.wait("node/debian", "Ready")
        fleet.apply(POLICY)
        fleet.wait()

        manifests = (secret("tls", key="the first key"), web("hello"), others)
        (path := tmp_path / "web.yaml").write_text(
            yaml.safe_dump_all(it.manifest() for it in manifests)
        )
        fleet.trueup("apply", "-f", path)
        fleet.wait()
        assert (serving(), log_in()) == ("hello with the first key", "alice web\n")
        assert "install web\n" in (fleet.root("worker-0").parent / "actions.log").read_text()

        # Rotating the Secret restarts the service, and its journal can be followed meanwhile.
        words = ("logs", "node/debian", "-u", "web.service")
        assert "web says hello" in fleet.trueup(*words).stdout
        follower = fleet.add("logs", *fleet.program, *words, "-f")
        follower.wait_for("web says hello")
        fleet.apply(secret("tls", key="the second key"))
        fleet.wait()
        assert (serving(), debian.boots, drains.exists()) == ("hello with the second key", 1, False)
        eventually(lambda: follower.log.read_text().count("web says hello") == 2)
        follower.kill()

        # Only an admin sees the last lines of a unit that failed.
        fleet.apply(web("nonsense"))
        fleet.wait(condition="Degraded")
        explain = ("explain", "node/debian")
        eventually(lambda: "web says nonsense" in fleet.trueup(*explain, check=False).stdout)
        seen = fleet.trueup(
            *explain, "--kubeconfig", fleet.read_only_kubeconfig, check=False
        ).stdout
        assert "web.service failed" in seen and "nonsense" not in seen
        fleet.apply(web("hello"))
        fleet.wait()

        fleet.trueup("reboot", "node/debian")
        fleet.wait()
        assert (serving(), debian.boots) == ("hello with the second key", 2)

        # A patch run takes one node at a time, and reboots only the one that needs it.
        publish("2", "touch /run/reboot-required")
        sandbox_boot = fleet.boot_ids()["worker-0"]
        fleet.trueup("patch", "mcp/worker")
        fleet.wait()
        assert debian.run("dpkg-query", "-Wf", "${Version}", "web").stdout == "2"
        assert (debian.boots, fleet.boot_ids()["worker-0"]) == (3, sandbox_boot)
        eventually(lambda: drains.read_text().split() == ["drain", "undrain"] * 3)
        assert serving() == "hello with the second key"

        publish("3")
        debian.run("apt-get", "update")
        debian.run("touch", "/run/reboot-required")
        debian.run("systemctl", "restart", "trueup-agent")
        pending = {"count": 1, "packages": ["web"], "rebootNeeded": True}
        eventually(lambda: node().get("updates") == pending)
        agent = debian.show("trueup-agent.service", "MainPID")
        resident = debian.run("grep", "VmRSS", f"/proc/{agent}/status").stdout.split()[1]
        assert int(resident) / 1024 < MAX_RSS_MIB

        fleet.trueup("delete", "-f", path)
        fleet.wait()
        assert (debian.show("web.service", "LoadState"), log_in()) == ("not-found", "")
        assert debian.run("id", "alice", check=False).returncode
        left = {path.name: path.read_text() for path in (debian.root / "etc/web").iterdir()}
        assert left == {"web.conf": WEB["/etc/web/web.conf"]}
        assert not any((debian.root / path[1:]).exists() for path in repository.settings())
        assert ((debian.root / "home/alice").is_dir(), debian.boots) == (True, 3)
