import asyncio
from datetime import timedelta

import pytest
from msgspec.structs import replace

from builders import NOW, report, with_metadata
from rigs.waiting import until
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Delete, Put
from trueup.core.domain.view import Draft
from trueup.core.protocol import gateway_client, joining
from trueup.core.protocol.credentials import Invitation
from trueup.core.trust import certificates
from trueup.core.trust.keys import Key, uid_of
from trueup.gateway.handlers import Handlers
from trueup.gateway.rules import enrolment
from trueup_schemas import names
from trueup_schemas.assignments import Assignment, Presence, Report
from trueup_schemas.enrolment import (
    Entrance,
    Identity,
    JoinToken,
    JoinTokenSpec,
    JoinTokenStatus,
    Revocation,
)
from trueup_schemas.messages import Join
from trueup_schemas.nodes import Node
from trueup_schemas.resource import ObjectMeta

INFRA = {names.NODE_ROLE_PREFIX + "infra": ""}
TOKEN_KEY = Key.new().public


def token(**spec):
    spec = {"public_key": TOKEN_KEY, "expires": NOW + timedelta(hours=1)} | spec
    return JoinToken(metadata=ObjectMeta(name="t", uid="t-1"), spec=JoinTokenSpec(**spec))


def request(name, key=None):
    key = key or Key.new()
    return Join(name=name, public_key=key.public, proof=key.sign(TOKEN_KEY.encode()))


def enrol(view, *joins, writes=None):
    batch = enrolment.Batch(view, NOW)
    for join in joins:
        batch.add(TOKEN_KEY, join)
    for step in list(batch.steps())[:writes]:
        view.put(step.record)


def test_the_token_fixes_labels_and_may_fix_the_name():
    view = Draft(records=[token(node_labels=INFRA, node_name="db-1", provider_id="p://1")])
    enrol(view, request("anything"))
    [node] = view.all(Node).values()
    assert (node.key, node.spec.provider_id) == ("db-1", "p://1")
    assert node.metadata.labels == INFRA | {names.OS_LABEL: "linux"}


@pytest.mark.parametrize("writes", range(5))
def test_a_join_cut_off_after_any_write_is_finished_with_the_same_one_use(writes):
    view, join = Draft(records=[token()]), request("a")
    enrol(view, join, writes=writes)
    enrol(view, join)
    assert enrolment.member(view, uid_of(join.public_key)) == "a"
    assert view.get(JoinTokenStatus, "t").used == 1


@pytest.mark.parametrize(
    ("join", "cause"),
    [
        (request("a"), "already a node named a"),
        (request("Not_A_Name"), "not a valid name"),
        (replace(request("b"), public_key=Key.new().public), "did not prove"),
        (replace(request("b"), public_key="nonsense"), "did not prove"),
    ],
)
def test_a_refused_join_spends_nothing(join, cause):
    view = Draft(records=[token(uses=5)])
    enrol(view, request("a"))
    batch = enrolment.Batch(view, NOW)
    with pytest.raises(enrolment.Forbidden, match=cause):
        batch.add(TOKEN_KEY, join)
    assert not list(batch.steps())


def test_the_joins_of_one_batch_are_judged_against_each_other():
    batch, key = enrolment.Batch(Draft(records=[token(uses=2)]), NOW), Key.new()
    for join in (request("a", key), request("a", key), request("b")):
        batch.add(TOKEN_KEY, join)
    refused = {"already a node": request("a"), "another node's": request("c", key)}
    for cause, join in (refused | {"used up": request("d")}).items():
        with pytest.raises(enrolment.Forbidden, match=cause):
            batch.add(TOKEN_KEY, join)
    status, *others = (step.record for step in batch.steps())
    assert (status.used, [it.key for it in others if isinstance(it, Node)]) == (2, ["a", "b"])


