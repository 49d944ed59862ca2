"""RolloutPolicies: when, how fast and on what conditions a change reaches a pool's nodes."""

import re
from collections.abc import Iterable
from datetime import time, timedelta
from typing import Annotated, ClassVar, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from trueup_schemas import durations
from trueup_schemas.agent_builds import VERSION_PATTERN
from trueup_schemas.assignments import HealthCheck
from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at
from trueup_schemas.disruption import unit_name_problems
from trueup_schemas.gates import Gate
from trueup_schemas.image_updates import ImageUpdates
from trueup_schemas.names import TRUEUP_GROUP
from trueup_schemas.patching import Patching
from trueup_schemas.pools import share_problems
from trueup_schemas.resource import Api, LabelSelector, Resource
from trueup_schemas.urls import url_problems

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]

_MIN_BOOT_DEADLINE = timedelta(minutes=1)
_CLOCK = re.compile(r"([01]?[0-9]|2[0-3]):[0-5][0-9]")


class CanaryStep(Struct):
    """A point at which a rollout pauses to watch the nodes that it has updated so far."""

    nodes: Annotated[int | str, doc("The total of nodes to update, as a number or a percentage.")]
    soak: Annotated[str, doc("How long those nodes must stay ready, such as 90s or 1h30m.")] = "0s"
    node_selector: Annotated[
        LabelSelector | None, doc("If given, only the nodes that it selects may fill the step.")
    ] = None

    @property
    def soak_time(self) -> timedelta:
        return durations.length(self.soak)

    def problems(self, path: str) -> Iterable[Problem]:
        yield from share_problems(f"{path}.nodes", self.nodes)
        if self.nodes in (0, "0%"):
            yield Problem(f"{path}.nodes", "is zero", "give at least 1, or pause the pool")
        yield from durations.problems(f"{path}.soak", self.soak)
        if self.node_selector == LabelSelector():
            yield Problem(f"{path}.nodeSelector", "selects no nodes", "match a label, or remove it")
        elif self.node_selector:
            yield from self.node_selector.problems(f"{path}.nodeSelector")


class Topology(Struct):
    """Limits for each zone, rack or other group of nodes that can fail together."""

    key: Annotated[str, doc("The node label that names the zone.", min_length=1, max_length=317)]
    max_unavailable: Annotated[
        int | str | None, doc("Each zone's budget: a number, or a percentage of its nodes.")
    ] = None
    one_at_a_time: Annotated[
        bool | None, doc("If true, no node starts while one in another zone is updating.")
    ] = None

    def problems(self, path: str) -> Iterable[Problem]:
        yield from share_problems(f"{path}.maxUnavailable", self.max_unavailable)
        if self.max_unavailable is None and self.one_at_a_time is None:
            yield Problem(path, "limits nothing", "give maxUnavailable, oneAtATime or both")


class After(Struct):
    """The pool that must take a change first."""

    pool: Annotated[str, doc("The name of that pool.", min_length=1, max_length=253)]
    delay: Annotated[
        str | None, doc("How long that pool must have run its target, such as 24h.")
    ] = None

    @property
    def delay_time(self) -> timedelta:
        return durations.length(self.delay)


