"""Compares a pool's config with those of its builds, which a rule cannot do as they are blobs."""

import contextlib
from collections.abc import Iterator
from datetime import datetime

from trueup.builder.rules import planning, reuse
from trueup.builder.rules.reuse import Difference, Pair
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Step
from trueup.core.domain.view import View
from trueup.core.runtime.controller import Controller
from trueup.core.runtime.runtime import Runtime
from trueup.core.versions import newer
from trueup_schemas.builds import ImageResult, Resolution
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.pools import MachineConfigPool


async def plan_builds(runtime: Runtime) -> None:
    by_pool: dict[str, dict[Pair, Difference]] = {}

    async def compare(pool_name: str) -> None:
        known = by_pool.pop(pool_name, {})
        while missing := (pairs := reuse.to_compare(runtime.cache, pool_name)) - known.keys():
            old, new = min(missing)
            known[old, new] = reuse.difference(await _spec(runtime, old), await _spec(runtime, new))
        if pairs:
            by_pool[pool_name] = {pair: known[pair] for pair in pairs}

    def plan(view: View, pool_name: str, now: datetime) -> Iterator[Step]:
        return planning.plan(view, pool_name, now, by_pool.get(pool_name, {}))

    keyed_by = MachineConfigPool, ImageResult, Resolution
    await Controller("plan", plan, keyed_by, prepare=compare)(runtime)


async def _spec(runtime: Runtime, digest: str) -> RenderedSpec | None:
    """None if the config is gone, or is from a newer release."""
    if blob := await runtime.store.blobs.get(digest):
        with contextlib.suppress(Failure):
            return newer.decode_whole(blob, RenderedSpec, "the rendered config")
    return None
