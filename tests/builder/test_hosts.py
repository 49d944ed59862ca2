from msgspec.structs import replace

from builders import node, pool, report
from trueup.builder.rules import hosts
from trueup_schemas.nodes import Node


def on(name, architecture):
    plain = report(name)
    return replace(plain, facts=replace(plain.facts, architecture=architecture))


async def test_a_pools_architectures_follow_its_nodes_and_only_changed_ones_are_read(
    world, monkeypatch
):
    def architectures(name):
        return sorted(host.architecture for host in hosts.in_pool(world.hand.cache, name))

    await world.put(pool(), node("a"), node("b"), node("c", "worker", "edge"))
    await world.put(on("a", "amd64"), on("b", "amd64"), on("c", "arm64"))
    assert architectures("worker") == ["amd64", "arm64"]
    await world.put(pool("edge"))
    assert (architectures("worker"), architectures("edge")) == (["amd64"], ["arm64"])

    read, membership = [], hosts.membership
    monkeypatch.setattr(hosts, "memberships", None)
    monkeypatch.setattr(
        hosts, "membership", lambda it, pools: read.append(it.key) or membership(it, pools)
    )
    await world.put(on("b", "s390x"))
    assert architectures("worker") == ["amd64", "s390x"]
    await world.delete(Node, "a")
    assert (architectures("worker"), read) == (["s390x"], ["b"])