def test_a_join_that_was_only_counted_can_be_retried_after_many_others(monkeypatch):
    monkeypatch.setattr(enrolment, "RETRIES_REMEMBERED", 2)
    view, cut_off = Draft(records=[token(uses=8)]), [request(name) for name in "abc"]
    enrol(view, *cut_off, writes=1)
    for name in "defgh":
        enrol(view, request(name))
    assert len(view.get(JoinTokenStatus, "t").latest) == 3 + 2
    enrol(view, *cut_off)
    assert len(view.all(Node)) == view.get(JoinTokenStatus, "t").used == 8


def test_the_gateway_checks_expiry_itself():
    with pytest.raises(enrolment.Forbidden, match="expired"):
        enrol(Draft(records=[token(expires=NOW)]), request("a"))


def test_one_key_cannot_be_two_nodes_nor_come_back_once_deleted():
    view, key = Draft(records=[token(uses=5)]), Key.new()
    enrol(view, request("a", key))
    with pytest.raises(enrolment.Forbidden):
        enrol(view, request("b", key))
    view.delete(Node, "a")
    with pytest.raises(enrolment.Forbidden):
        enrol(view, request("a", key))


def test_a_finalizer_does_not_prolong_the_access_of_a_deleted_node_or_token():
    view, key = Draft(records=[token(uses=5)]), Key.new()
    enrol(view, request("a", key))
    assert enrolment.member(view, uid_of(key.public)) == "a"

    for held in (view.get(Node, "a"), view.get(JoinToken, "t")):
        view.put(with_metadata(held, finalizers=("example.com/keep",), deletion_timestamp=NOW))

    assert enrolment.member(view, uid_of(key.public)) is None
    assert next(enrolment.revoke(view, "", NOW)).record.key == key.public
    with pytest.raises(enrolment.Forbidden, match="token was deleted"):
        enrol(view, request("b"))


def test_a_new_node_does_not_inherit_the_grant_of_an_earlier_one():
    view = Draft(records=[token(), Assignment(name="a", serial=9, granted=True)])
    with pytest.raises(Failure, match="still being cleared") as caught:
        enrol(view, request("a"))
    assert not isinstance(caught.value, enrolment.Forbidden)


def test_expired_tokens_and_the_oldest_revocations_are_cleared(monkeypatch):
    monkeypatch.setattr(enrolment, "REVOCATIONS_KEPT", 2)
    revoked = [Revocation(name=f"k{age}", since=NOW - timedelta(days=age)) for age in range(3)]
    view = Draft(records=[token(), *revoked])
    assert list(enrolment.forget_revocations(view, "", NOW)) == [Delete(Revocation, "k2")]
    assert isinstance(next(enrolment.reconcile_token(lambda _: None, view, "t", NOW)), Put)
    later = NOW + timedelta(days=2)
    assert list(enrolment.reconcile_token(lambda _: None, view, "t", later)) == [
        Delete(JoinToken, "t")
    ]


@pytest.mark.slow
async def test_machines_racing_through_two_gateways_get_exactly_the_uses_of_the_token(gate):
    await gate.open()
    await gate.open()
    invitation = await gate.invite("three", uses=3)
    joins = (gate.join(f"n{index}", invitation) for index in range(8))
    outcomes = await asyncio.gather(*joins, return_exceptions=True)
    refusals = [str(outcome) for outcome in outcomes if isinstance(outcome, Exception)]
    assert len(refusals) == 5 and all("three is used up" in refusal for refusal in refusals)
    assert len(gate.all(Node)) == gate.get(JoinTokenStatus, "three").used == 3


@pytest.mark.slow
async def test_a_crowd_on_one_token_is_counted_exactly_and_in_few_writes(gate):
    gateways = [Handlers(await gate.open(), 10) for _ in range(2)]
    await gate.put(token(uses=90, expires=NOW.replace(year=2999)))
    joins = (gateways[n % 2].join(TOKEN_KEY, request(f"n{n}")) for n in range(100))
    outcomes = await asyncio.gather(*joins, return_exceptions=True)
    await gate.hand.sync()
    assert sum("used up" in str(outcome) for outcome in outcomes) == 10
    assert {it for it in outcomes if isinstance(it, str)} == set(gate.all(Node))
    assert len(gate.all(Identity)) == gate.get(JoinTokenStatus, "t").used == 90
    assert len(await gate.store.history.recent("JoinTokenStatus")) < 20


