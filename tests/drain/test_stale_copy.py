from types import SimpleNamespace
from unittest.mock import AsyncMock

import anyio
import pytest
from msgspec.structs import replace

from builders import NOW
from rigs.waiting import until
from trueup.drain import draining, following, service
from trueup.drain.rules.mirror import NodeChanges
from trueup_schemas.drains import ClusterNode, DrainResult

pytestmark = pytest.mark.slow


async def test_a_copy_with_a_slow_watch_does_not_uncordon_a_node_that_is_drained_anew(world):
    restoring = DrainResult(name="a", request="first", state="Restoring", since=NOW)
    await world.put(restoring)
    views = [world.hand.cache.copy(), world.hand.cache]
    await world.put(replace(restoring, request="second", state="Drained"))

    async def sync():
        lagging.cache = views.pop(0)

    lagging, cluster = SimpleNamespace(store=world.store, sync=sync), AsyncMock()
    await draining.run(cluster, lagging, "a", restoring)

    assert (views, cluster.mock_calls) == ([], [])


async def test_a_write_that_lands_late_is_corrected_though_the_cluster_is_quiet(world, monkeypatch):
    real = ClusterNode(name="a", ready=False)

    class Quiet:
        async def watch_nodes(self):
            yield NodeChanges({"a": real}, complete=True)
            await anyio.sleep_forever()

    monkeypatch.setattr(following, "CHECK_SECONDS", 0.01)
    await world.start(service.with_cluster(Quiet()))
    await until(lambda: world.hand.cache.get(ClusterNode, "a") == real)

    await world.put(replace(real, ready=True))

    await until(lambda: world.hand.cache.get(ClusterNode, "a") == real)
