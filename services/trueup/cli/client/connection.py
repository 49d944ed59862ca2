"""Sends requests to the API, and turns every failure into an error that a user can read."""

import functools
import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import httpx2

from trueup.cli.client import kubeconfig
from trueup.cli.client.addresses import Address
from trueup.cli.printing import warn
from trueup_schemas.base import Json

Query = Mapping[str, str]

TIMEOUT_SECONDS = 60
"""How long to wait for the server to send anything."""
WATCH_SECONDS = 300
"""How long one watch request lasts. Without a limit, a dead server would look like a quiet one."""

_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')


class ApiError(click.ClickException):
    """The server answered with an error status."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class NoAnswer(click.ClickException):
    """No answer came, so it is not known whether the server carried out the request."""


class Client:
    def __init__(self, http: httpx2.Client, login: kubeconfig.ApiLogin, timeout: float) -> None:
        self.login = login
        self.server = login.server
        self.namespace = login.namespace
        self._http = http
        self._timeout = timeout
        self._extensions = {"sni_hostname": login.server_name} if login.server_name else {}
        self._warned: set[str] = set()

    def get(self, address: Address, query: Query | None = None) -> Json:
        return self.request("GET", address.path, query=query)

    def find(self, address: Address) -> Json | None:
        """Get an object, or None if it does not exist."""
        try:
            return self.get(address)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def table(self, address: Address, query: Query | None = None) -> Json:
        return self.request("GET", address.path, query=query, headers={"Accept": _TABLE})

    def create(self, address: Address, manifest: Json) -> Json:
        query = {"fieldValidation": "Strict", "fieldManager": "trueup"}
        return self.request("POST", replace(address, name="").path, body=manifest, query=query)

    def delete(self, address: Address) -> Json:
        """Returns a Status, or the object if finalizers hold it."""
        return self.request("DELETE", address.path)

    def follow(self, address: Address, seconds: float = math.inf) -> Iterator[list[Json]]:
        """Yield all objects of a kind, and again after each change, until `seconds` have passed."""
        deadline = time.monotonic() + seconds
        while True:
            listing = self.get(address)
            objects = {_key(item): item for item in listing["items"]}
            yield list(objects.values())
            if (left := deadline - time.monotonic()) <= 0:
                return
            since = listing["metadata"]["resourceVersion"]
            for event in self._watch(address, since, math.ceil(min(left, WATCH_SECONDS))):
                match event["type"]:
                    case "ADDED" | "MODIFIED":
                        objects[_key(event["object"])] = event["object"]
                    case "DELETED":
                        objects.pop(_key(event["object"]), None)
                    case _:
                        continue
                yield [objects[key] for key in sorted(objects)]

    def _watch(self, address: Address, since: str, seconds: int) -> Iterator[Json]:
        query = {"watch": "true", "resourceVersion": since, "timeoutSeconds": str(seconds)}
        try:
            with self.stream("GET", address.path, query=query, idle_seconds=seconds) as response:
                for event in map(json.loads, filter(None, response.iter_lines())):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event
        except ApiError as error:
            if error.code != 410:  # The watch is too far behind, and `follow` lists again.
                raise

    def request(self, method: str, path: str, **options: Any) -> Json:
        """Send a request, with the options of `stream`, and parse the answer as JSON."""
        with self.stream(method, path, **options) as response:
            answer = _json(response)
        if answer is None:
            raise click.ClickException(
                f"{self.server} did not answer with JSON; is it a trueup API?"
            )
        return answer

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        query: Query | None = None,
        headers: Query | None = None,
        idle_seconds: float | None = 0,
    ) -> Iterator[httpx2.Response]:
        """Yield a successful response, unread. With `idle_seconds=None`, reads never time out."""
        read = None if idle_seconds is None else idle_seconds + self._timeout
        try:
            with self._http.stream(
                method,
                path,
                json=None if isinstance(body, bytes) else body,
                content=body if isinstance(body, bytes) else None,
                params=query,
                headers=headers,
                timeout=httpx2.Timeout(self._timeout, read=read),
                extensions=self._extensions,
            ) as response:
                self._show_warnings(response)
                if not response.is_success:
                    raise self._error(response)
                yield response
        except httpx2.RequestError as error:
            remedy = (
                "check that the kubeconfig is this server's"
                if "CERTIFICATE_VERIFY_FAILED" in str(error)
                else "check that trueup is running there"
            )
            cause = str(error) or type(error).__name__
            raise NoAnswer(f"no answer from {self.server}: {cause}; {remedy}") from None

    def warn(self, message: str) -> None:
        """Print a warning, unless it was already printed, perhaps after a file name and line."""
        if not any(earlier.endswith(message) for earlier in self._warned):
            self._warned.add(message)
            warn(message)

    def _show_warnings(self, response: httpx2.Response) -> None:
        for quoted in _WARNING.findall(response.headers.get("Warning", "")):
            self.warn(re.sub(r"\\(.)", r"\1", quoted))

    def _error(self, response: httpx2.Response) -> ApiError:
        code = response.status_code
        message = (_json(response) or {}).get("message")
        if code == 401:
            why = "".join(str(message).partition(": ")[1:])
            return ApiError(code, f"{self.server} does not accept the kubeconfig's token{why}")
        return ApiError(code, message or f"{self.server} answered {code} {response.reason_phrase}")


@contextmanager
def connect(
    path: Path | None = None, context: str | None = None, timeout: float = TIMEOUT_SECONDS
) -> Iterator[Client]:
    """Open a client for the server that a kubeconfig and one of its contexts name."""
    login = kubeconfig.find(path, context)
    try:
        http = httpx2.Client(
            base_url=login.server,
            verify=login.tls,
            proxy=login.proxy or None,
            trust_env=not is_loopback(login.server),
            headers={"Authorization": f"Bearer {login.token}", "Accept": "application/json"},
        )
    except (httpx2.InvalidURL, ValueError) as error:
        raise click.ClickException(
            f"the kubeconfig's server or proxy is invalid: {error}"
        ) from None
    with http:
        yield Client(http, login, timeout)


Connect = Callable[[], AbstractContextManager[Client]]


def uses_api(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--kubeconfig` and `--context` to a command, and pass it a `connect` that uses them."""

    @click.option(
        "--kubeconfig",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="The kubeconfig file to use. The default is $KUBECONFIG, then ~/.kube/config.",
    )
    @click.option("--context", help="The kubeconfig context to use instead of the current one.")
    @functools.wraps(command)
    def with_connect(kubeconfig: Path | None, context: str | None, **values: Any) -> None:
        command(connect=functools.partial(connect, kubeconfig, context), **values)

    return with_connect


def is_loopback(server: str) -> bool:
    """Like kubectl, the client ignores HTTPS_PROXY for a server on this machine."""
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1", httpx2.URL(server).host))


def _key(manifest: Json) -> tuple[str, str]:
    return manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def _json(response: httpx2.Response) -> Json | None:
    try:
        answer = json.loads(response.read())
    except ValueError:
        return None
    return answer if isinstance(answer, dict) else None
