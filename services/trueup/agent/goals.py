"""Fetches the specs of a node's targets, and keeps copies so that a rollback needs no network."""

from dataclasses import replace

import anyio
import msgspec

from trueup.agent.control import UNMANAGED, ControlPlane, Goal, Host, Unsupported
from trueup.core.domain.digests import of_bytes
from trueup.core.domain.failure import Failure
from trueup.core.domain.refusal import Refused
from trueup.core.domain.wording import listed
from trueup.core.ignition import fetched
from trueup.core.ignition.variables import substitute
from trueup.core.runtime import backoff
from trueup.core.versions import newer
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.targets import Target

FETCHES = 5
"""A download is tried this often, so that a gateway's restart does not make the node Degraded."""


class Goals:
    def __init__(self, host: Host, control: ControlPlane) -> None:
        self._host, self._control = host, control
        self._cached: list[Goal] = []

    async def fetch(self, target: Target) -> Goal:
        if goal := await self.find(target):
            return goal
        data = await self.download(target.blob)
        spec = _decoded(target, data)
        values = {
            key.version: await self.download(target.blob, key.version)
            for key in fetched.secret_keys(spec)
        }
        if values:
            await self._host.save(_secrets_of(target), msgspec.json.encode(values))
        await self._host.save(target.blob, data)
        return self._keep(target, spec, values)

    async def recall(self, target: Target | None, *, is_rollback: bool = False) -> Goal:
        if target is None:
            return replace(UNMANAGED, is_rollback=is_rollback)
        if goal := await self.find(target):
            return replace(goal, is_rollback=is_rollback)
        raise Failure(f"the node's copy of {target.config} is missing or damaged")

    async def find(self, target: Target) -> Goal | None:
        for goal in self._cached:
            if goal.target == target:
                return goal
        data = await self._host.load(target.blob)
        if not (data and of_bytes(data) == target.blob):
            return None
        spec = _decoded(target, data)
        if not fetched.secret_keys(spec):
            return self._keep(target, spec, {})
        try:
            stored = await self._host.load(_secrets_of(target)) or b""
            return self._keep(target, spec, msgspec.json.decode(stored, type=dict[str, bytes]))
        except (msgspec.DecodeError, KeyError):
            return None

    def close(self) -> None:
        """Drop the specs from memory, as they may be large."""
        self._cached.clear()

    async def download(self, digest: str, secret: str = "") -> bytes:
        for failures in range(1, FETCHES):
            try:
                return await self._control.fetch(digest, secret)
            except Failure:
                await anyio.sleep(backoff.delay(failures))
        return await self._control.fetch(digest, secret)

    def _keep(self, target: Target, spec: RenderedSpec, secrets: dict[str, bytes]) -> Goal:
        try:
            spec = fetched.with_secrets(substitute(spec, target.values), secrets)
        except Refused as error:
            raise Unsupported(str(error)) from None
        self._cached = [*self._cached[-1:], Goal(target, spec)]
        return self._cached[-1]


def _secrets_of(target: Target) -> str:
    """The name under which a target's Secret values are saved. They are pruned with its spec."""
    return f"{target.blob}.secrets"


def _decoded(target: Target, data: bytes) -> RenderedSpec:
    try:
        spec, unknown = newer.decode(data, RenderedSpec)
    except msgspec.DecodeError:
        raise Unsupported(f"this agent cannot read {target.config}; upgrade it") from None
    if unknown:
        agent = "this agent does not understand; upgrade the agent"
        raise Unsupported(f"{target.config} has {listed(unknown)}, which {agent}")
    return spec
