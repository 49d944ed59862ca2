"""Tells NATS which credentials are revoked or suspended, so that it shuts them out.

The gateway does not rely on this: it answers no caller whose Node is gone.
"""

from dataclasses import dataclass

import anyio
import msgspec
import nats.errors

from trueup.core.domain.failure import Failure
from trueup.core.domain.view import View
from trueup.core.runtime.bus import BusAddress, connect
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.wakeup import Wakeup
from trueup.core.trust.accounts import Account
from trueup.core.trust.service_keys import Revoking
from trueup_schemas.enrolment import Revocation, Suspension

ANSWER_SECONDS = 5
REPEAT_SECONDS = 5


def wanted(view: View) -> dict[str, tuple[str, ...]]:
    """The keys to shut out. An empty list is sent too, as it ends the last suspension in NATS."""
    return {"nodes": tuple(sorted({*view.all(Revocation), *view.all(Suspension)}))}


@dataclass(frozen=True)
class Revoker:
    system: BusAddress
    rights: Revoking
    nodes: Account
    revoked_heard: Wakeup
    """Notified when a revoked node is heard: some server has missed the list, or lost it."""

    async def __call__(self, runtime: Runtime, _: str, revoked: tuple[str, ...]) -> None:
        while True:
            now = int(runtime.now().timestamp())
            jwt = self.nodes.jwt(self.rights.operator, revoked=revoked, issued=now)
            try:
                async with connect(self.system, "gateway") as client:
                    reply = await client.request(
                        self.rights.subject, jwt.encode(), timeout=ANSWER_SECONDS
                    )
            except nats.errors.Error as error:
                raise Failure(f"NATS did not take the list of revoked nodes ({error})") from None
            if refusal := msgspec.json.decode(reply.data).get("error"):
                raise Failure(f"NATS refused the list of revoked nodes: {refusal['description']}")
            await anyio.sleep(REPEAT_SECONDS)
            await self.revoked_heard.wait()
