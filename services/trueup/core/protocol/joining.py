"""A node's side of enrolment: it trades a join token for a credential of its own."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path

import anyio
import msgspec
from anyio.to_thread import run_sync
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.protocol import gateway_client
from trueup.core.protocol.credentials import Credential, Invitation
from trueup.core.runtime import backoff
from trueup.core.runtime.logs import Log
from trueup.core.trust import files
from trueup.core.trust.accounts import issuer_of
from trueup.core.trust.keys import Key, uid_of
from trueup.core.trust.subjects import Verb
from trueup_schemas.messages import Check, Join, Joined

CREDENTIAL = "credential.json"
_PENDING = "joining.key"
ANSWER_SECONDS = 10

log = Log("join")


def credential(folder: Path) -> Credential | None:
    try:
        return msgspec.json.decode((folder / CREDENTIAL).read_bytes(), type=Credential)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise Failure(
            f"{folder / CREDENTIAL} is damaged; remove it, delete the Node, and join again"
        ) from None


def save(folder: Path, made: Credential) -> None:
    files.write(folder / CREDENTIAL, msgspec.json.encode(made))


async def join(folder: Path, invitation: Invitation, name: str, *, seconds: float) -> Credential:
    """Join, unless this node already has. If no gateway answers, retry for up to `seconds`."""
    deadline = anyio.current_time() + seconds
    async for attempt in backoff.Attempts():
        try:
            return await _still_valid(folder, invitation) or await _enrol(folder, invitation, name)
        except gateway_client.Unanswered as error:
            if anyio.current_time() + backoff.delay(attempt) > deadline:
                raise
            if attempt > 3:
                log.warning("cannot join yet; retrying", cause=str(error))
    raise AssertionError


async def _still_valid(folder: Path, invitation: Invitation) -> Credential | None:
    held = await run_sync(credential, folder)
    if held is None:
        return None
    fleet, signer = issuer_of(invitation.entrance.jwt)
    held_fleet, held_signer = issuer_of(held.entrance.jwt)
    if held_fleet != fleet:
        raise Failure(
            f"this host is {held.name} in another fleet; to move it, delete that Node, "
            f"remove {folder / CREDENTIAL}, and join again"
        )
    if held_signer != signer:
        # The host has missed a rotation. Enrolling its own key again keeps its Node.
        with contextlib.suppress(gateway_client.GatewayRefused):
            return await _enrol_key(folder, invitation, held.name, held.key)
    held = replace(held, entrance=replace(invitation.entrance, jwt=held.entrance.jwt))
    try:
        async with gateway_client.connect_to_gateway(held, uid_of(held.key.public)) as gateway:
            await gateway.ask(Verb.CHECK, Check(), ANSWER_SECONDS)
    except gateway_client.GatewayRefused:
        return None
    await run_sync(save, folder, held)
    return held


async def _enrol(folder: Path, invitation: Invitation, name: str) -> Credential:
    # The key is saved before it is used, so that an interrupted join can finish with the same one.
    pending = anyio.Path(folder, _PENDING)
    key = Key(await pending.read_text()) if await pending.exists() else Key.new()
    await run_sync(files.write, Path(pending), key.seed)
    try:
        made = await _enrol_key(folder, invitation, name, key)
    except gateway_client.GatewayRefused:
        await pending.unlink()
        raise
    await pending.unlink()
    return made


async def _enrol_key(folder: Path, invitation: Invitation, name: str, key: Key) -> Credential:
    token = invitation.key.public
    request = Join(name=name, public_key=key.public, proof=key.sign(token.encode()))
    try:
        async with gateway_client.connect_to_gateway(invitation, token) as gateway:
            joined = await gateway.ask(Verb.JOIN, request, ANSWER_SECONDS)
    except gateway_client.Unauthorized:
        if invitation.expires > datetime.now(UTC):
            raise
        raise gateway_client.GatewayRefused(
            "the join token has expired; make another with `trueup token create`"
        ) from None
    assert isinstance(joined, Joined)
    entrance = replace(invitation.entrance, jwt=joined.jwt)
    made = Credential(name=joined.name, entrance=entrance, seed=key.seed)
    await run_sync(save, folder, made)
    return made