@pytest.mark.slow
async def test_a_token_that_is_made_again_lets_in_only_its_new_key(gate):
    await gate.open()
    former = await gate.invite("t", uses=5)
    await gate.join("a", former)
    await gate.join("b", await gate.invite("t", uses=5))
    with pytest.raises(gateway_client.GatewayRefused, match="was deleted"):
        await gate.join("c", former)


@pytest.mark.slow
async def test_expired_deleted_and_foreign_tokens_fail(gate):
    await gate.open()
    with pytest.raises(gateway_client.GatewayRefused, match="expired"):
        await gate.join("a", await gate.invite(lasts=timedelta(seconds=-5)))
    withdrawn = await gate.invite("withdrawn")
    await gate.delete(JoinToken, "withdrawn")
    with pytest.raises(gateway_client.GatewayRefused, match="was deleted"):
        await gate.join("a", withdrawn)
    good = await gate.invite()
    with pytest.raises(gateway_client.GatewayRefused, match="does not accept"):
        await gate.join("a", replace(good, seed=Key.new().seed))
    other_ca = certificates.new_authority().certificate.decode()
    foreign = replace(good, entrance=replace(good.entrance, authority=other_ca))
    with pytest.raises(Failure, match="not this fleet's server"):
        await joining.join(gate.state.path / "a", foreign, "a", seconds=0)
    assert not gate.all(Node)


async def test_a_server_that_offers_no_tls_is_told_nothing(tmp_path):
    heard = asyncio.Queue()

    async def greet(reader, writer):
        writer.write(b'INFO {"max_payload":4096,"nonce":"n"}\r\n')
        heard.put_nowait(await reader.read(1))
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        entrance = Entrance(
            servers=(f"tls://127.0.0.1:{server.sockets[0].getsockname()[1]}",),
            authority=certificates.new_authority().certificate.decode(),
            jwt="jwt",
        )
        invitation = Invitation(entrance=entrance, seed=Key.new().seed, expires=NOW)
        with pytest.raises(gateway_client.Unanswered):
            await joining.join(tmp_path, invitation, "a", seconds=0)
        assert await heard.get() == b""


@pytest.mark.slow
async def test_joining_again_changes_nothing_until_the_node_is_deleted(gate):
    await gate.open()
    once = await gate.invite()
    first = await gate.join("a", once)
    assert await gate.join("a", once) == first
    await gate.delete(Node, "a")
    second = await gate.join("a")
    assert second.seed != first.seed
    assert gate.get(Node, "a").metadata.uid == uid_of(second.key.public)


@pytest.mark.slow
@pytest.mark.parametrize("nats_program", ["nats-server", "nats-server-newest"])
async def test_deleting_a_node_cuts_its_connection_for_good(gate):
    gateway = await gate.open()
    gone, stays = await gate.node("gone"), await gate.node("stays")
    await gone.exchange(report("gone"))
    await gate.wait(Presence, "gone")
    credential = joining.credential(gate.state.path / "nodes/gone")

    async with gateway_client.connect_to_gateway(
        credential, uid_of(credential.key.public)
    ) as connection:
        await gate.delete(Node, "gone")
        await until(connection.closed.is_set)
    await until(lambda: not gate.get(Report, "gone") and not gate.get(Presence, "gone"))
    await until(lambda: [identity.node for identity in gate.all(Identity).values()] == ["stays"])
    await stays.exchange(report("stays"))

    await gate.stop(gateway)
    gate.server.stop()
    await gate.server.start()
    await stays.probe()
    with pytest.raises(gateway_client.Unauthorized):
        await gone.probe()
