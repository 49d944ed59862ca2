"""Keeps the condition ClusterDegraded up to date, and logs each new fault."""

import math

import anyio

from trueup.cluster.following import Session, repeat
from trueup.cluster.rules import link
from trueup.core.runtime.runtime import Runtime

REPORT_SECONDS = 30
"""A copy repeats its report this often, in case another has left a different one and died."""


async def keep_reporting(session: Session, runtime: Runtime) -> None:
    """Another copy's report starts no pass, or two that disagree would keep overwriting it."""
    told: list[str] | None = None
    told_at = -math.inf

    async def report() -> None:
        nonlocal told, told_at
        seen, observe = dict(session.seen), session.observe
        faults = [*link.faults(runtime.cache, seen, observe=observe)]
        faults += (fault for found in session.faults.values() for fault in found)
        if not faults and (not seen or None in seen.values()):
            return
        messages = [*map(str, faults), *link.not_installed(seen)]
        if messages == told and anyio.current_time() < told_at + REPORT_SECONDS:
            return
        for message in dict.fromkeys(each for each in messages if each not in (told or ())):
            runtime.log.warning("the cluster is not wholly mirrored", cause=message)
        await runtime.update(lambda v: link.report(v, seen, faults, runtime.now(), observe=observe))
        told, told_at = messages, anyio.current_time()

    await repeat(session, runtime, report, frozenset())
