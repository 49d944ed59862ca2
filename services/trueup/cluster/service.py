"""The cluster service: what it reads and writes, and the tasks that it runs."""

from dataclasses import replace
from functools import partial

from trueup.api.rules.admission import checks
from trueup.cluster import health, inbound, metrics
from trueup.cluster.client import Client
from trueup.cluster.following import Session, follow, repeat
from trueup.cluster.outbound import Outbound
from trueup.cluster.rules import mirroring, reports, sources
from trueup.core.objects.mirrored import MANIFEST_KINDS
from trueup.core.runtime.runtime import Runtime
from trueup.core.runtime.service import Service, Task
from trueup.core.runtime.worker import Worker
from trueup_schemas.base import Record
from trueup_schemas.bootimages import BootImageResult, SeenStream
from trueup_schemas.clusters import ClusterLink
from trueup_schemas.core import ConfigMap, Event, Secret
from trueup_schemas.machines import Machine, MachineSet

_MIRRORED: tuple[type[Record], ...] = (*MANIFEST_KINDS, MachineSet, Machine, Secret, ConfigMap)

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
            partial(health.keep_reporting, session),
            *writing,
            metrics.GAUGES,
        ),
    )


async def _mirror(session: Session, runtime: Runtime) -> None:
    await repeat(session, runtime, partial(inbound.mirror, session, runtime), frozenset(_MIRRORED))


async def _write_back(session: Session, runtime: Runtime) -> None:
    await repeat(session, runtime, Outbound(session, runtime).write)
