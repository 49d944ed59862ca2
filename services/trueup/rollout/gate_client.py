"""Asks one gate over HTTP."""

from functools import partial
from typing import Literal

import httpx2
import msgspec
from anyio.to_thread import run_sync

from trueup.core.domain.failure import Failure
from trueup.core.domain.wording import listed
from trueup_schemas.gates import Gate

MAX_ANSWER_BYTES = 2**20
MAX_QUOTED = 200


class _Series(msgspec.Struct):
    metric: dict[str, str]


class _Data(msgspec.Struct, rename="camel"):
    result_type: Literal["vector", "matrix"]
    result: list[_Series]


class _Success(msgspec.Struct, tag_field="status", tag="success"):
    data: _Data
    warnings: tuple[str, ...] = ()


class _Error(msgspec.Struct, tag_field="status", tag="error"):
    error: str


async def ask(gate: Gate) -> None:
    """Raise `Failure` unless the gate says yes.

    A redirect is not followed, as a login page would answer 200.
    """
    try:
        # Making a client reads the machine's certificates. The caller sets the time limit.
        async with await run_sync(partial(httpx2.AsyncClient, timeout=None)) as client:
            if gate.prometheus:
                url = f"{gate.prometheus.url.rstrip('/')}/api/v1/query"
                asking = client.stream("GET", url, params={"query": gate.prometheus.query})
                async with asking as response:
                    _require_no_series(response, await _body(response))
            else:
                async with client.stream("GET", gate.http) as response:
                    _require_success(response)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise Failure(f"did not answer: {_quoted(str(error) or type(error).__name__)}") from None


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise Failure(f"answered with over {MAX_ANSWER_BYTES >> 20} MiB")
    return bytes(body)


def _require_success(response: httpx2.Response) -> None:
    if not response.is_success:
        raise Failure(f"answered {response.status_code}")


def _require_no_series(response: httpx2.Response, body: bytes) -> None:
    try:
        answer: _Success | _Error = msgspec.json.Decoder(_Success | _Error).decode(body)
    except (ValueError, RecursionError):
        _require_success(response)
        raise Failure("did not answer with a list of Prometheus series") from None
    if isinstance(answer, _Error):
        raise Failure(f"refused the query: {_quoted(answer.error)}")
    _require_success(response)
    if found := sorted({_quoted(_name(series.metric)) for series in answer.data.result}):
        raise Failure(f"found {listed(found)}")
    if answer.warnings:
        # This is how Thanos says that some of its stores did not answer.
        raise Failure(f"answered with a warning: {_quoted(answer.warnings[0])}")


def _name(labels: dict[str, str]) -> str:
    if "alertname" in labels:
        return f"the alert {labels['alertname']}"
    pairs = (f'{key}="{value}"' for key, value in sorted(labels.items()) if key != "__name__")
    return f"{labels.get('__name__', '')}{{{', '.join(pairs)}}}"


def _quoted(text: str) -> str:
    """Shorten another program's message, and make it safe to print on one line."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_QUOTED])
