"""Issues the NATS credentials of join tokens and nodes."""

from collections.abc import Iterable
from dataclasses import dataclass

from trueup.core.trust import subjects
from trueup.core.trust.accounts import LONG_AGO, Account
from trueup.core.trust.keys import uid_of
from trueup.core.trust.subjects import Verb
from trueup_schemas.base import Json
from trueup_schemas.enrolment import Entrance, JoinTokenSpec

NODE_PAYLOAD_BYTES = 2**20
JOIN_PAYLOAD_BYTES = 4096
NODE_VERBS = (Verb.CHECK, Verb.EXCHANGE, Verb.FETCH, Verb.BEAT, Verb.LOG)
"""A node gets the right to a verb that is added here when it next renews its credential."""


@dataclass(frozen=True)
class Issuer:
    """Signs credentials. Equal inputs give an equal result, so a node can tell when one is new."""

    servers: tuple[str, ...]
    authority: str
    account: Account
    generation: int

    def for_token(self, token: JoinTokenSpec) -> Entrance:
        claims = _claims(token.public_key, (Verb.JOIN,), JOIN_PAYLOAD_BYTES)
        expires = max(int(token.expires.timestamp()), LONG_AGO)
        return self._entrance(self.account.user_jwt(token.public_key, "join", claims, exp=expires))

    def for_node(self, name: str, public: str) -> Entrance:
        claims = _claims(uid_of(public), NODE_VERBS, NODE_PAYLOAD_BYTES)
        return self._entrance(self.account.user_jwt(public, name, claims))

    def _entrance(self, jwt: str) -> Entrance:
        return Entrance(servers=self.servers, authority=self.authority, jwt=jwt)


def _claims(caller: str, verbs: Iterable[Verb], payload: int) -> Json:
    return {
        "pub": {"allow": [subjects.request_subject(caller, verb) for verb in verbs]},
        "sub": {"allow": [f"{subjects.inbox(caller)}.>"]},
        "subs": 8,
        "data": -1,
        "payload": payload,
    }
