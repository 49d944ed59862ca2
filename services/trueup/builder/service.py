"""The builder service: `planning` decides which builds should exist, and `building` runs them."""

from dataclasses import replace
from functools import partial

from trueup.builder import building, comparing, image_gc, resolving
from trueup.builder.rules import following, layering, mounts, planning, pruning, reuse
from trueup.builder.tool import BuildTool
from trueup.core.runtime.controller import Controller
from trueup.core.runtime.service import Service
from trueup.core.runtime.worker import Worker
from trueup_schemas.builds import Build, ImageResult, Resolution
from trueup_schemas.core import Event
from trueup_schemas.os_images import (
    MachineOSBuild,
    MachineOSBuildStatus,
    MachineOSConfig,
    MachineOSConfigStatus,
)

BUILD_SECONDS = 3600


SERVICE = Service(
    "builder",
    reads=(*following.READS, *layering.READS, *mounts.READS, *pruning.READS, *reuse.READS),
    writes=(
        Build,
        Event,
        ImageResult,
        MachineOSBuild,
        MachineOSBuildStatus,
        MachineOSConfig,
        MachineOSConfigStatus,
        Resolution,
    ),
    tasks=(),
    opens_secrets=True,
)


def service(tool: BuildTool, build_seconds: float = BUILD_SECONDS) -> Service:
    return replace(
        SERVICE,
        tasks=(
            comparing.plan_builds,
            Controller("plan", planning.plan_orphans, keys=("orphans",)),
            Worker("resolve", resolving.wanted, partial(resolving.run, tool), Resolution),
            Worker("follow", resolving.followed, partial(resolving.follow, tool)),
            Worker("build", building.wanted, partial(building.run, tool, build_seconds), Build),
            partial(image_gc.run, tool.registry),
        ),
    )
