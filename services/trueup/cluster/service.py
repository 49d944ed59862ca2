"""The cluster service: what it reads and writes, and the tasks that it runs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import anyio

from trueup.api.rules.admission import checks
from trueup.cluster import inbound
from trueup.cluster.client import Client
from trueup.cluster.following import Session, follow, repeat
from trueup.cluster.outbound import Outbound
from trueup.cluster.rules import link, mirroring, reports, sources
from trueup.core.domain.view import View
from trueup.core.objects.mirrored import MANIFEST_KINDS
from trueup.core.runtime.gauges import Gauges, Sample
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service, Task
from trueup.core.runtime.worker import Worker
from trueup_schemas.base import Record
from trueup_schemas.bootimages import BootImageResult, SeenStream
from trueup_schemas.clusters import ClusterLink
from trueup_schemas.core import ConfigMap, Event, Secret
from trueup_schemas.machines import Machine, MachineSet

REPORT_SECONDS = 30
"""A copy repeats its report this often, in case another has left a different one and died."""

_MIRRORED: tuple[type[Record], ...] = (*MANIFEST_KINDS, MachineSet, Machine, Secret, ConfigMap)

GAUGES = Gauges()


@GAUGES.add("trueup_cluster_degraded", "1 while the condition ClusterDegraded is True.")
def _degraded(view: View) -> Iterator[Sample]:
    for record in view.all(ClusterLink).values():
        yield (), any(condition.status == "True" for condition in record.conditions)


SERVICE = Service(
    mirroring.NAME,
    reads=(*checks.READS, *reports.READS, BootImageResult, SeenStream),
    writes=(*_MIRRORED, ClusterLink, Event),
    tasks=(),
    for_users=True,
)


def service(client: Client, *, observe: bool) -> Service:
    session = Session(client, observe)
    writing: tuple[Task, ...] = () if observe else (partial(_write_back, session),)
    return replace(
        SERVICE,
        tasks=(
            Worker("follow", partial(sources.followed, observe=observe), partial(follow, session)),
            partial(_mirror, session),
            partial(_report, session),
            *writing,
            GAUGES,
        ),
    )


async def _mirror(session: Session, runtime: Runtime) -> None:
    await repeat(session, runtime, partial(inbound.mirror, session, runtime), frozenset(_MIRRORED))


async def _write_back(session: Session, runtime: Runtime) -> None:
    await repeat(session, runtime, Outbound(session, runtime).write)


async def _report(session: Session, runtime: Runtime) -> None:
    """This does not answer another copy's report, or two that disagree would never stop."""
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
