"""Who may use the API, and in which role."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from trueup_schemas.base import Named, Problem, Struct, doc

TOKENS_ROUTE = "/trueup/v1/tokens"
POOL_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"

Role = Literal["viewer", "planner", "editor", "admin"]
PoolName = Annotated[str, doc("A pool's name.", pattern=f"^{POOL_NAME}$")]
Pools = Annotated[
    tuple[PoolName, ...], doc("The pools that an editor is limited to. Default: no limit.")
]


def limit_problems(path: str, role: Role, pools: Pools) -> Iterable[Problem]:
    if pools and role != "editor":
        yield Problem(path, "can limit only an editor", "remove them, or give the role editor")


class ApiToken(Named):
    """A user's API token and role, named after the user. The token itself is not stored."""

    role: Role = "viewer"
    pools: tuple[str, ...] = ()
    sha256: Annotated[str, doc("The token's digest. It is empty once the token is revoked.")] = ""
    expires: datetime | None = None
    since: Annotated[datetime | None, doc("When it was granted or revoked.")] = None


class TokenRequest(Struct):
    user: str
    role: Role
    pools: Pools = ()
    expires: Annotated[datetime, doc("When the token stops working.", tz=True)] | None = None


class Token(Struct, omit_defaults=False):
    """A token as the API lists it to admins, without its secret."""

    user: str
    role: Role
    pools: tuple[str, ...]
    expires: datetime | None
    granted: Annotated[datetime | None, doc("Unset for a token that `trueup init` made.")]


class NewToken(Token):
    token: Annotated[str, doc("The bearer token. It cannot be shown again.")]


class TokenList(Struct):
    items: tuple[Token, ...]
