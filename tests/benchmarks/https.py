"""The one client that both servers are measured with: HTTP/1.1 over TLS, kept alive.

It shares the cores with the server, so it does as little as it can.
"""

import asyncio
import contextlib
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

import msgspec

GROUP = "/apis/machineconfiguration.openshift.io/v1"
CONFIGS = f"{GROUP}/machineconfigs"
POOLS = f"{GROUP}/machineconfigpools"
NODES = "/api/v1/nodes"


@dataclass(frozen=True)
class Server:
    url: str
    authority: str
    token: str

    def request(self, method, path, body=None):
        """The bytes of a request, which can be made before the clock starts."""
        data = b"" if body is None else msgspec.json.encode(body)
        head = (
            f"{method} {path} HTTP/1.1",
            f"Host: {urlsplit(self.url).netloc}",
            f"Authorization: Bearer {self.token}",
            f"Content-Type: application/{'merge-patch+json' if method == 'PATCH' else 'json'}",
            f"Content-Length: {len(data)}",
        )
        return "\r\n".join([*head, "", ""]).encode() + data

    @contextlib.asynccontextmanager
    async def connect(self):
        url, tls = urlsplit(self.url), ssl.create_default_context(cafile=self.authority)
        reader, writer = await asyncio.open_connection(url.hostname, url.port, ssl=tls)
        try:
            yield Connection(reader, writer)
        finally:
            writer.transport.abort()

    async def ask(self, method, path, body=None):
        async with self.connect() as connection:
            return msgspec.json.decode(await connection.send(self.request(method, path, body)))

    @contextlib.asynccontextmanager
    async def watch(self, path, query=""):
        """Gives the object of each event."""
        async with self.connect() as connection:
            await connection.begin(self.request("GET", f"{path}?watch=true&{query}"))
            async with contextlib.aclosing(connection.events()) as events:
                yield events


@dataclass(frozen=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, request):
        """The body of the answer. A refusal is an error, so that none is counted as work."""
        return await self._body(await self.begin(request))

    async def begin(self, request):
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{request[:100]!r} was answered {await self._body(head)!r}")
        return head

    async def events(self):
        rest = b""
        while chunk := await self._chunk():
            *lines, rest = (rest + chunk).split(b"\n")
            for event in map(msgspec.json.decode, lines):
                if event["type"] == "ERROR":
                    raise RuntimeError(f"a watch ended with {event['object']}")
                yield event["object"]

    async def _body(self, head):
        if length := head.lower().partition(b"content-length: ")[2]:
            return await self.reader.readexactly(int(length.split()[0]))
        body = b""
        while chunk := await self._chunk():
            body += chunk
        return body

    async def _chunk(self):
        size = int(await self.reader.readline(), 16)
        return (await self.reader.readexactly(size + 2))[:-2]
