"""Killed before any write, the journal's own included, the agent finishes or goes back."""

import asyncio
import itertools
import os
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from builders import file
from rigs.agents import ScriptedControlPlane, goal, policy, running, sandbox, snapshot
from rigs.waiting import progressed
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.sandbox import Sandbox
from trueup.agent.packages import recorder
from trueup.agent.rules import journal, journal_file
from trueup.agent.rules.states import Step
from trueup.core.domain.digests import of_bytes
from trueup.core.domain.failure import Failure
from trueup.core.ignition.fetched import Download, SecretKey
from trueup_schemas.assignments import FailureReason, Phase

UNIT = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"
TOOL = b"a tool"
KEYS = [SecretKey("default/tls", "key", version) for version in ("first", "second")]
OLD = goal(
    {"/etc/gone/file": "old", "/etc/kept": "old", "/etc/group": "replaced"},
    kernel_arguments=("hugepages=32",),
)
NEW = goal(
    [file("/etc/kept", "new"), {"path": "/etc/passwd", "append": [{"source": "data:,x"}]}],
    units=[{"name": "app.service", "contents": UNIT, "enabled": True}],
    users=[{"name": "core", "passwordHash": "$6$x"}],
    kernel_arguments=("hugepages=4",),
)


def files_and_units(_):
    return OLD, NEW


def accounts_packages_and_fetched_files(url):
    """It is also a patch run, and every account keeps its home."""
    old = goal(
        users=[{"name": "leaver", "noCreateHome": True}],
        packages=["gone"],
        fetched={"/etc/key": KEYS[0]},
    )
    new = goal(
        {"/etc/kept": "new"},
        users=[{"name": "joiner", "uid": 2000, "noCreateHome": True, "groups": ["core"]}],
        packages=["app"],
        fetched={"/etc/key": KEYS[1], "/etc/tool": Download(url, of_bytes(TOOL))},
        patches=("run",),
    )
    return old, new


@pytest.fixture
def url():
    class Tool(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(TOOL)

    with HTTPServer(("127.0.0.1", 0), Tool) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/tool"
        server.shutdown()


class Killed(BaseException):
    pass


class Failing(Sandbox):
    async def settle(self, units):
        if self.tree.get("/etc/kept") == b"new":
            raise Failure("app.service failed")


class KillSwitch:
    """Kills at the nth moment that comes before a write begins, or before it takes effect."""

    def __init__(self, monkeypatch):
        self.left = -1
        for owner, name in ((Tree, "write"), (os, "rename")):
            monkeypatch.setattr(owner, name, self._wrap(getattr(owner, name)))

    def _wrap(self, function):
        def wrapped(*arguments, **options):
            self.left -= 1
            if self.left == 0:
                raise Killed
            return function(*arguments, **options)

        return wrapped


async def run_agent(directory, kind, plane):
    """Run until the node is at rest, giving its report, or is killed."""
    plane.reports.clear()
    with sandbox(directory, kind) as host:
        try:
            async with running(host, plane) as agent:
                answer = asyncio.create_task(plane.answer())
                await asyncio.wait([agent, answer], return_when=asyncio.FIRST_COMPLETED)
                answer.cancel()
        except* Killed:
            answer = None
    return answer and answer.result()


def state(directory):
    found = snapshot(directory / "root")
    # The sandbox's list of packages stays when it is empty, as a real host's would.
    packages = found.pop(f"root{recorder.DATABASE}", [b""])[-1]
    found = {path: entry for path, entry in found.items() if not path.startswith("root/var")}
    return found, packages, (directory / "cmdline").read_text().strip()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Sandbox, Failing])
@pytest.mark.parametrize("change", [files_and_units, accounts_packages_and_fetched_files])
async def test_a_kill_at_any_write_leaves_one_whole_target(
    tmp_path, monkeypatch, url, change, kind
):
    old, new = change(url)
    start, node, plane, kill_switch = (
        tmp_path / "start",
        tmp_path / "node",
        ScriptedControlPlane(),
        KillSwitch(monkeypatch),
    )
    plane.blobs |= {key.version: key.version.encode() for key in KEYS}
    with sandbox(start):
        pristine = state(start)
    plane.assign(old)
    await run_agent(start, kind, plane)
    plane.assign(new)
    shutil.copytree(start, node, symlinks=True)
    expected = await run_agent(node, kind, plane)
    whole, steps = state(node), set()
    assert (whole == state(start)) == (expected.current == old.target) == (kind is Failing)
    for moment in itertools.count(1):
        progressed()
        shutil.rmtree(node)
        shutil.copytree(start, node, symlinks=True)
        plane.assign(new)
        kill_switch.left = moment
        if await run_agent(node, kind, plane):
            break
        attempt = journal_file.decode((node / "agent/kept/journal.json").read_bytes()).attempt
        steps.add(attempt and attempt.step)
        report = await run_agent(node, kind, plane)
        assert (report.current, report.failure) == (expected.current, expected.failure), moment
        assert state(node) == whole, moment
        plane.assign(goal())
        await run_agent(node, kind, plane)
        assert state(node) == pristine, moment
    assert steps == {None} | {step for step in Step if kind is Failing or not step.is_rollback}


async def test_what_a_killed_write_left_is_made_durable_by_its_repeat(tmp_path, monkeypatch):
    def kill(*_):
        raise Killed

    wanted, synced = goal({"/etc/app/file": "new"}), set()
    with sandbox(tmp_path) as host:
        monkeypatch.setattr(host.tree, "sync", kill)
        with pytest.raises(Killed):
            await host.write(wanted)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    with sandbox(tmp_path) as host:
        await host.write(wanted)
    assert {(tmp_path / path).stat().st_ino for path in ("root/etc", "root/etc/app")} <= synced


async def test_a_change_that_keeps_killing_the_agent_is_rolled_back(tmp_path):
    class Deadly(Sandbox):
        async def act(self, action):
            if self.tree.get("/etc/bomb"):
                raise Killed

    plane = ScriptedControlPlane()
    plane.assign(goal({"/etc/bomb": "!"}), policy=policy({"/etc": "Restart app.service"}))
    for _ in range(journal.MAX_RESTARTS + 1):
        assert await run_agent(tmp_path, Deadly, plane) is None
    report = await run_agent(tmp_path, Deadly, plane)
    assert (report.phase, report.failure.reason) == (Phase.IDLE, FailureReason.ROLLED_BACK)
    assert not (tmp_path / "root/etc/bomb").exists()
