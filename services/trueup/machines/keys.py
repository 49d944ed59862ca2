"""Derives a Machine's join token from its uid and a secret of the fleet."""

from dataclasses import dataclass

from trueup.core.protocol.credentials import Invitation
from trueup.core.trust.issuer import Issuer
from trueup.core.trust.keys import Key
from trueup_schemas.enrolment import JoinTokenSpec


@dataclass(frozen=True)
class DerivedKeys:
    issuer: Issuer

    def public_key(self, uid: str) -> str:
        return _key(self.issuer.account.signer, uid).public

    def invitation(self, uid: str, token: JoinTokenSpec) -> str:
        account = self.issuer.account
        key = _key(account.signer, uid)
        if account.retiring and key.public != token.public_key:
            key = _key(account.retiring, uid)  # The token is from before a rotation.
        entrance = self.issuer.for_token(token)
        return Invitation(entrance=entrance, seed=key.seed, expires=token.expires).encode()


def _key(signer: Key, uid: str) -> Key:
    return signer.derived(f"join token of machine {uid}")
