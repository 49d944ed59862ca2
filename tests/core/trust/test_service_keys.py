"""What a service's own keys can and cannot do, on the oldest and the newest NATS."""

from dataclasses import replace

import msgspec
import pytest
from anyio.to_thread import run_sync

from builders import NOW
from rigs.waiting import until
from trueup.cli import wiring
from trueup.core.domain.failure import Failure
from trueup.core.runtime.bus import connect
from trueup.core.runtime.errors import Unavailable
from trueup.core.runtime.jetstream.records import JetStreamStore
from trueup.core.runtime.jetstream.stream import Stream
from trueup.core.trust import init, service_keys
from trueup.core.trust.state import Site
from trueup_schemas.assignments import Assignment
from trueup_schemas.history import Provenance

on_both_servers = pytest.mark.parametrize("nats_program", ["nats-server", "nats-server-newest"])


async def keys_of(gate, name):
    return await run_sync(lambda: service_keys.issue(gate.state, name, wiring.declared(name)))


async def assert_refused(client, subject, body=b""):
    await client.publish(subject, body)
    await until(lambda: f'violation for publish to "{subject.lower()}"' in str(client.last_error))


@pytest.mark.slow
@on_both_servers
async def test_the_builders_credential_cannot_write_an_assignment(gate):
    await gate.put(Assignment(name="a", serial=1))
    before = await gate.store.read("Assignment", "a")
    async with connect((await keys_of(gate, "builder")).bus(), "builder") as client:
        store, by = JetStreamStore(client, sets_up=False), Provenance(writer="test", time=NOW)
        await store.write("Build", "b", b"", replaces=0, provenance=by)
        await store.blobs.put(b"a build's log")
        assert await store.read("Assignment", "a") == before

        forged = msgspec.json.encode(Assignment(name="a", serial=2))
        for subject in ("state.Assignment.a", "state.Transaction.open", "state.StoreInfo.store"):
            await assert_refused(client, subject, forged)
        for verb in ("PURGE", "DELETE", "UPDATE", "CREATE", "RESTORE", "MSG.DELETE"):
            await assert_refused(client, f"$JS.API.STREAM.{verb}.TRUEUP_STATE")
        with pytest.raises(Unavailable, match="rollup not permitted"):
            await Stream(client, "TRUEUP_STATE").append(
                "state.Build.b", b"", {"Nats-Rollup": "all"}
            )
        for subject in ("_INBOX_rollout.>", "state.Assignment.a"):
            await client.subscribe(subject)
            denial = f'violation for subscription to "{subject.lower()}"'
            await until(lambda denial=denial: denial in str(client.last_error))

    assert await gate.store.read("Assignment", "a") == before


@pytest.mark.slow
async def test_a_reply_that_nats_stores_as_a_record_is_never_acted_on(gate):
    """NATS does not check where a client asks for a reply. The manual names this limit."""
    await gate.stop()
    async with connect((await keys_of(gate, "builder")).bus(), "builder") as client:
        await client.publish("$JS.API.STREAM.INFO.TRUEUP_STATE", reply="state.Assignment.a")
        with pytest.raises(Failure, match="Assignment a was not written by trueup"):
            await until(lambda: gate.store.read("Assignment", "a"))


@pytest.mark.slow
@on_both_servers
async def test_the_gateway_can_replace_no_account_but_the_nodes(gate):
    keys = await keys_of(gate, "gateway")
    store = gate.state.keys.account("store")
    jwt = store.jwt(keys.revoking.operator, revoked=["*"], issued=2).encode()
    async with connect(keys.bus((), keys.revoking.credentials), "gateway") as client:
        for subject in ("$SYS.REQ.CLAIMS.UPDATE", f"$SYS.REQ.ACCOUNT.{store.id}.CLAIMS.UPDATE"):
            await assert_refused(client, subject, jwt)
        reply = await client.request(keys.revoking.subject, jwt, timeout=30)
    assert b"subject does not match" in reply.data


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    site = Site(api="https://a:1", nats=("tls://a:2",))
    state = init.create_state(tmp_path_factory.mktemp("state"), site, None)
    wiring.save_keys(state)
    return state


def test_each_service_is_given_only_the_keys_that_it_needs(state):
    def holders(secret):
        text = msgspec.json.encode(secret)
        return {it.parent.name for it in state.services.glob("*/*") if text in it.read_bytes()}

    keys = state.keys
    assert holders(keys.keyring.key) == {"bootimage", "builder", "cluster", "gateway"}
    assert holders(keys.nodes.seed) == {"gateway", "machines"}
    assert holders(keys.operator.seed) == {"gateway"}
    for secret in (keys.store.seed, keys.system.seed, keys.authority.key):
        assert holders(secret) == set()


def test_a_kind_that_an_upgrade_adds_is_granted_or_asked_for_by_name(state):
    [render] = wiring.declared("render")
    newer = [replace(render, writes=(*render.writes, Assignment))]

    assert "state.Assignment.*" in service_keys.load(state.path, "render", newer).needs
    with pytest.raises(Failure, match=r"Assignment.*run `trueup init --only-services`"):
        service_keys.load(state.services / "render", "render", newer)
    with pytest.raises(Failure, match="holds the keys of races"):
        service_keys.load(state.services / "races", "render", [render])
