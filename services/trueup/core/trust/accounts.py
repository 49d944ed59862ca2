"""NATS's chain of JWTs: an operator signs three accounts, and each account signs its users.

The store is in one account and the nodes are in another, which has no JetStream. Nothing is
exported between them, so the gateway, with a user in each, is the only way across.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from trueup.core.trust.keys import Key, Role
from trueup_schemas.base import Json

LONG_AGO = 1
"""The issue time of JWTs that never change. No clock is behind it, and any update is newer."""
WITH_JETSTREAM = {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}

_UNLIMITED = {"subs": -1, "data": -1, "payload": -1}
_ACCOUNT = _UNLIMITED | {"conn": -1, "imports": -1, "exports": -1, "wildcards": True}


@dataclass(frozen=True)
class Account:
    name: str
    id: str
    """The public key of its first signer. JetStream files data under it, so it never changes."""
    signer: Key
    retiring: Key | None = None
    """During a rotation, the earlier signer, whose users NATS still accepts."""

    def jwt(
        self,
        operator: Key,
        *,
        limits: Json | None = None,
        revoked: Iterable[str] = (),
        issued: int = LONG_AGO,
    ) -> str:
        """The account, without the users whose public keys are `revoked`."""
        claims = {
            "type": "account",
            "limits": _ACCOUNT | (limits or {}),
            "signing_keys": [key.public for key in (self.signer, self.retiring) if key],
            "revocations": dict.fromkeys(revoked, LONG_AGO),
        }
        return _jwt(operator, self.id, self.name, claims, iat=issued)

    def user_jwt(self, public: str, name: str, claims: Json, **times: int) -> str:
        account = {} if self.signer.public == self.id else {"issuer_account": self.id}
        return _jwt(self.signer, public, name, {"type": "user"} | claims | account, **times)

    def credentials(
        self, name: str, publish: Sequence[str] = (">",), subscribe: Sequence[str] = (">",)
    ) -> str:
        """The text of a .creds file for a new user. NATS's own tools read it too."""
        user, rights = Key.new(), {"pub": {"allow": publish}, "sub": {"allow": subscribe}}
        jwt = self.user_jwt(user.public, name, _UNLIMITED | rights)
        return (
            f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
        )


def operator_jwt(operator: Key, system: Account) -> str:
    claims: Json = {"type": "operator", "system_account": system.id}
    itself = operator
    if system.signer.public != system.id:
        # Unless the operator is strict, NATS accepts users from each account's first key for ever.
        # A strict operator must itself sign with a key other than its own.
        claims |= {"strict_signing_key_usage": True, "signing_keys": [operator.public]}
        itself = operator.derived("operator", Role.OPERATOR)
    return _jwt(itself, itself.public, "trueup", claims)


def issuer_of(jwt: str) -> tuple[str, str]:
    """The ID of a user's account, and the key that signed the user. Nothing is verified."""
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="))
        return claims["nats"].get("issuer_account", claims["iss"]), claims["iss"]
    except (ValueError, LookupError):
        return "", ""


def _jwt(issuer: Key, subject: str, name: str, nats: Json, **times: int) -> str:
    claims = {"iss": issuer.public, "sub": subject, "name": name, "iat": LONG_AGO, **times}
    claims["nats"] = nats | {"version": 2}
    claims["jti"] = hashlib.sha256(msgspec.json.encode(claims)).hexdigest()[:24]
    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    signed = b".".join(_encode(msgspec.json.encode(part)) for part in (header, claims))
    return (signed + b"." + _encode(issuer.sign(signed))).decode()


def _encode(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
