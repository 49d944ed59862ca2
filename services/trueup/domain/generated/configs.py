"""Each pool has at most one generated MachineConfig of each sort, made from all its sources."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from trueup.domain import contents
from trueup.domain.builtin import MASTER, WORKER
from trueup.domain.generated import kubelet, kubelet_fields, mirrors, runtime
from trueup.domain.generated.templates import Templates
from trueup.domain.selectors import matches
from trueup.domain.view import View
from trueup_schemas import ignition
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfig, MachineConfigSpec
from trueup_schemas.generators import (
    ContainerRuntimeConfig,
    ImageDigestMirrorSet,
    ImageTagMirrorSet,
    KubeletConfig,
)
from trueup_schemas.names import GENERATED_BY, PER_NODE, ROLE_LABEL
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import LabelSelector, ObjectMeta, Resource

READS = (KubeletConfig, ContainerRuntimeConfig, ImageDigestMirrorSet, ImageTagMirrorSet)

Selecting = KubeletConfig | ContainerRuntimeConfig
S = TypeVar("S", bound=Resource)

_SELECTOR = "spec.machineConfigPoolSelector"
_GENERATOR = {GENERATED_BY: "trueup"}
"""It names no version, so that services of two versions agree on a pool's inputs."""


def written_for(view: View, pool: MachineConfigPool) -> list[MachineConfig]:
    """The configs that users wrote and that the pool selects."""
    selector = pool.spec.machine_config_selector
    configs = view.all(MachineConfig).values()
    return [each for each in configs if matches(selector, each.metadata.labels)]


def generated_for(view: View, pool: MachineConfigPool) -> Iterator[MachineConfig]:
    kubelets = [each for each in view.all(KubeletConfig).values() if applies(each, pool)]
    runtimes = [each for each in view.all(ContainerRuntimeConfig).values() if applies(each, pool)]
    yield from _generate(view, pool, "kubelet", kubelets, kubelet.files)
    yield from _generate(view, pool, "containerruntime", runtimes, runtime.files)
    if pool.key in (MASTER, WORKER):
        sets: list[mirrors.MirrorSet] = [
            *view.all(ImageDigestMirrorSet).values(),
            *view.all(ImageTagMirrorSet).values(),
        ]
        yield from _generate(view, pool, "registries", sets, mirrors.files)


def applies(source: Selecting, pool: MachineConfigPool) -> bool:
    return _selects(source, pool) and not _stops_control_plane(source, pool)


def failure(view: View, source: Selecting) -> Problem | None:
    """Why a sound source does not do all that it says, with these pools."""
    pools = [each for each in view.all(MachineConfigPool).values() if _selects(source, each)]
    if not pools:
        return Problem(_SELECTOR, "matches no pool", "see `kubectl get mcp --show-labels`")
    if any(_stops_control_plane(source, each) for each in pools):
        message = f"cannot be empty on the pool {MASTER}, whose control plane is static pods"
        return Problem("spec.kubeletConfig.staticPodPath", message, "select only other pools")
    return None


def source_problems(source: Selecting | mirrors.MirrorSet) -> Iterator[Problem]:
    """What is wrong with a source by itself."""
    if isinstance(source, mirrors.MirrorSet):
        yield from mirrors.problems(source)
        return
    selector = source.spec.machine_config_pool_selector
    if selector == LabelSelector():
        remedy = 'match a label such as pools.operator.machineconfiguration.openshift.io/worker: ""'
        yield Problem(_SELECTOR, "selects no pools", remedy)
    yield from selector.problems(_SELECTOR)
    if isinstance(source, KubeletConfig):
        yield from kubelet_fields.problems(source.spec)
    else:
        yield from runtime.problems(source.spec.container_runtime_config)


def _selects(source: Selecting, pool: MachineConfigPool) -> bool:
    return matches(source.spec.machine_config_pool_selector, pool.metadata.labels)


def _stops_control_plane(source: Selecting, pool: MachineConfigPool) -> bool:
    settings = source.spec.kubelet_config if isinstance(source, KubeletConfig) else None
    return pool.key == MASTER and "staticPodPath" in (settings or {})


def _generate(
    view: View,
    pool: MachineConfigPool,
    sort: str,
    sources: Sequence[S],
    make: Callable[[Sequence[S], Templates], Iterable[tuple[str, str]]],
) -> Iterator[MachineConfig]:
    if not sources:
        return
    sources = sorted(sources, key=lambda each: each.key)
    templates = Templates(written_for(view, pool))
    files = [
        {"path": path, "contents": {"source": contents.encode(text.encode()).source}}
        for path, text in sorted(make(sources, templates))
    ]
    if not files:
        return
    yield MachineConfig(
        metadata=ObjectMeta(
            name=f"99-{pool.key}-generated-{sort}",
            labels={ROLE_LABEL: pool.key},
            annotations=_GENERATOR | ({PER_NODE: "true"} if templates.per_node else {}),
            owner_references=tuple(replace(each.as_owner(), controller=None) for each in sources),
        ),
        spec=MachineConfigSpec(
            config={"ignition": {"version": ignition.VERSION}, "storage": {"files": files}}
        ),
    )
