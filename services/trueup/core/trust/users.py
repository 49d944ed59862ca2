"""API tokens, and the users that a state directory holds in files.

Tokens are records in the store. The files give access to someone who has no token or no running
server: `init` makes the first two, and `trueup token grant --state` makes more.
"""

import base64
import io
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import yaml

from trueup.core.domain import digests
from trueup.core.domain.failure import Failure
from trueup.core.trust import files
from trueup_schemas.access import ApiToken, Role, TokenRequest
from trueup_schemas.base import Struct

_NAME = re.compile(r"[a-z0-9][a-z0-9@._-]{0,62}")


class User(Struct):
    name: str
    token: str
    """It is empty once it is revoked."""
    read_only: bool
    """True for every role but admin, because the first release reads this and not `role`."""
    role: Role | None = None
    pools: tuple[str, ...] = ()
    expires: datetime | None = None
    since: datetime | None = None
    """When `trueup token` wrote it. The users that come with a state directory have no time."""

    @property
    def record(self) -> ApiToken:
        return ApiToken(
            name=self.name,
            role=self.role or ("viewer" if self.read_only else "admin"),
            pools=self.pools,
            sha256=self.token and digest(self.token),
            expires=self.expires,
            since=self.since,
        )


def new_user(asked: TokenRequest, now: datetime | None) -> User:
    if not _NAME.fullmatch(name := asked.user):
        raise Failure(
            f"{name[:100]!r} cannot name a user; use at most 63 lower-case letters, digits and @._-"
        )
    return User(
        name=name,
        token=f"{name}.{secrets.token_urlsafe(32)}",
        read_only=asked.role != "admin",
        role=asked.role,
        pools=asked.pools,
        expires=asked.expires,
        since=now,
    )


def holder(token: str) -> str:
    """The name of the user whom a token claims to belong to."""
    return token.rpartition(".")[0]


def digest(token: str) -> str:
    """A token has 256 random bits, so its digest needs no salt."""
    return digests.of_bytes(token.encode())


@dataclass(frozen=True)
class Users:
    folder: Path

    def read(self, name: str) -> User | None:
        """A user's file, even if it says that the token is revoked."""
        if not _NAME.fullmatch(name):
            return None
        try:
            # Without pathlib and buffering, which would take four times as long on each request.
            with io.FileIO(f"{self.folder}/{name}") as file:
                return msgspec.json.decode(file.readall(), type=User)
        except (FileNotFoundError, IsADirectoryError, msgspec.DecodeError):
            return None
        except OSError as error:
            # It may hold a revocation, so it must not count as absent.
            raise Failure(
                f"cannot read trust/users/{name} in the state directory ({error.strerror}); "
                "give that file to the directory's owner"
            ) from None

    def read_all(self) -> list[User]:
        return [*filter(None, (self.read(file.name) for file in sorted(self.folder.glob("*"))))]

    def find(self, name: str) -> User | None:
        user = self.read(name)
        return user if user and user.token else None

    def write(self, user: User) -> User:
        files.write(self.folder / user.name, msgspec.json.encode(user), owned_as=self.folder)
        return user

    def grant(self, name: str, *, read_only: bool) -> User:
        """Make a user that comes with the state directory, and lasts as long as its file."""
        asked = TokenRequest(user=name, role="viewer" if read_only else "admin")
        return self.write(new_user(asked, now=None))

    def revoke(self, name: str) -> None:
        """Empty the user's token. The file stays, as it must override the store's copy too."""
        if not self.find(name):
            known = ", ".join(user.name for user in self.read_all() if user.token)
            raise Failure(
                f"there is no user {name!r} in the state directory; there are: {known}. "
                "For a token that was granted through the API, leave out --state"
            )
        self.write(User(name=name, token="", read_only=True, since=datetime.now(UTC)))


def kubeconfig(server: str, authority: str, user: User, server_name: str = "") -> str:
    cluster = {
        "server": server,
        "certificate-authority-data": base64.b64encode(authority.encode()).decode(),
        "tls-server-name": server_name,
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "trueup",
        "clusters": [{"name": "trueup", "cluster": {k: v for k, v in cluster.items() if v}}],
        "users": [{"name": user.name, "user": {"token": user.token}}],
        "contexts": [{"name": "trueup", "context": {"cluster": "trueup", "user": user.name}}],
    }
    return yaml.safe_dump(config, sort_keys=False)
