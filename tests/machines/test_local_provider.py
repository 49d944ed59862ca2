import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from rigs.waiting import cancel, until
from trueup.core.domain.failure import Failure
from trueup.core.runtime.logs import Log
from trueup.machines import local
from trueup.machines.local import LocalProvider
from trueup.machines.rules.instances import CannotLaunch, Launch


class Sandboxes:
    def __init__(self):
        self.boots, self.roots, self.running = [], set(), []
        self.may_boot = asyncio.Event()
        self.may_boot.set()

    async def boot(self, name, pool, invitation):
        self.boots.append(name)
        await self.may_boot.wait()
        self.roots.add(name)

    async def run(self, name, invitation):
        self.running.append(name)
        try:
            await asyncio.Future()
        finally:
            self.running.remove(name)

    async def erase(self, name):
        assert name not in self.running
        self.roots.discard(name)


def request(name):
    return Launch(f"uid-{name}", name, "worker", {}, None)


@pytest.fixture
def sandboxes(monkeypatch):
    monkeypatch.setattr(local, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(local, "LOCK_SECONDS", 0.01)
    return Sandboxes()


@pytest.fixture
def replicas(tmp_path, sandboxes):
    return [LocalProvider(tmp_path, sandboxes, capacity=2) for _ in range(2)]


@contextlib.asynccontextmanager
async def running(provider):
    task = asyncio.create_task(provider.keep_running(SimpleNamespace(log=Log("test"))))
    yield
    await cancel(task)


async def test_two_replicas_boot_and_run_an_instance_once_and_take_over(replicas, sandboxes):
    await asyncio.gather(*(provider.launch(request("a"), "token") for provider in replicas))
    async with contextlib.AsyncExitStack() as first:
        await first.enter_async_context(running(replicas[0]))
        await until(lambda: sandboxes.running)
        async with running(replicas[1]):
            await replicas[1].launch(request("b"), "token")
            await until(lambda: "b" in sandboxes.running)
            assert sorted(sandboxes.running) == sandboxes.boots == ["a", "b"]
            await first.aclose()
            await until(lambda: sorted(sandboxes.running) == ["a", "b"])
            await replicas[0].terminate("uid-a", "a")
            assert (sandboxes.running, sandboxes.roots) == (["b"], {"b"})


async def test_a_launch_that_a_termination_overtakes_leaves_nothing(replicas, sandboxes, tmp_path):
    sandboxes.may_boot.clear()
    launch = asyncio.create_task(replicas[0].launch(request("a"), "token"))
    await until(lambda: sandboxes.boots)
    terminate = asyncio.create_task(replicas[1].terminate("uid-a", "a"))
    await until((tmp_path / "gone/uid-a").exists)
    sandboxes.may_boot.set()
    await terminate
    for late in (launch, replicas[0].launch(request("a"), "token")):
        with pytest.raises(CannotLaunch):
            await late
    assert (sandboxes.boots, sandboxes.roots) == (["a"], set())


async def test_a_full_provider_says_so_and_takes_more_once_there_is_room(replicas, sandboxes):
    provider = replicas[0]
    for name in "ab":
        await provider.launch(request(name), "token")
    with pytest.raises(Failure, match="--max-sandboxes"):
        await provider.launch(request("c"), "token")
    await provider.terminate("uid-a", "a")
    await provider.launch(request("c"), "token")
    assert sandboxes.roots == {"b", "c"}
