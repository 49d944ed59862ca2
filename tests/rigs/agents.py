"""An agent or a host by itself: goals, a scripted control plane, and a look at the disk."""

import asyncio
import contextlib
import os
import stat
from datetime import UTC, datetime
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace

from builders import machine_config
from rigs.waiting import LIMIT, cancel
from trueup.agent import images
from trueup.agent.control import Goal
from trueup.agent.hosts.sandbox import Sandbox
from trueup.agent.loop import Agent
from trueup.core.domain.failure import Failure
from trueup.core.runtime.errors import Unavailable
from trueup.core.runtime.tracing import Tracer
from trueup.core.runtime.wakeup import Wakeup
from trueup.render.rules.host_configs import FromHostConfig, spec_with
from trueup.render.rules.rendering import render
from trueup_schemas.assignments import Assignment, Delivery, Phase
from trueup_schemas.disruption import DisruptionPolicy
from trueup_schemas.ignition import File


def goal(files=None, *, groups=(), packages=(), fetched=(), patches=(), **parts):
    """A goal, from the arguments of `builders.machine_config`.

    `fetched` maps paths to a `SecretKey` or a `Download`.
    """
    config = machine_config("50-test", files, **parts)
    if groups:
        config.spec.config.setdefault("passwd", {})["groups"] = list(groups)
    configs = [config]
    if packages or fetched:
        entries = [File(path=path, contents=fetched[path].contents) for path in fetched]
        own = {"spec": spec_with(entries), "packages": tuple(packages), "missing": ()}
        configs.append(FromHostConfig(metadata=config.metadata, **own))
    rendered = render("worker", configs)
    target = rendered.rendering.target
    return Goal(replace(target, patches=patches) if patches else target, rendered.spec)


def policy(files=None, units=None):
    """From a path or a unit to its actions, such as "None" or "Drain, Restart app.service"."""

    def actions(text):
        return [
            {"type": kind} | ({kind.lower(): {"serviceName": unit}} if unit else {})
            for kind, _, unit in (action.partition(" ") for action in text.split(", "))
        ]

    entries = {
        "files": [{"path": path, "actions": actions(v)} for path, v in (files or {}).items()],
        "units": [{"name": name, "actions": actions(v)} for name, v in (units or {}).items()],
    }
    return msgspec.convert(entries, DisruptionPolicy)


def snapshot(*roots):
    """Everything about the trees that a config can change."""
    found = {}
    for root in roots:
        for path in root.rglob("*"):
            facts = path.lstat()
            if path.is_symlink():
                body = str(path.readlink())
            else:
                body = path.read_bytes() if path.is_file() else None
            key = os.path.join(root.name, path.relative_to(root))  # noqa: PTH118
            found[key] = stat.filemode(facts.st_mode), facts.st_uid, facts.st_gid, body
    return found


class FaultyHost(Sandbox):
    """Its units fail if /etc/app.conf says `bad`, and it can be told to fail or hang elsewhere."""

    unwritable = slow = full = None

    async def save(self, name, data):
        if self.full:
            raise Failure("No space left on device")
        await super().save(name, data)

    async def settle(self, units):
        if self.tree.get("/etc/app.conf") == b"bad":
            raise Failure("app.service failed")

    async def write(self, goal):
        if goal.target == self.unwritable:
            raise Failure("the disk is full")
        await super().write(goal)

    async def stage(self, goal, auth):
        if goal.target == self.slow:
            await anyio.sleep_forever()
        return await super().stage(goal, auth)

    @property
    def config(self):
        return (self.tree.get("/etc/app.conf") or b"").decode()

    @property
    def actions(self):
        log = self.tree.root.with_name("actions.log")
        return log.read_text().splitlines() if log.exists() else []


def sandbox(directory, kind=Sandbox):
    return contextlib.closing(kind(directory, images.sandbox_images(directory)))


class ScriptedControlPlane:
    """A `ControlPlane` that hands out what the test says, and keeps every report."""

    def __init__(self):
        self.epoch, self.assignment, self.serial = "first", None, 0
        self.reachable, self.drains = True, True
        self.reports, self.blobs, self.agent = [], {}, None
        self._notified, self._wakeup = False, Wakeup()

    def assign(self, goal, *, granted=True, serial=None, **fields):
        self.blobs[goal.target.blob] = msgspec.json.encode(goal.spec)
        self.serial = serial or self.serial + 1
        self.assignment = Assignment(
            name="node", serial=self.serial, target=goal.target, granted=granted, **fields
        )
        self.notify()

    def amend(self, **fields):
        self.serial += 1
        self.assignment = replace(self.assignment, serial=self.serial, **fields)
        self.notify()

    def notify(self):
        self._notified = True
        self._wakeup.notify()

    async def hears(self, condition):
        """The newest report, once it meets the condition."""
        try:
            async with asyncio.timeout(LIMIT):
                await self._wakeup.until(lambda: self.reports and condition(self.reports[-1]))
        except TimeoutError:
            raise AssertionError(f"the last report is {self.reports[-1:]}") from None
        return self.reports[-1]

    async def answer(self):
        """The report with which the node comes to rest on the newest assignment."""
        return await self.hears(
            lambda report: (
                report.serial == self.serial
                and not report.phase.disrupting
                and bool(report.phase != Phase.STAGING or report.failure)
            )
        )

    async def exchange(self, report, traceparent):
        await self.probe()
        self._notified = False
        if [report] != self.reports[-1:]:
            self.reports.append(report)
            self._wakeup.notify()
        drained = report.drain if self.drains else ""
        return Delivery(epoch=self.epoch, assignment=self.assignment, drained=drained)

    async def fetch(self, digest, secret=""):
        await self.probe()
        return self.blobs[secret or digest]

    async def changed(self):
        await self._wakeup.until(lambda: self._notified)
        self._notified = False

    async def probe(self):
        await asyncio.sleep(0)
        if not self.reachable:
            raise Unavailable("the network is down")


@contextlib.asynccontextmanager
async def running(host, plane, **options):
    """An agent. Leaving the block stops it dead, as a kill would."""
    pins, now = images.sandbox_pins(host.tree.root.parent), partial(datetime.now, UTC)
    agent = plane.agent = Agent("node", host, plane, pins, Tracer("agent"), now, **options)
    task = asyncio.create_task(agent.run())
    try:
        yield task
    finally:
        await cancel(task)
