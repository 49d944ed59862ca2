"""As much of nats-py's client as a node uses, with no task for a connection or a subscription.

With nats-py, the generator would spend more on a connection than NATS does.
"""

import asyncio
import itertools
import secrets
from collections import deque
from urllib.parse import urlsplit

import msgspec
import nats.errors

_OPTIONS = {"verbose": False, "protocol": 1, "headers": True, "no_responders": True}
_numbers = itertools.count(1)


class Message(msgspec.Struct, gc=False):
    data: bytes


class Connection(asyncio.Protocol):
    """A TLS connection to NATS."""

    def __init__(self, closed):
        self.loop = asyncio.get_running_loop()
        self.listeners, self.answers = {}, {}
        """A coroutine function for each subscription's ID, and a future for each reply subject."""
        self.is_closed = False
        self._on_closed, self._transport = closed, None
        self._incoming, self._outgoing = b"", []
        # The server's greeting ends the first wait, as a PONG does each later one.
        self._pongs = deque([self.loop.create_future()])

    async def open(self, server, tls, jwt, sign):
        address, greeting = urlsplit(server), self._pongs[0]
        await self.loop.create_connection(lambda: self, address.hostname, address.port)
        info = await _result(greeting)
        self._transport = await self.loop.start_tls(
            self._transport, self, tls, server_hostname=address.hostname
        )
        login = {"jwt": jwt.decode(), "sig": sign(info["nonce"]).decode()}
        self.send(b"CONNECT %b\r\n" % msgspec.json.encode(_OPTIONS | login))
        await _result(self.ping())

    def send(self, data):
        if not self._outgoing:
            self.loop.call_soon(self._flush)
        self._outgoing.append(data)

    def ping(self):
        self._pongs.append(self.loop.create_future())
        self.send(b"PING\r\n")
        return self._pongs[-1]

    def keep_pinging(self, seconds):
        def ping():
            if not self.is_closed:
                self.ping()
                self.keep_pinging(seconds)

        # A timer that is never due would keep a closed connection in memory.
        if seconds < 3600:
            self.loop.call_later(seconds, ping)

    def close(self):
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        self._end(nats.errors.ConnectionClosedError())

    def data_received(self, data):
        data, start = self._incoming + data, 0
        while (end := data.find(b"\r\n", start)) >= 0:
            verb, *words = data[start:end].split()
            if verb in (b"MSG", b"HMSG"):
                last = end + 2 + int(words[-1])
                if last + 2 > len(data):
                    break
                self._deliver(*words[:2], data[end + 2 : last], has_status=verb == b"HMSG")
                end = last
            else:
                self._obey(verb, data[start + len(verb) : end])
            start = end + 2
        self._incoming = data[start:]

    def _deliver(self, subject, subscription, data, has_status):
        if answer := self.answers.get(subject):
            _settle(answer, nats.errors.NoRespondersError() if has_status else Message(data))
        elif listener := self.listeners.get(subscription):
            self.loop.create_task(listener(Message(data)))

    def _obey(self, verb, rest):
        if verb == b"PING":
            self.send(b"PONG\r\n")
        elif verb == b"PONG":
            _settle(self._pongs.popleft(), None)
        elif verb == b"INFO" and b'"nonce"' in rest:
            _settle(self._pongs.popleft(), msgspec.json.decode(rest))
        elif verb == b"-ERR":
            self._end(nats.errors.Error(rest.decode()))
            self.close()

    def _flush(self):
        data, self._outgoing = b"".join(self._outgoing), []
        if not (self.is_closed or self._transport.is_closing()):
            self._transport.write(data)

    def _end(self, error):
        if not self.is_closed:
            self.is_closed = True
            for future in (*self._pongs, *self.answers.values()):
                _settle(future, error)
            self.loop.create_task(self._on_closed())


class Client:
    """A node's subscriptions and requests, on a connection that it shares or opens for itself."""

    __slots__ = ("_connection", "_inbox", "_replies", "_subscriptions")
    max_payload = 2**20

    def __init__(self, connection=None, inbox_prefix=""):
        self._connection, self._inbox = connection, inbox_prefix
        self._replies, self._subscriptions = b"", ()

    @property
    def is_closed(self):
        return self._connection.is_closed

    async def connect(self, server, *, tls, user_jwt_cb, signature_cb, closed_cb, **options):
        self._connection, self._inbox = Connection(closed_cb), options["inbox_prefix"]
        async with asyncio.timeout(options["connect_timeout"]):
            await self._connection.open(server, tls, user_jwt_cb(), signature_cb)
        self._connection.keep_pinging(options["ping_interval"])

    async def close(self):
        self._connection.close()

    async def flush(self, seconds):
        await _result(self._connection.ping(), seconds)

    async def subscribe(self, subject, cb):
        self._connection.listeners[self._subscribe(subject.encode())] = cb

    def unsubscribe(self):
        for subscription in self._subscriptions:
            self._connection.listeners.pop(subscription, None)
            self._connection.send(b"UNSUB %b\r\n" % subscription)

    def send(self, subject, data, reply=b""):
        head = b"PUB %b %b %d\r\n" % (subject.encode(), reply, len(data))
        self._connection.send(head + data + b"\r\n")

    async def publish(self, subject, data):
        self.send(subject, data)

    async def request(self, subject, data, seconds):
        connection = self._connection
        if connection.is_closed:
            raise nats.errors.ConnectionClosedError
        if not self._replies:
            self._replies = f"{self._inbox}.{secrets.token_hex(11)}".encode()
            self._subscribe(self._replies + b".*")
        reply = b"%b.%026d" % (self._replies, next(_numbers))
        answer = connection.answers[reply] = connection.loop.create_future()
        self.send(subject, data, reply)
        try:
            return await _result(answer, seconds)
        finally:
            del connection.answers[reply]

    def _subscribe(self, subject):
        subscription = b"%d" % next(_numbers)
        self._subscriptions += (subscription,)
        self._connection.send(b"SUB %b %b\r\n" % (subject, subscription))
        return subscription


def _settle(future, outcome):
    """An error is passed as a result, because nobody waits for the answer to most pings."""
    if not future.done():
        future.set_result(outcome)


async def _result(future, seconds=None):
    late = nats.errors.TimeoutError
    timer = seconds and future.get_loop().call_later(seconds, lambda: _settle(future, late()))
    try:
        outcome = await future
    finally:
        if timer:
            timer.cancel()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
