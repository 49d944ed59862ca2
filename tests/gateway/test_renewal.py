"""A node renews its own credential, and saves only what it has seen to work."""

import contextlib
import dataclasses

import pytest
from anyio.to_thread import run_sync
from msgspec.structs import replace

from rigs.waiting import until
from trueup.cli.local_fleet.nats_process import reserved_port
from trueup.core.protocol import gateway_client, joining, renewal
from trueup.core.trust import service_keys
from trueup.core.trust.keys import Key, uid_of
from trueup.core.trust.subjects import Verb
from trueup.gateway.service import WITHOUT_NATS, service
from trueup_schemas.enrolment import Identity
from trueup_schemas.messages import Check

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


async def test_only_the_nodes_own_key_can_say_that_it_has_renewed(gate):
    await gate.open()
    held = await gate.join("a")
    uid, jwt = uid_of(held.key.public), held.entrance.jwt
    await gate.put(replace(gate.get(Identity, uid), generation=0))

    async with connected(held) as client:
        for key, generation in ((Key.new(), 0), (held.key, 1)):
            await client.ask(Verb.CHECK, Check(jwt=jwt, proof=key.sign(jwt.encode())), 60)
            await gate.hand.sync()
            assert gate.get(Identity, uid).generation == generation
