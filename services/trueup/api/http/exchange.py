"""Requests, responses and routes: all that a part of the API needs to know of HTTP."""

import enum
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import msgspec

from trueup.api.http.errors import HttpError
from trueup.api.http.sharing import Shared
from trueup.core.documents.fields import check
from trueup.core.runtime.runtime import Runtime
from trueup_schemas.access import Role
from trueup_schemas.base import Record, Struct

T = TypeVar("T", bound=Struct)

JSON = "application/json"
CHUNK_BYTES = 256 * 1024
MAX_VALUES = 1_000_000
VALUE_BYTES = 100
"""The memory that a small JSON value takes once decoded. As text, it may be just two bytes."""
MAX_WARNING_BYTES = 16 * 1024


class Access(enum.IntEnum):
    """The levels of access, lowest first. Each may use the routes of all the lower ones."""

    ANYONE = 0
    READER = 1
    """A reader may change nothing, and sees neither Secrets nor file contents."""
    PLANNER = 2
    """A planner may also plan and dry-run."""
    POOL_EDITOR = 3
    """An editor who is limited to pools. A route at this level must enforce that limit itself."""
    EDITOR = 4
    """An editor may read and write all manifests, except those that say who has access."""
    ADMIN = 5


ROLES: Mapping[Role, Access] = {
    "viewer": Access.READER,
    "planner": Access.PLANNER,
    "editor": Access.EDITOR,
    "admin": Access.ADMIN,
}


class Caller(msgspec.Struct, frozen=True):
    name: str
    """Recorded as the writer of what the caller changes."""
    access: Access
    pools: frozenset[str] = frozenset()
    """The pools of a `POOL_EDITOR`."""
    groups: tuple[str, ...] = ()
    """The groups that an identity provider names."""


ANONYMOUS = Caller("anonymous", Access.ANYONE)
Authenticate = Callable[[Runtime, str], Caller | None]
"""Finds the caller who holds a bearer token. It runs for every request, so it must not block."""
Investigate = Callable[[Runtime, str], Awaitable[str]]
"""Runs if `Authenticate` finds nobody, and may fetch what it lacked, such as an issuer's new key.

It returns why the token is invalid, if it knows.
"""


@dataclass(slots=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    """Header names are in lower case."""
    runtime: Runtime
    shared: Shared
    caller: Caller = ANONYMOUS
    params: Mapping[str, str] = field(default_factory=dict)
    """What the `{names}` in the route's path matched."""
    body: bytes = b""

    @property
    def token(self) -> str:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", JSON).partition(";")[0].strip().lower()

    def flag(self, name: str) -> bool:
        return self.query.get(name, "").lower() in ("true", "1")

    def number(self, name: str) -> int:
        text = self.query.get(name) or "0"
        if not re.fullmatch(r"[0-9]{1,19}", text):
            raise HttpError(400, f"{name} must be a whole number")
        return int(text)

    @property
    def values(self) -> int:
        return count_values(self.body)

    def json(self) -> object:
        if len(self.body) > MAX_VALUES and self.values > MAX_VALUES:
            raise HttpError(413, f"the request has over {MAX_VALUES} values; split it up")
        try:
            return msgspec.json.decode(self.body)
        except RecursionError:
            raise HttpError(400, "the request nests too deeply; flatten it") from None
        except ValueError as error:
            # Give only the position, as the rest of the decoder's message may quote a secret.
            place = re.search(r" \(byte \d+\)", str(error))
            raise HttpError(400, f"the request is not JSON{place[0] if place else ''}") from None

    def decode(self, schema: type[T], what: str) -> T:
        """The body as an instance of `schema`. An error calls the expected body `what`."""
        given = self.json()
        if problem := next(check(given, schema), None):
            raise HttpError(400, f"this is not {what}: {problem}")
        return msgspec.convert(given, schema)


def count_values(data: bytes) -> int:
    """An upper bound on the JSON values in the data, counted without decoding it."""
    return sum(map(data.count, (b",", b"[", b"{")))


class Response(msgspec.Struct, frozen=True):
    body: bytes | AsyncGenerator[bytes, None]
    """A generator is closed if the client leaves. It may raise an error until its first chunk."""
    code: int = 200
    content_type: str = JSON
    headers: tuple[tuple[str, str], ...] = ()


def as_json(value: object, code: int = 200, warnings: Iterable[str] = ()) -> Response:
    return Response(msgspec.json.encode(value), code, headers=tuple(_warning_headers(warnings)))


def _warning_headers(warnings: Iterable[str]) -> Iterable[tuple[str, str]]:
    room = MAX_WARNING_BYTES
    for warning in warnings:
        text = re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[^ -~]", "?", warning))
        if (room := room - len(text)) < 0:
            yield "warning", '299 - "there are more warnings; fix these to see them"'
            return
        yield "warning", f'299 - "{text}"'


@dataclass(frozen=True)
class Route:
    """An endpoint that is not a Kubernetes resource. To refuse, `answer` raises `HttpError`."""

    method: str
    path: str
    """Such as `/config/{pool}`."""
    answer: Callable[[Request], Awaitable[Response]]
    access: Access = Access.ADMIN
    reads: tuple[type[Record], ...] = ()

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(self.path)))
