"""Services running in the test's own event loop, and a runtime with which it may write anything."""

import asyncio

import pytest

from rigs.waiting import cancel, until
from trueup.core.domain.steps import Delete, Put
from trueup.core.runtime.service import Service
from trueup_schemas import catalog

WRITES_ANYTHING = Service("test", (), tuple(catalog.records().values()), (), for_users=True)


class Started:
    """Takes the place of a task group's status."""

    def __init__(self):
        self.runtime = asyncio.get_running_loop().create_future()

    def started(self, runtime):
        self.runtime.set_result(runtime)


class World:
    def __init__(self, store):
        self.store = store
        self._tasks = {}

    async def start(self, service, keyring=None):
        """Run a service until the test ends, and return its runtime."""
        status = Started()
        task = asyncio.create_task(service.run(self.store, keyring=keyring, task_status=status))
        await asyncio.wait([task, status.runtime], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
        runtime = status.runtime.result()
        self._tasks[task] = runtime
        return runtime

    async def stop(self, runtime=None):
        """Stop one service, or all. One that had crashed fails the test here."""
        for task in [task for task, running in self._tasks.items() if runtime in (None, running)]:
            del self._tasks[task]
            await cancel(task)

    async def put(self, *records):
        """Store records as a user would through the API, but with no admission checks."""
        for record in records:
            await self.hand.update(lambda view, record=record: [Put(record)])

    async def delete(self, kind, key):
        await self.hand.update(lambda view: [Delete(kind, key)])

    def get(self, kind, key):
        return self.hand.cache.get(kind, key)

    def all(self, kind):
        return self.hand.cache.all(kind)

    async def wait(self, kind, key, holds=lambda record: True):
        """Return the record once it exists and the condition holds."""

        def probe():
            record = self.get(kind, key)
            assert record is not None and holds(record), record
            return record

        return await until(probe)


@pytest.fixture
async def world(store):
    world = World(store)
    world.hand = await world.start(WRITES_ANYTHING)
    yield world
    await world.stop()
