"""The two ways to log in to the gateway: with a join token, or with a node's own credential."""

import base64
import contextlib
import ssl
import zlib
from datetime import datetime
from functools import lru_cache
from typing import Self

import msgspec
from msgspec.structs import replace

from trueup.core.domain.failure import Failure
from trueup.core.trust.keys import Key
from trueup_schemas.base import Struct
from trueup_schemas.enrolment import Entrance

_PREFIX = "trueup1."
_MAX_BYTES = 64 * 1024


class GatewayLogin(Struct):
    entrance: Entrance
    seed: str

    @property
    def key(self) -> Key:
        return Key(self.seed)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.key.public})"

    def at(self, servers: tuple[str, ...]) -> Self:
        """The same login at other addresses, if any are given."""
        return replace(self, entrance=replace(self.entrance, servers=servers)) if servers else self

    def tls(self) -> ssl.SSLContext:
        """A TLS context that trusts the fleet's own CA, and no other."""
        return _trusting(self.entrance.authority)


@lru_cache(maxsize=4)
def _trusting(authority: str) -> ssl.SSLContext:
    """A node tries to connect many times during an outage, and a context is slow to make."""
    return ssl.create_default_context(cadata=authority)


class Credential(GatewayLogin):
    """A node's own credential. Its seed was made on the node, and never leaves it."""

    name: str


class Invitation(GatewayLogin):
    """A join token. `encode` gives the string that an operator copies to a host."""

    expires: datetime

    def encode(self) -> str:
        packed = zlib.compress(msgspec.json.encode(self), 9)
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> "Invitation":
        text = "".join(text.split())
        if text.startswith(_PREFIX):
            with contextlib.suppress(ValueError, zlib.error):
                packed = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
                unpacker = zlib.decompressobj()
                data = unpacker.decompress(packed, _MAX_BYTES)
                if unpacker.eof:
                    return msgspec.json.decode(data, type=cls)
        raise Failure("that is not a whole join token; copy all that `trueup token create` printed")
