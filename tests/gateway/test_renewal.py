"""A node renews its own credential, and saves only what it has seen to work."""

import contextlib
import dataclasses

import msgspec
import pytest
from anyio.to_thread import run_sync

from builders import NOW
from rigs.services import WRITES_ANYTHING
from rigs.waiting import until
from trueup.cli.local_fleet.nats_process import reserved_port
from trueup.core.protocol import gateway_client, joining, renewal
from trueup.core.runtime.bus import connect
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.trust import files, init, nats_server, service_keys
from trueup.core.trust.keys import Key, uid_of
from trueup.core.trust.subjects import Verb
from trueup.gateway.service import WITHOUT_NATS, service
from trueup_schemas.enrolment import Identity
from trueup_schemas.messages import Check
from trueup_schemas.nodes import Node

pytestmark = pytest.mark.slow


def connected(credential):
    return gateway_client.connect_to_gateway(credential, uid_of(credential.key.public))


@pytest.mark.parametrize("reachable", [True, False])
async def test_a_node_learns_a_new_address_only_if_it_can_connect_there(gate, reachable):
    gateway = await gate.open()
    held, folder = await gate.join("a"), gate.state.path / "nodes/a"
    await gate.stop(gateway)
    [here] = gate.state.site.nats
    with reserved_port() as closed:
        moved = here.replace("127.0.0.1", "localhost") if reachable else f"tls://127.0.0.1:{closed}"
        keys = await run_sync(service_keys.issue, gate.state, "gateway", [WITHOUT_NATS])
        offering = dataclasses.replace(keys.issuer, servers=(moved,))
        await gate.start(service(dataclasses.replace(keys, issuer=offering)))

        async with connected(held) as client:
            renewed = await until(lambda: renew(client, folder, held))

    assert renewed.entrance.servers == ((moved,) if reachable else (here,))
    assert await run_sync(joining.credential, folder) == renewed


async def renew(client, folder, held):
    with contextlib.suppress(gateway_client.Unanswered):  # The gateway may not listen yet.
        return await renewal.renew(client, folder, held)


async def rotate(gate, step):
    """Take a step of a rotation, and restart NATS and the gateway."""

    def write():
        files.write(gate.state.keys_file, msgspec.json.encode(step(gate.state.keys)))
        gate.server.stop()
        return init.create_state(gate.state.path, gate.state.site, nats_server.require())

    await gate.stop()
    gate.state = await run_sync(write)
    await gate.server.start()
    client = await gate.clients.enter_async_context(connect(gate.state.bus("store"), "test"))
    gate.store = JetStreamStore(client)
    gate.hand = await gate.start(WRITES_ANYTHING)
    await gate.open()


async def test_a_node_that_joins_with_an_old_token_is_new_once_it_proves_it_has_the_ca(gate):
    old_token = await gate.invite()
    await rotate(gate, lambda keys: keys.rotated(NOW))
    held = await gate.join("a", old_token)

    async with connected(held) as client:

        async def generation_after(credential, key):
            proof = key.sign(credential.entrance.jwt.encode())
            await client.ask(Verb.CHECK, Check(entrance=credential.entrance, proof=proof), 60)
            await gate.hand.sync()
            return gate.get(Identity, uid_of(held.key.public)).generation

        assert await generation_after(held, held.key) == 1
        renewed = await renewal.renew(client, gate.state.path / "nodes/a", held)
        assert await generation_after(renewed, Key.new()) == 1
        assert await generation_after(renewed, held.key) == 2


@pytest.mark.parametrize("nats_program", ["nats-server", "nats-server-newest"])
async def test_nats_shuts_out_a_deleted_node_during_a_rotation_and_keeps_the_others(gate):
    await gate.open()
    deleted, kept = await gate.join("deleted"), await gate.join("kept")
    await rotate(gate, lambda keys: keys.rotated(NOW))

    async with connected(deleted) as client:
        await gate.delete(Node, "deleted")
        await until(client.closed.is_set)

    async with connected(kept) as client:
        assert (await client.ask(Verb.CHECK, Check(), 60)).name == "kept"


async def test_a_host_that_missed_a_rotation_joins_anew_if_its_node_was_deleted(gate):
    await gate.open()
    first = await gate.join("a")
    await gate.delete(Node, "a")
    await rotate(gate, lambda keys: keys.rotated(NOW).without_old())

    assert (await gate.join("a")).seed != first.seed
