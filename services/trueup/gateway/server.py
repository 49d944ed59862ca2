"""Serves the nodes over NATS: it answers requests, hears heartbeats and sends notifications."""

import secrets
from dataclasses import dataclass, field
from functools import partial

import anyio
import msgspec
import nats.errors
from nats.aio.msg import Msg

from trueup.core.domain.failure import Failure
from trueup.core.runtime import bus
from trueup.core.runtime.client import Client
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.wakeup import Dirty, Wakeup
from trueup.core.trust import subjects
from trueup.core.trust.issuer import Issuer
from trueup.core.trust.subjects import Verb
from trueup.core.versions import newer
from trueup.gateway.backlog import Backlog
from trueup.gateway.handlers import Handlers
from trueup.gateway.notifier import notify_nodes
from trueup.gateway.rules import flooding
from trueup.gateway.rules.enrolment import Forbidden
from trueup_schemas.messages import Answer, Check, Delivered, Exchange, Fetch, Join, Joined, Refusal
from trueup_schemas.node_logs import LogAnswer
from trueup_schemas.nodes import Node

WORKERS = {Verb.JOIN: 128, Verb.CHECK: 2, Verb.EXCHANGE: 64, Verb.FETCH: 64, Verb.LOG: 2}
"""Each kind of request has its own workers, so that a burst of one does not delay the others."""


@dataclass
class Server:
    runtime: Runtime
    handlers: Handlers
    client: Client
    issuer: Issuer
    revoked_heard: Wakeup
    _me: str = field(default_factory=lambda: f"gateway-{secrets.token_hex(8)}")
    _backlogs: dict[Verb, Backlog] = field(
        default_factory=lambda: {it: Backlog() for it in WORKERS}
    )
    _flood: flooding.Allowance = field(default_factory=lambda: flooding.Allowance(*flooding.FLOOD))
    _to_suspend: Dirty = field(default_factory=Dirty)
    _behind: Dirty = field(default_factory=Dirty)

    async def run(self) -> None:
        # Every gateway receives each heartbeat, but only one of them receives each request.
        await self.client.listen(subjects.request_subject("*", Verb.BEAT), self._beat)
        async with anyio.create_task_group() as tasks:
            for verb, workers in WORKERS.items():
                await self.client.subscribe(
                    subjects.request_subject("*", verb), "gateway", partial(self._receive, verb)
                )
                for _ in range(workers):
                    tasks.start_soon(self._serve, verb)
            tasks.start_soon(bus.guard, self.client)
            tasks.start_soon(self.handlers.monitor.run)
            tasks.start_soon(notify_nodes, self.runtime, self._notify)
            tasks.start_soon(self._notify_those_behind)
            tasks.start_soon(self._send_own_beats)
            tasks.start_soon(self._suspend_flooders)

    async def _receive(self, verb: Verb, request: Msg) -> None:
        # A whole fleet may join with one token at once, and joins have workers of their own.
        if verb is Verb.JOIN or not self._floods(subjects.caller_at(request.subject), request.data):
            self._backlogs[verb].add(request)

    def _floods(self, caller: str, data: bytes) -> bool:
        if over := self._flood.spend(caller, len(data), anyio.current_time()) > 0:
            self._to_suspend.mark(caller)
        return over

    async def _suspend_flooders(self) -> None:
        runtime = self.runtime
        while True:
            for uid in await self._to_suspend.take():
                try:
                    await runtime.update(partial(flooding.suspend, uid=uid, now=runtime.now()))
                except Failure as error:
                    runtime.log.failure("cannot suspend a node that floods", error, caller=uid)
                self._flood.forget(uid)
                self.revoked_heard.notify()

    async def _serve(self, verb: Verb) -> None:
        while True:
            async with self._backlogs[verb].next() as request:
                answer = await self._answer_or_refuse(verb, request)
                await self._send(request.reply, msgspec.json.encode(answer))

    async def _answer_or_refuse(self, verb: Verb, request: Msg) -> Answer:
        caller = subjects.caller_at(request.subject)
        try:
            return await self._answer(verb, caller, request.data)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return Refusal(message="the gateway cannot read that request", final=True)
        except Exception as error:
            self.runtime.log.failure("refused a request", error, verb=verb, caller=caller)
            message = str(error) if isinstance(error, Failure) else "see the gateway's log"
            return Refusal(message=message, final=isinstance(error, Forbidden))

    async def _answer(self, verb: Verb, caller: str, data: bytes) -> Answer:
        if verb is Verb.EXCHANGE:
            exchange, _ = newer.decode(data, Exchange)
            answer = await self.handlers.exchange(caller, exchange)
            # The first release's agent does not beat as it connects, and other copies must hear it.
            is_shared = self.runtime.sharding.shard.copies > 1
            if is_shared and not exchange.agent and isinstance(answer, Delivered):
                await self._send(subjects.request_subject(caller, Verb.BEAT), answer.mark.encode())
            return answer
        if verb is Verb.FETCH:
            return await self.handlers.fetch(caller, msgspec.json.decode(data, type=Fetch))
        if verb is Verb.LOG:
            return await self.handlers.log(caller, msgspec.json.decode(data, type=LogAnswer))
        if verb is Verb.CHECK:
            check = msgspec.json.decode(data, type=Check)
            return await self.handlers.renew(caller, check, self.issuer)
        join = msgspec.json.decode(data, type=Join)
        # During a rotation the token may have the old CA, so the node counts as being on the
        # old keys until it renews its credential.
        generation = self.issuer.generation - bool(self.issuer.account.retiring)
        name = await self.handlers.join(caller, join, generation)
        return Joined(name=name, jwt=self.issuer.for_node(name, join.public_key).jwt)

    def _beat(self, subject: bytes, _reply: bytes, _headers: bytes, data: bytes) -> None:
        caller = subjects.caller_at(subject.decode())
        if caller == self._me:
            self.handlers.monitor.own_beat(float(data))
        elif not caller.startswith("gateway-") and not self._floods(caller, data):
            try:
                if self.handlers.beat(caller, data.decode("latin-1")):
                    self._behind.mark(caller)
            except Forbidden:
                self.revoked_heard.notify()

    async def _notify_those_behind(self) -> None:
        while True:
            for uid in await self._behind.take():
                await self._send(subjects.notify_subject(uid), b"")

    async def _send_own_beats(self) -> None:
        while True:
            await self._send(
                subjects.request_subject(self._me, Verb.BEAT), b"%f" % anyio.current_time()
            )
            for allowance in (self._flood, *(it.pace for it in self._backlogs.values())):
                allowance.forget_idle(anyio.current_time())
            await anyio.sleep(self.handlers.monitor.heartbeats.shortest_beat / 2)

    async def _notify(self, node: Node) -> None:
        await self._send(subjects.notify_subject(node.metadata.uid), b"")

    async def _send(self, subject: str, data: bytes) -> None:
        """A message may be lost: the node asks again, or its next heartbeat shows it is behind."""
        try:
            await self.client.publish(subject, data)
        except nats.errors.Error as error:
            self.runtime.log.debug("a message to a node was lost", cause=str(error))
