"""Keeps a node's credential current: its JWT, the CA that it trusts, and the addresses of NATS.

The node's own key stays. What the gateway offers is saved only once it has been seen to work, so
neither a wrong address nor a server that lacks the new keys can cut the node off.
"""

from pathlib import Path

from anyio.to_thread import run_sync
from msgspec.structs import replace

from trueup.core.protocol import gateway_client, joining
from trueup.core.protocol.credentials import Credential
from trueup.core.protocol.gateway_client import GatewayClient, Unanswered, Unauthorized
from trueup.core.runtime.logs import Log
from trueup.core.trust.keys import uid_of
from trueup.core.trust.subjects import Verb
from trueup_schemas.messages import Check, Joined

ANSWER_SECONDS = 30

log = Log("link")


async def renew(
    gateway: GatewayClient, folder: Path, held: Credential, servers: tuple[str, ...] = ()
) -> Credential:
    """Return the credential to use from now on. A node that is given `servers` learns no others."""
    request = Check(entrance=held.entrance, proof=held.key.sign(held.entrance.jwt.encode()))
    answer = await gateway.ask(Verb.CHECK, request, ANSWER_SECONDS)
    assert isinstance(answer, Joined)
    if answer.entrance is None:  # The gateway is of an earlier release.
        return held
    offered = replace(held, entrance=answer.entrance)
    at_old_addresses = offered.at(held.entrance.servers)
    for credential in [at_old_addresses] if servers else [offered, at_old_addresses]:
        if credential == held:
            break
        if await _works(credential.at(servers)):
            await run_sync(joining.save, folder, credential)
            log.info("renewed the credential", node=held.name, servers=credential.entrance.servers)
            return credential
    return held


async def _works(credential: Credential) -> bool:
    try:
        async with gateway_client.connect_to_gateway(credential, uid_of(credential.key.public)):
            return True
    except (Unanswered, Unauthorized) as error:
        log.warning("cannot use what the gateway offers", node=credential.name, cause=str(error))
        return False