class Window(Struct):
    """A time of the week in which nodes may start an update."""

    # YAML reads an unquoted 22:00 as a number in some tools; that is refused with a remedy.
    start: Annotated[str | int, doc('The local time at which it opens, such as "22:00".')]
    end: Annotated[
        str | int, doc("When it closes. A time that is not after `start` is on the next day.")
    ]
    days: Annotated[tuple[Day, ...], doc("The days on which it opens. Default: every day.")] = ()
    time_zone: Annotated[str, doc("An IANA name, such as Europe/Paris.")] = "UTC"

    @property
    def hours(self) -> tuple[time, time]:
        return _clock(self.start), _clock(self.end)

    def problems(self, path: str) -> Iterable[Problem]:
        for field, value in (("start", self.start), ("end", self.end)):
            if not _CLOCK.fullmatch(str(value)):
                message = f"{value!r} is not a time of day"
                yield Problem(f"{path}.{field}", message, 'write "00:00" to "23:59", in quotes')
        try:
            ZoneInfo(self.time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            message = f"{self.time_zone!r} is not a time zone"
            yield Problem(f"{path}.timeZone", message, "use an IANA name, such as Europe/Paris")


def _clock(text: str | int) -> time:
    return time.fromisoformat(str(text).zfill(5))


class BootFallbackPolicy(Struct):
    """How a node gets back from a change that stops its boot."""

    enabled: Annotated[
        bool | None, doc("If false, a change is not booted as a trial first. Default true.")
    ] = None
    deadline: Annotated[
        str | None,
        doc(
            "How long a boot may take from the start of systemd to that of the agent. "
            "Default: 15m, or three times as long as the node's last boot if that is more."
        ),
    ] = None

    @property
    def deadline_seconds(self) -> int | None:
        return round(durations.length(self.deadline).total_seconds()) if self.deadline else None

    def problems(self, path: str) -> Iterable[Problem]:
        if self.deadline is None:
            return
        yield from (problems := list(durations.problems(f"{path}.deadline", self.deadline)))
        if not problems and durations.length(self.deadline) < _MIN_BOOT_DEADLINE:
            remedy = "give at least 1m, or set enabled to false"
            yield Problem(f"{path}.deadline", "would cut a healthy boot short", remedy)


class RolloutPolicySpec(Struct):
    """Limits on a rollout. If several policies select a pool, all of them apply."""

    machine_config_pool_selector: Annotated[LabelSelector, doc("Selects pools by their labels.")]
    steps: Annotated[tuple[CanaryStep, ...], doc("Canary steps, in order.", max_length=20)] = ()
    windows: Annotated[
        tuple[Window, ...], doc("Maintenance windows in which updates may start.", max_length=50)
    ] = ()
    health_checks: Annotated[
        tuple[HealthCheck, ...], doc("A node rolls back if one of these fails.", max_length=20)
    ] = ()
    on_failure: Annotated[
        Literal["Halt", "Revert"] | None,
        doc("After a rollback, Halt the rollout (the default) or Revert the whole pool."),
    ] = None
    max_unavailable: Annotated[
        int | str | None, doc("A budget that the selected pools share, besides their own.")
    ] = None
    reboot_timeout: Annotated[
        str | None,
        doc("How long a node may be down in an update before it is Degraded. Default 30m."),
    ] = None
    boot_fallback: Annotated[
        BootFallbackPolicy | None,
        doc("How a node recovers from a failed boot. It is on by default."),
    ] = None
    image_updates: Annotated[
        ImageUpdates | None, doc("Follow the OS image's tag. If unset, a tag is resolved once.")
    ] = None
    agent_version: Annotated[
        str, doc("The version of a published AgentBuild. If unset, nodes keep their agents.")
    ] = ""
    quiet_period: Annotated[
        str | None,
        doc("How long a pool's target must stay the same before its rollout starts, such as 30s."),
    ] = None
    topology: Topology | None = None
    gates: Annotated[
        tuple[Gate, ...],
        doc("Outside checks that must all pass before a node starts an update.", max_length=20),
    ] = ()
    max_failures: Annotated[
        int | str | None,
        doc("How many rollbacks a rollout survives after its steps: a number or a percentage."),
    ] = None
    after: After | None = None
    patching: Patching | None = None

    @property
    def quiet_time(self) -> timedelta:
        return durations.length(self.quiet_period)

    @property
    def reboot_time_limit(self) -> timedelta | None:
        return durations.length(self.reboot_timeout) if self.reboot_timeout else None


class RolloutPolicy(Resource):
    """Canary steps, maintenance windows, health checks and a shared budget for some pools."""

    api: ClassVar[Api] = Api(
        TRUEUP_GROUP,
        "rolloutpolicies",
        columns=(
            Column("OnFailure", lambda policy: at("spec", "onFailure")(policy) or "Halt"),
            Column("MaxUnavailable", at("spec", "maxUnavailable")),
            AGE,
            Column("AgentVersion", at("spec", "agentVersion"), wide=True),
        ),
    )

    spec: RolloutPolicySpec

    def problems(self) -> Iterable[Problem]:
        spec, path = self.spec, "spec.machineConfigPoolSelector"
        if spec.machine_config_pool_selector == LabelSelector():
            remedy = (
                "match a label, such as pools.operator.machineconfiguration.openshift.io/worker"
            )
            yield Problem(path, "selects no pools", remedy)
        yield from spec.machine_config_pool_selector.problems(path)
        yield from share_problems("spec.maxUnavailable", spec.max_unavailable)
        yield from share_problems("spec.maxFailures", spec.max_failures)
        for field, text in (
            ("rebootTimeout", spec.reboot_timeout),
            ("quietPeriod", spec.quiet_period),
            ("after.delay", spec.after.delay if spec.after else None),
        ):
            yield from durations.problems(f"spec.{field}", text)
        for field, part in (
            ("topology", spec.topology),
            ("patching", spec.patching),
            ("imageUpdates", spec.image_updates),
            ("bootFallback", spec.boot_fallback),
            *((f"gates[{index}]", gate) for index, gate in enumerate(spec.gates)),
        ):
            yield from part.problems(f"spec.{field}") if part else ()
        version = spec.agent_version
        if version and (len(version) > 63 or not re.fullmatch(VERSION_PATTERN, version)):
            remedy = "give one that `kubectl get agentbuilds` lists"
            yield Problem("spec.agentVersion", "is not a version", remedy)
        for index, step in enumerate(spec.steps):
            yield from step.problems(f"spec.steps[{index}]")
        for index, window in enumerate(spec.windows):
            yield from window.problems(f"spec.windows[{index}]")
        for index, check in enumerate(spec.health_checks):
            yield from _check_problems(f"spec.healthChecks[{index}]", check)


def _check_problems(path: str, check: HealthCheck) -> Iterable[Problem]:
    if (given := sum(map(bool, (check.unit, check.http, check.command)))) != 1:
        yield Problem(path, f"has {given} of unit, http and command", "give exactly one")
    if check.unit:
        yield from unit_name_problems(f"{path}.unit", check.unit)
    if check.http:
        yield from url_problems(f"{path}.http", check.http)
