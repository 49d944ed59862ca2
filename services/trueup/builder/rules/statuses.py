"""The statuses of builds, which users and the rollout read. Each is derived from stored state."""

import re
import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from trueup.builder.rules import layering, reuse
from trueup.builder.rules.layering import BuildRequest
from trueup.core.domain import digests
from trueup.core.domain.conditions import Conditions, is_true
from trueup.core.domain.events import announce
from trueup.core.domain.lookups import status_of
from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import View
from trueup_schemas.builds import Build, BuildState, ImageResult, Listing, Resolution
from trueup_schemas.names import MCO_GROUP
from trueup_schemas.os_images import (
    BUILD_PHASES,
    BuildReference,
    MachineOSBuild,
    MachineOSBuildSpec,
    MachineOSBuildStatus,
    MachineOSConfig,
    MachineOSConfigStatus,
)
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import NameReference, ObjectMeta

STEP = re.compile(r"(\[\d+/\d+\] )?STEP \d+/\d+: ")
_POOL_LABEL = f"{MCO_GROUP}/target-machine-config-pool"
_PHASES = {
    BuildState.WAITING: "Prepared",
    BuildState.RUNNING: "Building",
    BuildState.BLOCKED: "Failed",
    BuildState.SUCCEEDED: "Succeeded",
    BuildState.FAILED: "Failed",
    BuildState.INTERRUPTED: "Interrupted",
}


def result(
    view: View,
    pool_name: str,
    request: BuildRequest,
    resolution: Resolution | None,
    build: Build | None,
) -> ImageResult:
    uid = view.all(MachineConfigPool)[pool_name].metadata.uid
    outcome = partial(ImageResult, name=pool_name, uid=uid, inputs=request.digest)
    if request.problems:
        message = "; ".join(map(str, request.problems))
        return outcome(state="Failed", reason="SecretMissing", message=message)
    if request.target is None:
        return outcome(state="Building", reason="Rendering", message="the pool has not rendered")
    if not request.base:
        message = f"there is no image to build on; set osImageURL in a config of pool {pool_name}"
        return outcome(state="Failed", reason="NoBaseImage", message=message)
    if resolution and resolution.error:
        message = f"cannot resolve {resolution.tag}: {resolution.error}"
        reason = resolution.reason or "BaseImageUnavailable"
        return outcome(state="Failed", reason=reason, message=message)
    if resolution and not resolution.image:
        return outcome(state="Building", reason="Resolving", message=f"resolving {resolution.tag}")
    if build is None:
        image = resolution.image if resolution else request.base
        return outcome(state="Succeeded", target=replace(request.target, image=image))
    if build.state is BuildState.SUCCEEDED:
        target = reuse.target_with(build, request.target, build.image)
        return outcome(state="Succeeded", build=build.name, target=target)
    if _PHASES[build.state] == "Failed":
        message = f"MachineOSBuild {build.name} failed: {build.message}"
        return outcome(state="Failed", build=build.name, reason=build.reason, message=message)
    return outcome(state="Building", build=build.name, reason="Building")


def machine_os_build(view: View, build: Build, config: MachineOSConfig) -> MachineOSBuild:
    """The MachineOSBuild that shows a build. Labels that users have added to it are kept."""
    owners, recipe = (config.as_owner(),), build.recipe
    if known := view.get(MachineOSBuild, build.name):
        return replace(known, metadata=replace(known.metadata, owner_references=owners))
    return MachineOSBuild(
        metadata=ObjectMeta(
            name=build.name,
            labels={
                _POOL_LABEL: recipe.pool,
                f"{MCO_GROUP}/rendered-machine-config": recipe.config,
                f"{MCO_GROUP}/machine-os-config": recipe.os_config,
            },
            owner_references=owners,
            uid=str(uuid.UUID(digests.of_values(build.name, build.created, config.metadata.uid))),
            creation_timestamp=_whole_seconds(build.created),
        ),
        spec=MachineOSBuildSpec(
            machine_config=NameReference(name=recipe.config),
            machine_os_config=NameReference(name=recipe.os_config),
            rendered_image_push_spec=build.tag,
        ),
    )


