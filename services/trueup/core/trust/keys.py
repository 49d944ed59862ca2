"""NKeys: the Ed25519 keys that NATS knows its operators, accounts and users by."""

import base64
import hmac
import secrets
import uuid
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import nacl.exceptions
import nacl.signing
import nkeys


class Role(IntEnum):
    OPERATOR = nkeys.PREFIX_BYTE_OPERATOR
    ACCOUNT = nkeys.PREFIX_BYTE_ACCOUNT
    USER = nkeys.PREFIX_BYTE_USER


@dataclass(frozen=True)
class Key:
    seed: str = field(repr=False)

    @classmethod
    def new(cls, role: Role = Role.USER) -> "Key":
        return cls(nkeys.encode_seed(secrets.token_bytes(32), role).decode())

    def derived(self, purpose: str, role: Role = Role.USER) -> "Key":
        """A key that is always the same for this purpose, and tells nothing of this one."""
        seed = hmac.digest(self.seed.encode(), purpose.encode(), "sha256")
        return Key(nkeys.encode_seed(seed, role).decode())

    @cached_property
    def public(self) -> str:
        return str(self._pair.public_key.decode())

    def sign(self, data: bytes) -> bytes:
        return bytes(self._pair.sign(data))

    @cached_property
    def _pair(self) -> nkeys.KeyPair:
        return nkeys.from_seed(bytearray(self.seed.encode()))


def signed_by(public: str, data: bytes, signature: bytes) -> bool:
    """Whether this key made the signature, and is a user's key with a valid checksum."""
    try:
        raw = base64.b32decode(public)
        nacl.signing.VerifyKey(raw[1:-2]).verify(data, signature)
    except (ValueError, nacl.exceptions.CryptoError):
        return False
    return bool(raw[0] == Role.USER and raw[-2:] == nkeys.crc16_checksum(raw[:-2]))


def uid_of(public: str) -> str:
    """A Node's uid comes from its key, so no credential can outlive its Node or pass to another."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, public))
