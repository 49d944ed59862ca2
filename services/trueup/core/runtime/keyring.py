"""Encrypts Secrets on their way to the store, and decrypts them for the services that have the key.

A stored Secret keeps its metadata, its type and the names of its keys in the clear. Each value is
replaced by a fingerprint, which changes when the value does and at no other time. A service that
has no key sees those fingerprints as the Secret's data.
"""

import base64
import hmac
import secrets
from dataclasses import dataclass, field

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from trueup.core.domain.failure import Failure
from trueup_schemas.base import Json
from trueup_schemas.names import LAST_APPLIED

_NONCE_BYTES = 12
_FIELD = "encrypted"


@dataclass(frozen=True)
class Keyring:
    generation: int
    key: bytes = field(repr=False)
    retiring: bytes = field(repr=False)
    """During a rotation, the key of the generation before. Nothing is encrypted with it."""
    fingerprints: bytes = field(repr=False)

    def fingerprint(self, secret: str, value: bytes) -> bytes:
        """What a service without the key sees for a value of the Secret NAMESPACE/NAME."""
        return value and hmac.digest(self.fingerprints, secret.encode() + b"\0" + value, "sha256")

    def encrypt(self, data: bytes, name: str) -> bytes:
        """The result can be decrypted only under the same name."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + AESGCM(self.key).encrypt(nonce, data, name.encode())

    def decrypt(self, data: bytes, name: str) -> bytes:
        nonce, body = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
        for key in filter(None, (self.key, self.retiring)):
            try:
                return AESGCM(key).decrypt(nonce, body, name.encode())
            except (InvalidTag, ValueError):
                continue
        raise Failure(
            f"{name} cannot be decrypted with this service's keys; "
            "start the service from the state directory that belongs to this store"
        )


def encrypted(keyring: Keyring | None, key: str, record: bytes) -> bytes:
    """A Secret's JSON as it is stored. With no keyring, as in a simulation, it is unchanged."""
    if not (keyring and record):
        return record
    public: Json = msgspec.json.decode(record)
    # kubectl copies the whole manifest into this annotation.
    public["metadata"].get("annotations", {}).pop(LAST_APPLIED, None)
    public.pop("stringData", None)
    public["data"] = {
        name: keyring.fingerprint(key, base64.b64decode(value))
        for name, value in public.get("data", {}).items()
    }
    whole = keyring.encrypt(record, f"the Secret {key}")
    public[_FIELD] = _Encrypted(keyring.generation, whole)
    return msgspec.json.encode(public)


def decrypted(keyring: Keyring | None, key: str, stored: bytes) -> bytes:
    """A stored Secret's JSON, which with no keyring has fingerprints in place of its values."""
    if not (found := _encrypted_part(stored)):
        return stored
    if keyring:
        return keyring.decrypt(found.record, f"the Secret {key}")
    public: Json = msgspec.json.decode(stored)
    del public[_FIELD]
    return msgspec.json.encode(public)


def generation_of(stored: bytes) -> int:
    """The generation of the key that a stored Secret is encrypted with, or 0 if it is not."""
    return found.generation if (found := _encrypted_part(stored)) else 0


class _Encrypted(msgspec.Struct):
    generation: int
    record: bytes


class _Stored(msgspec.Struct):
    encrypted: _Encrypted | None = None


def _encrypted_part(stored: bytes) -> _Encrypted | None:
    return msgspec.json.decode(stored, type=_Stored).encrypted if stored else None
