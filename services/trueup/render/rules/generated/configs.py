"""Generates a pool's configs. Each generator makes at most one, from all the sources that apply."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from trueup.core.domain.builtin import MASTER, WORKER
from trueup.core.domain.selectors import matches
from trueup.core.domain.view import View
from trueup.core.ignition import contents
from trueup.render.rules import host_configs
from trueup.render.rules.generated import (
    kubelet,
    kubelet_fields,
    kubelet_rules,
    mirrors,
    registries_conf,
    runtime,
)
from trueup.render.rules.generated.templates import Templates
from trueup.render.rules.merge import ordered
from trueup_schemas import ignition
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfig, MachineConfigSpec
from trueup_schemas.generators import ContainerRuntimeConfig, KubeletConfig
from trueup_schemas.names import GENERATED_BY, PER_NODE, ROLE_LABEL
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import LabelSelector, ObjectMeta

Selecting = KubeletConfig | ContainerRuntimeConfig
Source = Selecting | mirrors.MirrorSet
MakeFiles = Callable[[Sequence[Any], Templates], Iterable[tuple[str, str]]]

_GENERATORS: Mapping[str, tuple[tuple[type[Source], ...], MakeFiles]] = {
    "kubelet": ((KubeletConfig,), kubelet.files),
    "containerruntime": ((ContainerRuntimeConfig,), runtime.files),
    "registries": (mirrors.KINDS, registries_conf.files),
}
READS = tuple(kind for kinds, _ in _GENERATORS.values() for kind in kinds)
NAME = re.compile(rf"99-.+-generated-({'|'.join(_GENERATORS)})")
"""Matches the name of any generated config, whether or not its pool and sources exist yet."""

_SELECTOR = "spec.machineConfigPoolSelector"
_ANNOTATIONS = {GENERATED_BY: "trueup"}
"""The value names no version, so that services of two versions agree on a pool's inputs."""


def written_for(view: View, pool: MachineConfigPool) -> list[MachineConfig]:
    """The configs that users wrote and that the pool selects."""
    selector = pool.spec.machine_config_selector
    configs = view.all(MachineConfig).values()
    return [
        *(config for config in configs if matches(selector, config.metadata.labels)),
        *(host_configs.as_machine_config(view, it) for it in host_configs.selected_by(view, pool)),
    ]


def generated_for(view: View, pool: MachineConfigPool) -> Iterator[MachineConfig]:
    for suffix, (kinds, make) in _GENERATORS.items():
        stored = (source for kind in kinds for source in view.all(kind).values())
        if sources := [source for source in stored if applies(source, pool)]:
            yield from _generate(view, pool, suffix, sorted(sources, key=attrgetter("key")), make)


def applies(source: Source, pool: MachineConfigPool) -> bool:
    return _selects(source, pool) and not _stops_control_plane(source, pool)


def failure(view: View, source: Source) -> Problem | None:
    """Why a valid source does not take full effect with the stored pools and configs."""
    pools = [
        pool for _, pool in sorted(view.all(MachineConfigPool).items()) if _selects(source, pool)
    ]
    if not pools:
        return Problem(_SELECTOR, "matches no pool", "see `kubectl get mcp --show-labels`")
    if any(_stops_control_plane(source, pool) for pool in pools):
        message = f"cannot be empty on the pool {MASTER}, whose control plane is static pods"
        return Problem("spec.kubeletConfig.staticPodPath", message, "select only other pools")
    clashes = (problem for pool in pools for problem in _clashes(view, source, pool))
    return next(chain(conflicts(view, source), clashes), None)


def conflicts(view: View, source: Source) -> Iterator[Problem]:
    """Why a source that is valid by itself conflicts with the other stored sources."""
    if isinstance(source, mirrors.MirrorSet):
        yield from mirrors.conflicts(view, source)
    elif isinstance(source, KubeletConfig):
        stored = sorted({**view.all(KubeletConfig), source.key: source}.items())
        own = kubelet_fields.given(source.spec)
        for name, pool in sorted(view.all(MachineConfigPool).items()):
            if applies(source, pool):
                sources = [other for _, other in stored if applies(other, pool)]
                merged = kubelet.merged(sources, Templates(written_for(view, pool)))
                for problem in kubelet_rules.combination_problems(own, merged):
                    yield Problem(problem.path, f"{problem.message} in pool {name}", problem.remedy)


def replaces_kubelet_conf(view: View, source: KubeletConfig) -> list[str]:
    """The pools whose hosts would lose their kubelet.conf, as no config gives a base file."""
    if kubelet.SETTINGS not in dict(kubelet.files([source], Templates(()))):
        return []
    return sorted(
        name
        for name, pool in view.all(MachineConfigPool).items()
        if applies(source, pool) and not Templates(written_for(view, pool)).winner(kubelet.SETTINGS)
    )


def source_problems(source: Source) -> Iterator[Problem]:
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


def _selects(source: Source, pool: MachineConfigPool) -> bool:
    if isinstance(source, mirrors.MirrorSet):
        return pool.key in (MASTER, WORKER)
    return matches(source.spec.machine_config_pool_selector, pool.metadata.labels)


def _stops_control_plane(source: Source, pool: MachineConfigPool) -> bool:
    if pool.key != MASTER or not isinstance(source, KubeletConfig):
        return False
    return "staticPodPath" in kubelet_fields.given(source.spec)


def _clashes(view: View, source: Source, pool: MachineConfigPool) -> Iterator[Problem]:
    """Report the files in which a source and a MachineConfig clash, so that one is lost."""
    [suffix] = (name for name, (kinds, _) in _GENERATORS.items() if type(source) in kinds)
    _, make = _GENERATORS[suffix]
    own = MachineConfig(metadata=_metadata(pool, suffix))
    templates = Templates(written_for(view, pool))
    for path, _ in make([source], templates):
        winner = (templates.winner(path) or (own,))[0]
        theirs = f"the {path} of MachineConfig {winner.key}"
        if ordered([own, winner])[-1] is not own:
            message = f"in pool {pool.key}, {theirs} overrides the generated one"
            yield Problem("spec", message, f"give {winner.key} a name before {own.key}")
        elif form := templates.unreadable.get(path):
            message = f"in pool {pool.key}, {theirs} is not {form}, so it is discarded"
            yield Problem("spec", message, "correct that file")


def _metadata(pool: MachineConfigPool, suffix: str) -> ObjectMeta:
    return ObjectMeta(name=f"99-{pool.key}-generated-{suffix}", labels={ROLE_LABEL: pool.key})


def _generate(
    view: View, pool: MachineConfigPool, suffix: str, sources: Sequence[Source], make: MakeFiles
) -> Iterator[MachineConfig]:
    templates = Templates(written_for(view, pool))
    files = [
        {"path": path, "contents": {"source": contents.encode(text.encode()).source}}
        for path, text in sorted(make(sources, templates))
    ]
    if not files:
        return
    yield MachineConfig(
        metadata=replace(
            _metadata(pool, suffix),
            annotations=_ANNOTATIONS | ({PER_NODE: "true"} if templates.per_node else {}),
            owner_references=tuple(
                replace(source.as_owner(), controller=None) for source in sources
            ),
        ),
        spec=MachineConfigSpec(
            config={"ignition": {"version": ignition.VERSION}, "storage": {"files": files}}
        ),
    )