def pool_of(shown: MachineOSBuild) -> str:
    return shown.metadata.labels.get(_POOL_LABEL, "")


def of_builds(
    view: View,
    pool_name: str,
    builds: Iterable[Build],
    created: MachineOSBuild | None,
    now: datetime,
) -> Iterator[Step]:
    """Write the status of each listed build, and delete the MachineOSBuilds of the others."""
    listed = {build.name: build for build in builds if build.listing is Listing.LISTED}
    everything = dict(view.all(MachineOSBuild)) | ({created.key: created} if created else {})
    for name, shown in everything.items():
        known = view.get(Build, name)
        if name in listed:
            yield from _of_build(view, listed[name], shown, now)
        elif (known.recipe.pool if known else pool_of(shown)) == pool_name:
            yield Delete(MachineOSBuild, name)


def of_configs(
    view: View, pool_name: str, outcome: ImageResult | None, now: datetime
) -> Iterator[Step]:
    chosen = layering.os_config(view, pool_name)
    failed = partial(ImageResult, name=pool_name, uid="", inputs="", state="Failed")
    for config in layering.os_configs(view, pool_name):
        if outcome is None:
            own = failed(reason="PoolMissing", message=f"there is no pool {pool_name}; create it")
        elif chosen and chosen.key != config.key:
            message = f"pool {pool_name} has MachineOSConfig {chosen.key}; delete one of the two"
            own = failed(reason="PoolTaken", message=message)
        else:
            own = outcome
        yield Put(_of_config(view, config, own, now))


def _of_build(view: View, build: Build, shown: MachineOSBuild, now: datetime) -> Iterator[Step]:
    before, phase = view.get(MachineOSBuildStatus, build.name), _PHASES[build.state]
    make = Conditions(before.conditions if before else (), now).make
    reason = build.reason or phase
    active = make(phase, True, reason, build.message)
    conditions = (active if kind == phase else make(kind, False, phase) for kind in BUILD_PHASES)
    yield Put(
        MachineOSBuildStatus(
            name=build.name,
            uid=shown.metadata.uid,
            conditions=tuple(conditions),
            build_start=_whole_seconds(build.started),
            build_end=_whole_seconds(build.ended),
            digested_image_push_spec=build.image,
        )
    )
    if before and not is_true(before.conditions, phase):
        summary = redacted(build.message) or f"the build is now {phase}"
        if build.message not in ("", summary):
            summary += f" failed; see `trueup logs machineosbuild/{build.name}`"
        subject, warning = shown.reference(), phase == "Failed"
        yield announce(subject, reason, summary, source="builder", now=now, warning=warning)


def _of_config(
    view: View, config: MachineOSConfig, outcome: ImageResult, now: datetime
) -> MachineOSConfigStatus:
    before = status_of(view, MachineOSConfigStatus, config)
    make = Conditions(before.conditions if before else (), now).make
    reason, failed = outcome.reason or outcome.state, outcome.state == "Failed"
    last_image = before.current_image_pull_spec if before else ""
    build = BuildReference(group=MCO_GROUP, resource=MachineOSBuild.api.plural, name=outcome.build)
    return MachineOSConfigStatus(
        name=config.key,
        uid=config.metadata.uid,
        observed_generation=config.metadata.generation,
        conditions=(
            make("Ready", outcome.state == "Succeeded", reason, "" if failed else outcome.message),
            make("Degraded", failed, reason, outcome.message if failed else ""),
        ),
        current_image_pull_spec=outcome.target.image if outcome.target else last_image,
        machine_os_build=build if outcome.build else None,
    )


def redacted(message: str) -> str:
    """Cut a failure's message after the step's number, as the rest may quote files or secrets."""
    step = STEP.search(message)
    return message[: step.end()].removesuffix(": ") if step else message.partition("\n")[0]


def _whole_seconds(time: datetime | None) -> datetime | None:
    return time.replace(microsecond=0) if time else None
